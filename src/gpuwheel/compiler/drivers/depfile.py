"""The file in which a compiler tells make or ninja which headers an object depends on."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwheel.compiler.server.call import NotUnderstood


@dataclass(frozen=True)
class Depfile:
    """A dependency file that a call asks for with -MD or -MMD."""

    path: str
    target: str  # This is already escaped.
    phony: bool  # Each header gets an empty rule, so that make survives its removal.
    has_system_headers: bool

    @classmethod
    def from_flags(cls, flags: Mapping[str, str], output: str, *, target: str) -> Self:
        """Read the -M flags of a call that writes `output`."""
        stem = os.path.splitext(output)[0]  # noqa: PTH122 (pathlib refuses an empty name)
        path = flags.get("-MF") or f"{stem}.d"
        return cls(path, target, phony="-MP" in flags, has_system_headers="-MMD" not in flags)

    @staticmethod
    def is_asked_for(flags: Mapping[str, str]) -> bool:
        """Whether a call's -M flags ask for a file. Raise NotUnderstood for an unusual request."""
        if not flags:
            return False
        if not flags.keys() & {"-MD", "-MMD"} or flags.get("-MF") == "-":
            raise NotUnderstood("its dependency file")
        return True

    @staticmethod
    def escape(name: str) -> str:
        """Return a file's name as a Makefile spells it."""
        return re.sub(r"[ #]", r"\\\g<0>", name).replace("$", "$$")

    def write(self, cwd: Path, files: Iterable[str]) -> None:
        """Write the rule. `files` are the source file, and then its headers."""
        names = []
        for name in dict.fromkeys(files):
            # The names come from line markers, where `#line` can name a file that does not exist.
            if os.path.isfile(cwd / name):  # noqa: PTH113
                names.append(self.escape(name))
        rules = [f"{self.target}: " + " \\\n ".join(names)]
        if self.phony:
            rules += [f"{header}:" for header in names[1:]]
        (cwd / self.path).write_bytes(os.fsencode("\n".join(rules) + "\n"))
