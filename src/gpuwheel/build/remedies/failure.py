"""Reads a failed build's output, to find the remedy with which another try may succeed.

Another try is cheap, since the compile steps that finished are not repeated. But it may start with
a large download, so there is none if it cannot help.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.errors_in_log import errors_in, plain_output
from gpuwheel.build.needs.uses import CODE_SUFFIXES
from gpuwheel.build.remedies.remedies import Remedies
from gpuwheel.build.survived import without_survived_errors
from gpuwheel.core.libraries import (
    CudaLibrary,
    library_linked_as,
    library_with_header,
    separate_names,
    split_version,
)
from gpuwheel.settings.model import CellSettings
from gpuwheel.sources.files import SourceFiles
from gpuwheel.sources.project import text_of
from gpuwheel.toolchain.tools import Cuda

_MISSING_HEADER = re.compile(
    r"(?:fatal error:|Cannot open include file:) '?([^\s']+)'?: No such file"
    r"|ERROR: \S+ header '([^']+)' not found"
)
# These are the words in which a linker, ninja, CMake and meson miss a library.
_MISSING_LIBRARY = re.compile(
    r"(?:cannot find -l|LNK\d+: cannot open (?:input )?file '|find requested CUDA module\W+"
    r"|ERROR: .* library ')([\w-]+)"
    r"|(?:cannot find |ninja: error: '|No rule to make target ')\S*/lib([\w-]+)\.(?:so|a)\b"
    r"|^\s*CUDA_(\w+)_LIBRARY(?: \(ADVANCED\))?$",
    re.MULTILINE,
)
# A build system or a script says in words of its own that something is not there.
_NOT_FOUND = re.compile(
    r"(?i)not\s+(be\s+)?found|(not|n't|unable\s+to|failed\s+to)\s+(find|locate)|required"
    r"|non-existent|no\s+target|(?-i:NOTFOUND)|NotFoundError.*(\blib\w+\.(so|a)|\.h)\b"
    r"|NotFoundError: (?!\[Errno)"
)
# A Python package may be named after a library, as nvtx is, and the library does not bring it.
_WANTS_A_MODULE = re.compile(
    r"(?i)(Module|Package|Distribution)NotFound|No module named|python\s+(package|module|binding)"
)
# This says what something else is needed for, as in "MPI is required to build the NCCL backend".
_PURPOSE = re.compile(
    r"(?i:\b(?:required|needed)\s+(?:to|for|by|when|if|with|in))\b(?:[^.,;:(\n]|\n(?!\n))*"
    r"|\b(?:To|For) [^.,;:]*,(?=[^,]*required)"
)
# The downloaded libraries bring no files for CMake's find_package or for pkg-config.
_WANTS_A_PACKAGE_FILE = re.compile(r"package\s+configuration\s+file|tried pkg-?config")
_COMPILER_ERROR = re.compile(r"(\S+?)(?::\d+(?::\d+)?|\(\d+\)): error\b")
# CUDA 13 has Thrust, CUB and libcu++ in a folder that only nvcc searches, and NVTX only in its own.
_SUBFOLDERS = {"cccl", "nvtx3"}
# An error like this may mean that a library is too old.
_LACKS_A_NAME = re.compile(
    r"is undefined|not (been )?declared|has no member|does not name"
    r"|#error|static assertion|unsuitable version"
)


@dataclass(frozen=True)
class Remedy:
    """What to add for the next try, and what to tell the user."""

    added: Remedies
    text: str


@dataclass(frozen=True)
class FailedTry:
    """One try at a cell, with the remedies that it already had in its settings and its toolkit."""

    output: str
    settings: CellSettings
    files: SourceFiles
    cuda: Cuda
    tree: Path | None = None  # The try has compiled the copy of `files` that lies here.
    has_torch: bool = False
    is_locked: bool = False  # With --locked, the toolkit has the libraries of the record.

    @classmethod
    def of(cls, build_env: BuildEnv, output: str) -> Self | None:
        """Return the try that has printed `output`. Only CUDA cells have remedies."""
        tools = build_env.cell_tools
        if not tools.cuda:
            return None
        return cls(
            output=output,
            settings=build_env.settings,
            files=SourceFiles(build_env.run.project.snapshot.root),
            cuda=tools.cuda,
            tree=build_env.run.project.snapshot.root_in(build_env.workspace.source),
            has_torch=bool(tools.torch),
            is_locked=bool(tools.store.locked.get("cuda")),
        )

    def remedy(self) -> Remedy | None:
        """Return a remedy that this try did not have, if there is one that may help."""
        newer = self._newer_library()
        if newer or self._has_error_in_own_code():
            return newer
        return self._libraries() or self._moved_header() or self._full_torch()

    def remedy_for_no_gpu_code(self) -> Remedy | None:
        """Fetch what CMake has missed, if the project found CUDA and then went on without it."""
        output = plain_output(self.output)
        if not re.search(r"(?m)^-- (Found CUDA|The CUDA compiler identification)", output):
            return None
        names = re.findall(r"(?m)^-- Could NOT find (\w+)", output)
        return self._supply(map(library_linked_as, names))

    @cached_property
    def _failure(self) -> str:
        """The output without the probes that the project can do without."""
        return without_survived_errors(self.output)

    @cached_property
    def _errors(self) -> list[str]:
        return errors_in(self._failure)

    @cached_property
    def _headers(self) -> list[str]:
        return ["".join(groups) for groups in _MISSING_HEADER.findall(self._failure)]

    @property
    def _can_download(self) -> bool:
        return self.settings.tools == "provisioned" and not self.is_locked

    def _has_error_in_own_code(self) -> bool:
        """Whether a file of the project does not compile. Those that a script tries out may not."""
        for error in self._errors:
            match = _COMPILER_ERROR.match(error)
            if match and not self._named_by_error(error):
                name = match[1].removeprefix(f"{self.tree}/")
                is_code = name.endswith(CODE_SUFFIXES)
                if is_code and not Path(name).is_absolute() and self.files.ending_with(name):
                    return True
        return False

    def _libraries(self) -> Remedy | None:
        names = {"".join(groups) for groups in _MISSING_LIBRARY.findall(self._failure)}
        for error in self._errors:
            names |= self._named_by_error(error)
        libraries = [*map(library_linked_as, names), *map(library_with_header, self._headers)]
        return self._supply(libraries)

    def _supply(self, libraries: Iterable[CudaLibrary | None]) -> Remedy | None:
        missing = {library.name for library in libraries if library}
        listed = {split_version(text)[0] for text in self.settings.cuda_libraries}
        to_fetch = sorted(missing - listed) if self._can_download else []
        static = sorted(filter(self._lacks_static_library, missing))
        added = Remedies(libraries=tuple(to_fetch), shared_for_static=tuple(static))
        if not added:
            return None
        # The message has the whole list, so that it can be copied into the settings.
        shown = added | Remedies(self.settings.cuda_libraries if to_fetch else ())
        needed = ", ".join(to_fetch or [f"a static {name}" for name in static])
        return Remedy(added, f"the project needs {needed}; trying again with {shown}")

    def _named_by_error(self, error: str) -> set[str]:
        """Return the names of NVIDIA's libraries in an error that says something was not found.

        They may be parts of names, as in CUDNN_LIBRARY or CUDA::cublas.
        """
        if _MISSING_HEADER.search(error):  # It quotes the #include, which may be of any library.
            return set()
        if not _NOT_FOUND.search(error) or _WANTS_A_PACKAGE_FILE.search(error):
            return set()
        if _WANTS_A_MODULE.search(error):
            return set()
        if _COMPILER_ERROR.match(error) and "#error" not in error:
            return set()
        # A path, as that of the script itself, may be named after any library.
        message = re.sub(r"\S*/\S*|\S+:\d+\S*", "", error)
        words = re.findall(r"(?i)(?:lib)?([a-z0-9]+)", _PURPOSE.sub("", message))
        return set(filter(library_linked_as, words))

    def _lacks_static_library(self, name: str) -> bool:
        """Whether the build wants this library's static form, which the toolkit does not have."""
        if self.settings.tools != "provisioned" or name in self.cuda.shared_for_static:
            return False
        if any(self.cuda.lib.glob(f"lib{name}_static.a")) or any(self.cuda.lib.glob("*.lib")):
            return False
        spelling = re.compile(rf"(?i){name}(lt)?_static")
        if spelling.search(self._failure):
            return shared_can_stand_in(name, self.files)
        # CMake does not say which file it has looked for. If the shared one was there, not that.
        if not any(self.cuda.lib.glob(f"lib{name}.so")):
            return False
        for path in self.files:
            is_cmake = path.suffix == ".cmake" or path.name == "CMakeLists.txt"
            if is_cmake and spelling.search(text_of(path)):
                return shared_can_stand_in(name, self.files)
        return False

    def _newer_library(self) -> Remedy | None:
        """Take the newest of a library, if the first error says that it lacks a name."""
        error = " ".join(self._errors[0].splitlines()[:2])
        # The path before the word "error" is left out, since a file may be named after a library.
        message = re.split(r"(?i)\berror\b", error, maxsplit=1)[-1]
        if self.has_torch or not self._can_download or not _LACKS_A_NAME.search(message):
            return None
        named = {name for name in separate_names() if re.search(rf"(?i)\b{name}", message)}
        too_old = sorted(named & set(self.settings.cuda_libraries))
        if not too_old:
            return None
        added = Remedies(newest=tuple(too_old))
        text = (
            f"the project may need a newer {', '.join(too_old)}; trying again with "
            f"cuda-libraries = {list(added.settings(self.settings).cuda_libraries)}. "
            f"To install beside torch, name the oldest version that serves, "
            f"as in {too_old[0]}>=VERSION"
        )
        return Remedy(added, text)

    def _moved_header(self) -> Remedy | None:
        for name in sorted(_SUBFOLDERS.difference(self.cuda.searched_subfolders)):
            for header in self._headers:
                if (self.cuda.include / name / header).is_file():
                    added = Remedies(subfolders=(name,))
                    return Remedy(added, f"NVIDIA has moved {header}; trying again with {added}")
        return None

    def _full_torch(self) -> Remedy | None:
        has_slim_torch = self.has_torch and self.settings.torch_environment == "slim"
        if not has_slim_torch:
            return None
        # A script may print this and go on, so only the error counts.
        if not any(re.search(r"No module named '(triton|nvidia)", each) for each in self._errors):
            return None
        added = Remedies(full_torch=True)
        text = f"the build imports what the slim environment lacks; trying again with {added}"
        return Remedy(added, text)


def remedy_for(build_env: BuildEnv, output: str) -> Remedy | None:
    """Return the remedy for a try that has failed with this output, if there is one."""
    failed = FailedTry.of(build_env, output)
    return failed.remedy() if failed else None


def remedy_for_no_gpu_code(build_env: BuildEnv, output: str) -> Remedy | None:
    """Return the remedy for a try that has printed this and made no GPU code, if there is one."""
    failed = FailedTry.of(build_env, output)
    return failed.remedy_for_no_gpu_code() if failed else None


def shared_can_stand_in(name: str, files: SourceFiles) -> bool:
    """Whether a library's shared form does all that its static one does for this project."""
    if name != "cufft":
        return True
    for path in files:  # Only the static cuFFT has callbacks.
        if path.suffix in CODE_SUFFIXES and "cufftXtSetCallback" in text_of(path):
            return False
    return True
