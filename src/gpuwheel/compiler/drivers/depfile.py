"""The file in which a compiler tells make or ninja which headers an object depends on."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.compiler.server.call import NotUnderstood


@dataclass(frozen=True)
class Depfile:
    path: str
    target: str  # already escaped
    phony: bool  # an empty rule for each header, so that make survives its removal
    has_system_headers: bool

    @staticmethod
    def default_path(output: str) -> str:
        return f"{os.path.splitext(output)[0]}.d"  # noqa: PTH122 (pathlib refuses an empty name)

    @staticmethod
    def is_asked_for(flags: Mapping[str, str]) -> bool:
        """`flags` are the call's -M flags, with their values."""
        if not flags:
            return False
        if not flags.keys() & {"-MD", "-MMD"} or flags.get("-MF") == "-":
            raise NotUnderstood("its dependency file")
        return True

    @staticmethod
    def escape(name: str) -> str:
        return re.sub(r"[ #]", r"\\\g<0>", name).replace("$", "$$")

    def write(self, cwd: Path, files: Iterable[str]) -> None:
        """`files` come from line markers, where `#line` can name one that does not exist."""
        names = [self.escape(name) for name in dict.fromkeys(files) if os.path.isfile(cwd / name)]  # noqa: PTH113
        rules = [
            f"{self.target}: " + " \\\n ".join(names),
            *(f"{name}:" for name in names[1:] if self.phony),
        ]
        (cwd / self.path).write_bytes(os.fsencode("\n".join(rules) + "\n"))
