"""One call of a compiler, its arguments, and the reply to it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_MAX_OPTIONS_FILE_SIZE = 1 << 20
# Such a path leads to another file in each process.
_STREAM_PATH = re.compile(r"/dev/(std(in|out|err)\b|fd/|tty\b)|/proc/(thread-)?self/(fd|cwd)/")


@dataclass(frozen=True)
class Call:
    """One call of a compiler, as the build system made it."""

    tool: str  # This is a key of `Compilers.programs`.
    arguments: Sequence[str]
    cwd: Path
    env: Mapping[str, str]


@dataclass(frozen=True)
class Reply:
    """The exit status and the output that the launcher passes on to the build system.

    If `exec` is set, the launcher instead replaces itself with that command, under `env`.
    """

    status: int = 0
    stdout: str = ""
    stderr: str = ""
    exec: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


class NotUnderstood(Exception):
    """The call has something whose effect is unknown, so the real compiler must run it whole."""


class NeedsItsCaller(Exception):
    """The call uses its caller's open files, so the launcher must become the real compiler."""


@dataclass(frozen=True)
class Argument:
    """An option with its value, or an input file, which has an empty `flag`.

    `words` are the argument as it was written, such as ("-o", "k.o") or ("-ok.o",).
    """

    flag: str
    value: str
    words: tuple[str, ...]

    @property
    def is_input(self) -> bool:
        return not self.flag


def option(flag: str, value: str = "") -> Argument:
    """Return an option whose value, if it has one, is a word of its own."""
    if value:
        return Argument(flag, value, (flag, value))
    return Argument(flag, "", (flag,))


def input_file(path: str) -> Argument:
    return Argument("", path, (path,))


def words_of(arguments: Sequence[Argument]) -> list[str]:
    """Return the command line that `arguments` were written as."""
    words: list[str] = []
    for argument in arguments:
        words += argument.words
    return words


def inputs_of(arguments: Sequence[Argument]) -> list[Argument]:
    return [argument for argument in arguments if argument.is_input]


def flags_of(arguments: Sequence[Argument]) -> set[str]:
    return {argument.flag for argument in arguments if argument.flag}


def values_of(arguments: Sequence[Argument], flag: str) -> list[str]:
    """Return the value of each use of `flag`."""
    return [argument.value for argument in arguments if argument.flag == flag]


def last_value(arguments: Sequence[Argument], flag: str, *, default: str) -> str:
    """Return the value of the last use of `flag`, which is the one that a compiler obeys."""
    values = values_of(arguments, flag)
    return values[-1] if values else default


def split_arguments(
    words: Sequence[str],
    with_value: frozenset[str],
    attached: tuple[str, ...],
    *,
    any_flag_takes_equals: bool = False,
) -> Iterator[Argument]:
    """Group the words of a command line into arguments.

    The flags in `with_value` take the next word as their value. Those in `attached` can have it in
    the same word, as in -Iinclude. To gcc, the `=` in `-o=x` is part of the value, but to nvcc it
    is not, so nvcc needs `any_flag_takes_equals`.
    """
    remaining = iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        takes_equals = flag in with_value and (any_flag_takes_equals or flag.startswith("--"))
        if word in with_value:
            following = next(remaining, None)
            if following is None:
                raise NotUnderstood(f"{word} has no value")
            yield Argument(word, following, (word, following))
        elif equals and takes_equals:
            yield Argument(flag, value, (word,))
        else:
            yield _one_word_argument(word, attached)


def _one_word_argument(word: str, attached: tuple[str, ...]) -> Argument:
    for flag in attached:
        if word.startswith(flag):
            return Argument(flag, word.removeprefix(flag), (word,))
    if word.startswith("-") and word != "-":
        return option(word)
    return input_file(word)


def names_a_stream(word: str) -> bool:
    """Whether `word` has a path such as /dev/stdin, which only the caller's process can follow."""
    return _STREAM_PATH.search(word) is not None


def read_options_file(path: Path) -> str:
    """Return the text of a file that holds more arguments, or raise NotUnderstood."""
    if names_a_stream(str(path)) or not path.is_file():  # Reading a pipe would empty it.
        raise NotUnderstood(f"the options file {path.name}")
    data = path.read_bytes()
    if b"\0" in data or len(data) > _MAX_OPTIONS_FILE_SIZE:
        raise NotUnderstood(f"{path.name} does not fit on a command line")
    return os.fsdecode(data)
