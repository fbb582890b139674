"""Reads the trace that glibc's loader writes under LD_DEBUG.

The trace shows which copy of each library was loaded, and even failures that a package hides.
"""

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
_ROUTES = {
    "cache": "the loader's cache",
    "system": "the system's folders",
    "RPATH": "an RPATH",
    "RUNPATH": "an RPATH",
}


@dataclass
class Load:
    """One attempt of the loader to load a library."""

    name: str
    root: str  # This is the file that the program opened, and that led to this library.
    pid: int
    is_needed: bool  # If not, the program opened it directly, and may only have been trying it.
    asker: str  # This is the file that needs or opens it.
    path: Path | None = None  # It is None if the library was not found.
    route: str = "its path"  # This says how it was found, as in "through an RPATH".


@dataclass
class Trace:
    """Everything that the loader did in one process and its forks."""

    loads: list[Load] = field(default_factory=list)

    def copies(self) -> dict[str, Load]:
        """Return the last copy of each library that was found, by file name.

        The last one counts, since a package may recover from a failure by loading another copy.
        """
        return {Path(load.name).name: load for load in self.loads if load.path}

    def missing(self) -> list[Load]:
        """Return the attempts for libraries of which no copy was ever found."""
        found = self.copies()
        return [load for load in self.loads if not load.path and Path(load.name).name not in found]

    def opened(self, pid: int) -> set[Path]:
        """Return the files that one process loaded."""
        return {load.path for load in self.loads if load.path and load.pid == pid}


def read_trace(lines: Iterable[str]) -> Trace:
    """Parse the output of LD_DEBUG=libs,files."""
    trace = Trace()
    last = None  # The lines of a search follow the line that asks for the library.
    root = ""
    tried = ""
    for line in lines:
        match = _LINE.fullmatch(line)
        if not match:
            continue
        pid, text = match.groups()
        if asked := _ASKED.fullmatch(text):
            name = asked[1]
            is_needed = asked[2] == "needed"
            if not is_needed:
                root = name
            last = Load(name, root, int(pid), is_needed, asked[3])
            trace.loads.append(last)
            tried = name
        elif last is None:
            continue
        elif searched := _SEARCHED.fullmatch(text):
            route = searched[1] or searched[2]
            last.route = _ROUTES.get(route, route)
        elif attempt := _TRIED.fullmatch(text):
            tried = attempt[1]
        elif found := _FOUND.fullmatch(text):
            if found[1] == last.name:
                last.path = real_place(tried)
        elif not text and not last.path and "/" in tried and Path(tried).is_file():
            # The search ended at a file that was loaded already, under another name.
            last.path = real_place(tried)
    return trace


def real_place(path: str | Path) -> Path:
    """Resolve the symbolic links in a path's folders, but keep its file name.

    A name such as libcudart.so.12 says more than that of the file which it links to.
    """
    return Path(os.path.realpath(Path(path).parent), Path(path).name)
