"""The JSON in which the gpuwheel outside a container and the one inside talk to each other.

They meet in a folder that both can see. The outside puts each input there as a file, and the
inside appends its events and results to another, one on each line.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from cattrs import Converter

_Message = TypeVar("_Message")

OUTPUT_FILE = "messages.jsonl"


@dataclass(frozen=True)
class Greeting:
    """The input that every container gets, whatever its job is."""

    image: str
    run_folder: Path
    passed: frozenset[str]  # The variables that the engine has copied from outside.
    assigned: Mapping[str, str]  # The variables that have another value inside.


@dataclass(frozen=True)
class Ended:
    """The container's last message."""

    error: str | None = None
    fix: str = ""


def input_file(folder: Path, name: str) -> Path:
    """Return the file that holds the input of this name."""
    return folder / f"{name}.json"


def encode(message: object) -> str:
    """Return a dataclass as one line of ASCII, with the name of its class."""
    fields = _converter().unstructure(message)
    return json.dumps({"type": type(message).__name__, "fields": fields})


def decode(line: str, expected: Iterable[type[_Message]]) -> _Message:
    """Return the dataclass that `encode` wrote, which must be of one of the `expected` classes."""
    data = json.loads(line)
    classes = {each.__name__: each for each in expected}
    return _converter().structure(data["fields"], classes[data["type"]])


@cache
def _converter() -> "Converter":
    from cattrs.preconf.json import make_converter  # A run with no container has no use for it.

    return make_converter()
