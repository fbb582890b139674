"""One call of a compiler, and the answer to it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_LONGEST_OPTIONS_FILE = 1 << 20
# Such a path leads to another file in each process.
_OWN_STREAM = re.compile(r"/dev/(std(in|out|err)\b|fd/|tty\b)|/proc/(thread-)?self/(fd|cwd)/")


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


class NeedsItsCaller(Exception):
    """The call uses its caller's open files, so the launcher itself must become the real compiler."""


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


def split_arguments(
    words: Sequence[str],
    with_value: frozenset[str],
    attached: tuple[str, ...],
    *,
    any_flag_takes_equals: bool = False,
) -> Iterator[Argument]:
    """`with_value` are the flags that take the next word, and `attached` those that a value may run on from.

    To gcc, the `=` in `-o=x` is part of the value. To nvcc it is not.
    """
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if word in with_value:
            following = next(rest, None)
            if following is None:
                raise NotUnderstood(f"{word} has no value")
            yield Argument(word, following, (word, following))
        elif equals and flag in with_value and (any_flag_takes_equals or flag.startswith("--")):
            yield Argument(flag, value, (word,))
        elif prefix := next((prefix for prefix in attached if word.startswith(prefix)), None):
            yield Argument(prefix, word.removeprefix(prefix), (word,))
        elif word.startswith("-") and word != "-":
            yield Argument(word, "", (word,))
        else:
            yield Argument("", word, (word,))


def names_a_stream(word: str) -> bool:
    """Whether `word` has a path such as /dev/stdin, which only the caller's own process can follow."""
    return _OWN_STREAM.search(word) is not None


def read_options_file(path: Path) -> str:
    if names_a_stream(str(path)) or not path.is_file():  # reading a pipe would empty it
        raise NotUnderstood(f"the options file {path.name}")
    data = path.read_bytes()
    if b"\0" in data or len(data) > _LONGEST_OPTIONS_FILE:
        raise NotUnderstood(f"{path.name} does not fit on a command line")
    return os.fsdecode(data)
