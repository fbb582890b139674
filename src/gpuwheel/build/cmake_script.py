"""Splits a CMake script into commands."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_TOKEN = re.compile(
    r'#?\[(=*)\[.*?\]\1\]|#[^\n]*|[()]|(?:"(?:\\.|[^"\\])*"|\\.|[^\s()#"\\])+', re.DOTALL
)


@dataclass(frozen=True)
class CMakeCommand:
    """One command, with its name in lower case and its arguments without their quotes."""

    name: str
    words: Sequence[str]


def commands_in(text: str) -> Iterator[CMakeCommand]:
    name, depth = "", 0
    words: list[str] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token.startswith("#"):
            continue
        if token == ")":
            depth = max(depth - 1, 0)
        if depth:
            words.append(token.replace('"', ""))
        elif token == ")":
            yield CMakeCommand(name.lower(), words)
            words = []
        elif token != "(":
            name = token
        if token == "(":
            depth += 1


class CMakeScript:
    """All the commands of one file, whether or not CMake would reach them."""

    def __init__(self, source: str) -> None:
        self.commands = list(commands_in(source))
        # This is for searching: it has no comments or quotes, and one space between arguments.
        self.text = "\n".join(f"{each.name}({' '.join(each.words)})" for each in self.commands)

    def arguments_of(self, *names: str) -> list[Sequence[str]]:
        """Return the arguments of each command that has one of these names."""
        return [command.words for command in self.commands if command.name in names]
