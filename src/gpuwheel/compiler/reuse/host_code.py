"""Compares the functions and data in the unoptimised assembly of two compiles of one file.

The real headers also bring in unused static functions, and all that those use. So the comparison
starts from what the file exports or runs at the start, and follows every reference.
"""

import re
from collections import defaultdict

import pycxxfilt

_LABEL = re.compile(r"([^\s:]+):")
_NAME = re.compile(r"[A-Za-z_.$][\w.$]*")
# The compiler numbers these through the whole file: labels, constants and unnamed things.
_NUMBERED = re.compile(r"\.L\w+|[\w$]+\.\d+\b")
_RUNS_BY_ITSELF = re.compile(r"\.(?:init_array|fini_array|ctors|dtors)\b")
_STRINGS = (".string", ".ascii")
_LAYOUT = {".section", ".text", ".data", ".bss", ".align", ".p2align", ".type", ".size", ".file"}
_LINKAGE = {".globl", ".weak", ".local", ".hidden", ".protected", ".ident"}


class _Assembly:
    """The definitions in a file of assembly."""

    def __init__(self, text: str) -> None:
        self.definitions: dict[str, list[str]] = defaultdict(list)
        self.roots: set[str] = set()
        self.weak: set[str] = set()
        # A constructor has two names, and either may be the alias of the other.
        self._aliases: dict[str, str] = {}
        name = ""
        for line in text.splitlines():
            directive, _, operands = line.strip().replace("\t", " ", 1).partition(" ")
            label = _LABEL.fullmatch(line)
            if label and (not line.startswith(".L") or line.startswith(".LC")):
                name = label[1]
            elif directive == ".section" and _RUNS_BY_ITSELF.match(operands):
                name = operands.partition(",")[0]
                self.roots.add(name)
            elif directive == ".globl":
                self.roots.add(operands)
            elif directive == ".weak":
                self.weak.add(operands)
            elif directive == ".set":
                alias, _, target = operands.partition(",")
                self._aliases[alias] = target
            elif directive == ".comm":
                defined, _, size = operands.partition(",")
                self.definitions[defined].append(size)
            elif directive not in _LAYOUT and directive not in _LINKAGE and line[:1] != "#":
                self.definitions[name].append(line.strip())

    def code(self, name: str) -> str | None:
        """Return a definition in a form that does not depend on the rest of the file."""
        name = self._aliases.get(name, name)
        if name not in self.definitions:
            return None
        numbers: dict[str, int] = {}

        def without_number(match: re.Match[str]) -> str:
            if match[0] in self.definitions and match[0] != name:
                return f"({self.code(match[0])})"
            return f".L{numbers.setdefault(match[0], len(numbers))}"

        lines = []
        for line in self.definitions[name]:
            lines.append(line if line.startswith(_STRINGS) else _NUMBERED.sub(without_number, line))
        return "\n".join(lines)


def first_difference(trimmed: bytes, real: bytes) -> str | None:
    """Name something that differs between the two files, or return None if nothing does."""
    one, other = _Assembly(trimmed.decode("latin-1")), _Assembly(real.decode("latin-1"))
    # The explicit instantiation of a template is weak, and may be there for another file.
    pending = sorted(one.roots | other.roots | (one.weak & other.weak))
    seen = set(pending)
    while pending:
        name = pending.pop()
        code = one.code(name)
        if code != other.code(name):
            return pycxxfilt.demangle(name) or name
        new = set(_NAME.findall(code or "")) - seen
        seen |= new
        pending += sorted(new)
    return None
