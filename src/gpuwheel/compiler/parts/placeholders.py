"""Makes the empty objects that take the place of files which another part compiles.

Each one defines a single symbol, which has the name of its file in it. Archives and libraries keep
that symbol, so a link can tell which placeholders went into its inputs.
"""

import json
import mmap
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.server.call import Argument, input_file, values_of
from gpuwheel.core.host import Command, Host, run_checked

if TYPE_CHECKING:
    from gpuwheel.compiler.server.session import Compilers

NAME_LENGTH = 16
_PREFIX = "gpuwheel_placeholder_"
SYMBOL = re.compile(rf"{_PREFIX}([0-9a-f]{{{NAME_LENGTH}}})".encode())
_BLANK_NAME = "x" * NAME_LENGTH
_MAIN = """
#include <fcntl.h>
int main(void) { creat(%s, 0600); return 1; }
"""
_FLAGS_FOR_THE_LINKER = ("-Wl,", "-Xlinker")
_TOOLS = (paths.SITE, paths.GCC, paths.CUDA, paths.ROCM, paths.PACKAGES)
_LINKED_SUFFIXES = (".o", ".a", ".so")


class Placeholders:
    """Makes placeholders with the cell's gcc, and finds them again in the inputs of a link."""

    def __init__(self, host: Host, compilers: "Compilers") -> None:
        self._host = host
        self._gcc = compilers.programs["gcc"]
        self._paths = compilers.paths
        self._folder = compilers.temporary
        # A placeholder program makes a file when it runs. This has what each program was to hold.
        self._programs: dict[Path, Collection[str]] = {}

    def object_for(self, name: str) -> bytes:
        """Return the contents of the placeholder for the file with this name."""
        return self._blank_object.replace(_BLANK_NAME.encode(), name.encode())

    def link(
        self, arguments: Sequence[Argument], cwd: Path, *, is_program: bool
    ) -> list[Argument] | None:
        """Return a link of nothing but placeholders, or None if the given one needs none.

        Real objects would lack the symbols of the other parts. The link's flags and its other
        shared libraries stay, because the install step may expect the RPATH that they give.
        """
        folders = [cwd / folder for folder in values_of(arguments, "-L")]
        names: set[str] = set()
        kept = []
        for argument in arguments:
            files = filter(self._was_built, _files_named_by(argument, cwd, folders))
            found = set().union(*map(_names_in, files))
            names |= found
            is_object = argument.is_input and argument.value.endswith(".o")
            if not found and not is_object:
                kept.append(argument)
        if not names:
            return None

        folder = Path(tempfile.mkdtemp(dir=self._folder))
        objects = []
        for name in sorted(names):
            objects.append(folder / f"{name}.o")
            objects[-1].write_bytes(self.object_for(name))
        if is_program:
            self._programs[folder / "ran"] = names
            objects.append(self._compile(_MAIN % json.dumps(str(folder / "ran")), folder))
        return [*kept, *(input_file(str(path)) for path in objects)]

    def needed_by_programs(self) -> set[str]:
        """Return the names of the placeholders in the programs that the build tried to run."""
        needed: set[str] = set()
        for sign, names in self._programs.items():
            if sign.exists():
                needed.update(names)
        return needed

    def _was_built(self, path: Path) -> bool:
        """Whether `path` is a file of the build, and not one of the tools' large libraries."""
        stable_path = self._paths.with_placeholders(str(path.resolve()))
        return not stable_path.startswith(_TOOLS) and path.is_file()

    @cached_property
    def _blank_object(self) -> bytes:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return self._compile(f"char {_PREFIX}{_BLANK_NAME} = 1;\n", folder).read_bytes()

    def _compile(self, text: str, folder: Path) -> Path:
        (folder / "placeholder.c").write_text(text, encoding="utf-8")
        command = Command([self._gcc, "-fPIC", "-c", "placeholder.c"], folder)
        run_checked(self._host, command, "compiling a placeholder")
        return folder / "placeholder.o"


def _files_named_by(argument: Argument, cwd: Path, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that an argument of a link may stand for. They need not exist."""
    if argument.is_input:
        yield cwd / argument.value
    elif argument.flag == "-l":
        for folder in folders:
            yield folder / f"lib{argument.value}.so"
            yield folder / f"lib{argument.value}.a"
    elif argument.flag in _FLAGS_FOR_THE_LINKER:
        for word in argument.value.split(","):
            if word.endswith(_LINKED_SUFFIXES):
                yield cwd / word


def _names_in(path: Path) -> set[str]:
    if not path.stat().st_size:  # mmap refuses an empty file.
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return {name.decode() for name in SYMBOL.findall(data)}
