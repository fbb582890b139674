"""Finds the headers from outside a project that its files are sure to include."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuwheel.build.needs.branches import Branches, Truth, in_a_cuda_build, negated
from gpuwheel.sources.files import SourceFiles
from gpuwheel.sources.project import text_of

_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(\w+)[ \t]*(.*)")
_ONE_MACRO = re.compile(r"(!?)\s*(?:defined)?[\s(]*(\w+)[\s)]*")
_LARGEST_READ = 1 << 20  # Larger files are tables of data.
# These libraries are large, and include one of NVIDIA's only behind a macro.
_NOT_FOLLOWED = ("cutlass/", "cute/", "boost/", "Eigen/", "glm/", "pybind11/", "thrust/", "cub/")


def outside_headers(files: SourceFiles, sources: Iterable[Path]) -> set[str]:
    """Return what `sources` and their own headers include, and the source tree does not have."""
    outside = set()
    pending = list(filter(files.holds, sources))
    seen = set(pending)
    while pending:
        file = pending.pop()
        if file.stat().st_size > _LARGEST_READ:
            continue
        for name in _certain_includes(text_of(file)):
            beside = Path(os.path.normpath(file.parent / name))
            found = [beside] if files.holds(beside) else files.ending_with(name)
            if not found:
                outside.add(name)
            elif len(found) == 1 and found[0] not in seen and not name.startswith(_NOT_FOLLOWED):
                seen.add(found[0])
                pending.append(found[0])
    return outside


def _certain_includes(text: str) -> Iterator[str]:
    directives = _DIRECTIVE.findall(_COMMENT.sub(_without_comment, text))
    branches = Branches()
    for number, (name, rest) in enumerate(directives):
        if name == "ifndef" and _is_guard(rest, directives[number + 1 : number + 2]):
            branches.open(True)
        elif name == "ifndef":
            branches.open(negated(_truth_of(rest)))
        elif name in ("if", "ifdef"):
            branches.open(_truth_of(rest))
        elif name.startswith("elif"):
            branches.otherwise(_truth_of(rest) if name == "elif" else None)
        elif name == "else":
            branches.otherwise()
        elif name == "endif":
            branches.close()
        elif name == "include" and branches.is_reached:
            yield from re.findall(r'^[<"]([^>"]+)', rest)


def _without_comment(match: re.Match[str]) -> str:
    """Keep a string, in which /* starts no comment."""
    return match[0] if match[0].startswith('"') else " "


def _is_guard(macro: str, following: list[tuple[str, str]]) -> bool:
    return any(name == "define" and rest.split() == macro.split() for name, rest in following)


def _truth_of(condition: str) -> Truth:
    match = _ONE_MACRO.fullmatch(condition)
    if not match:
        return None
    value = {"0": False, "1": True}.get(match[2], in_a_cuda_build(match[2]))
    return negated(value) if match[1] else value
