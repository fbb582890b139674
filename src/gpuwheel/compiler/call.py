"""One call of a compiler, and the answer to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.core.system import SYSTEM


@dataclass(frozen=True)
class Call:
    tool: str  # a name in Compilers.programs
    arguments: Sequence[str]
    cwd: Path
    env: Mapping[str, str]


@dataclass(frozen=True)
class Reply:
    """What the compiler would have said; or, in `exec`, a command that the launcher should become."""

    status: int = 0
    stdout: str = ""
    stderr: str = ""
    exec: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


class NotUnderstood(Exception):
    """The call has something whose effect is unknown, so the real compiler must have it."""


@dataclass(frozen=True)
class Argument:
    """An option with its value, however the two were joined, or (with no `flag`) an input file."""

    flag: str
    value: str
    words: tuple[str, ...]


def option(flag: str, value: str = "") -> Argument:
    return Argument(flag, value, tuple(filter(None, (flag, value))))


def words_of(arguments: Sequence[Argument]) -> list[str]:
    return [word for argument in arguments for word in argument.words]


def split_arguments(words: Sequence[str], with_value: frozenset[str], attached: tuple[str, ...]) -> Iterator[Argument]:
    """`with_value` are the flags that take the next word, and `attached` those that a value may run on from."""
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if word in with_value:
            value = next(rest, "")
            yield Argument(word, value, (word, value))
        elif equals and flag in with_value:
            yield Argument(flag, value, (word,))
        elif prefix := next((prefix for prefix in attached if word.startswith(prefix)), None):
            yield Argument(prefix, word.removeprefix(prefix), (word,))
        elif word.startswith("-") and word != "-":
            yield Argument(word, "", (word,))
        else:
            yield Argument("", word, (word,))


def read_options_file(path: Path) -> list[str]:
    try:
        return SYSTEM.split(path.read_text(encoding="utf-8", errors="surrogateescape"))
    except (OSError, ValueError) as error:
        raise NotUnderstood(f"the options file {path.name}") from error
