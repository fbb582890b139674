"""Reads what glibc's loader says it did under LD_DEBUG. That shows even a failure that a package swallows."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

_LINE = re.compile(r"\s*(\d+):\t\s*(.*)")
_ASKED = re.compile(r"file=(.*) \[\d+\];  (needed|dynamically loaded) by (.*) \[\d+\]")
_SEARCHED = re.compile(r"search (cache)=.*|search path=.*\t\((\w+).*\)")
_TRIED = re.compile(r"trying file=(.*)")
_FOUND = re.compile(r"file=(.*) \[\d+\];  generating link map")
_FAILED = re.compile(
    r"(.*): error: (?:symbol lookup|version lookup|relocation) error: (.*) \(fatal\)"
)
_ROUTES = {
    "cache": "the loader's cache",
    "system": "the system's folders",
    "RPATH": "an RPATH",
    "RUNPATH": "an RPATH",
}


@dataclass
class Load:
    name: str
    root: str  # the file that a program opened, and for whose sake this was loaded
    pid: int
    is_needed: bool  # as opposed to being opened by a program, which may be only trying it
    path: Path | None = None  # None: not found
    route: str = "its path"


@dataclass
class Trace:
    loads: list[Load] = field(default_factory=list)
    errors: list[tuple[Path, str]] = field(
        default_factory=list
    )  # a file, and the symbol or version that it lacks

    def copies(self) -> dict[str, Load]:
        """The last copy of each library, since a package may recover from a failure by loading another."""
        return {Path(load.name).name: load for load in self.loads if load.path}

    def missing(self) -> list[Load]:
        found = self.copies()
        return [load for load in self.loads if not load.path and Path(load.name).name not in found]

    def opened(self, pid: int) -> set[Path]:
        return {load.path for load in self.loads if load.path and load.pid == pid}


def read_trace(lines: Iterable[str]) -> Trace:
    trace, root, tried = Trace(), "", ""
    for match in filter(None, map(_LINE.fullmatch, lines)):
        pid, text, last = int(match[1]), match[2], trace.loads[-1] if trace.loads else None
        if asked := _ASKED.fullmatch(text):
            root = root if asked[2] == "needed" else asked[1]
            trace.loads.append(Load(asked[1], root, pid, asked[2] == "needed"))
            tried = asked[1]
        elif failed := _FAILED.fullmatch(text):
            trace.errors.append((real_place(failed[1]), failed[2]))
        elif last and (searched := _SEARCHED.fullmatch(text)):
            last.route = _ROUTES.get(searched[1] or searched[2], searched[2])
        elif attempt := _TRIED.fullmatch(text):
            tried = attempt[1]
        elif last and (found := _FOUND.fullmatch(text)) and found[1] == last.name:
            last.path = real_place(tried)
        elif last and not text and not last.path and "/" in tried and Path(tried).is_file():
            last.path = real_place(
                tried
            )  # it is a file that was loaded already, under another name
    return trace


def real_place(path: str | Path) -> Path:
    """The folder is resolved, and the name kept: libcudart.so.12 says more than the file that it links to."""
    return Path(os.path.realpath(Path(path).parent), Path(path).name)
