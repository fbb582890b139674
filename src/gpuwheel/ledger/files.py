"""Reads and writes records. This is a stored format: docs/reference/ledger.md describes it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import replacing

FORMAT = 1
FOLDER = "ledger"
# This folder of a wheelhouse is a wheelhouse too. A fleet built its wheels only for other packages.
SUPPORTING = "supporting"

_Record = TypeVar("_Record")


def write(wheelhouse: Path, kind: str, title: str, fields: Mapping[str, object]) -> Path:
    """Write a record. Its file is named after its contents, so it never replaces another."""
    text = json.dumps({"format": FORMAT, "kind": kind, **fields}, indent=2) + "\n"
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    path = wheelhouse / FOLDER / f"{kind}-{title}-{digest}.json"
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return path


def read(path: Path, kind: str, parse: Callable[[dict[str, Any]], _Record]) -> _Record:
    """Return what `parse` makes of a record, or raise an error that names the file."""
    try:
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["format"] > FORMAT:
            raise UsageError(f"{path} was written by a newer gpuwheel", "Upgrade gpuwheel.")
        return parse(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{path} is not a {kind} record") from None


def find(wheelhouse: Path, kind: str) -> list[Path]:
    """Return the files of the records of one kind."""
    return sorted(wheelhouse.glob(f"{FOLDER}/{kind}-*.json"))
