"""Follows a meson project through the branches that a CUDA build is sure to take."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.build.needs.branches import Branches, Truth, in_a_cuda_build
from gpuwheel.build.needs.uses import SOURCE_SUFFIXES, Uses
from gpuwheel.sources.files import SourceFiles
from gpuwheel.sources.project import text_of

_TOKEN = re.compile(r"'''.*?'''|'(?:\\.|[^'\\\n])*'|#[^\n]*|[^'#()\[\]{}\n]+|.", re.DOTALL)
_STRING = re.compile(r"'([^']*)'")
_SWITCH = re.compile(r"(?:get_option\('([\w-]+)'\)|(\w+))(?:\.(?:found|enabled|allowed)\(\))?")
_MAY_BE_ABSENT = re.compile(r"required\s*:\s*(?!\s|true)")


def read_meson(files: SourceFiles, folder: Path, uses: Uses) -> None:
    """Add to `uses` what the meson.build in `folder`, and those below it, link and compile."""
    if not files.holds(folder / "meson.build"):
        return
    branches = Branches()
    for statement in _statements(text_of(folder / "meson.build")):
        keyword, _, rest = statement.partition(" ")
        if keyword == "if":
            branches.open(_truth_of(rest))
        elif keyword == "elif":
            branches.otherwise(_truth_of(rest))
        elif keyword == "else":
            branches.otherwise()
        elif keyword == "foreach":
            branches.open(None)
        elif keyword in ("endif", "endforeach"):
            branches.close()
        elif "subdir_done" in statement and branches.is_reached is not False:
            return
        elif branches.is_reached:
            _note(statement, folder, uses)
            for name in re.findall(r"\bsubdir\s*\(\s*'(\w[\w/-]*)'", statement):
                read_meson(files, folder / name, uses)


def _statements(text: str) -> Iterator[str]:
    """Yield each statement without its comments. One goes on while a bracket is open."""
    statement, depth = "", 0
    for token in _TOKEN.findall(f"{text}\n"):
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}"):
            depth -= 1
        if token == "\n" and depth <= 0:
            yield re.sub(r"^(if|elif)\(", r"\1 (", statement.strip())
            statement = ""
        elif not token.startswith("#"):
            statement += token


def _truth_of(condition: str) -> Truth:
    switch = _SWITCH.fullmatch(condition.strip())
    if not switch:
        return None
    return in_a_cuda_build((switch[1] or switch[2]).replace("-", "_").removesuffix("_dep"))


def _note(statement: str, folder: Path, uses: Uses) -> None:
    for name in _STRING.findall(statement):
        if name.endswith(SOURCE_SUFFIXES):
            uses.sources.add(Path(os.path.normpath(folder / name)))
        elif name.startswith("-l"):
            uses.links.add(name.removeprefix("-l"))
    if _MAY_BE_ABSENT.search(statement):
        return
    uses.links.update(re.findall(r"\bfind_library\s*\(\s*'([^']+)'", statement))
    for modules in re.findall(r"\bmodules\s*:\s*(\[[^\]]*\]|'[^']*')", statement):
        uses.links.update(_STRING.findall(modules))
