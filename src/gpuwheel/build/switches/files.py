"""The files of a project that decide whether it builds GPU code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from gpuwheel.build.cmake_script import CMakeScript
from gpuwheel.build.switches.imports import Script, read_scripts
from gpuwheel.sources.fetch import Snapshot
from gpuwheel.sources.files import walk_source
from gpuwheel.sources.project import lookup, read_pyproject, text_of

# What lies in such a folder is not meant for the wheel.
_BESIDE_THE_POINT = re.compile(
    r"(?i)\..*|CMakeFiles|tests?|testing|unit_?tests?|examples?|samples?|demos?|docs?|tutorials?"
    r"|bench|benchmarks?"
)
_HAS_KERNELS = re.compile(r"__global__|<<<|\b(thrust|cub|cutlass)::")
_INCLUDED_NAME = re.compile(r"""#\s*include\s*["<](?:[^">]*/)?([^">/]+)""")
_HOST_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".rs")
_DEFINES_A_KERNEL = re.compile(r"(?m)^[\w \t<>,]*\b__global__\s+(\w+\s+)*void\b")
_NAMES_THE_DRIVER = re.compile(r"libcuda\.so|nvcuda|libnvidia-ml|libamdhip64")
_CALLS_NVRTC = re.compile(r"(nv|hip)rtcCompileProgram")


@dataclass(frozen=True)
class ProjectFiles:
    """A project's build files, each read when it is first needed. Paths are relative to `top`."""

    folder: Path  # This has the project's pyproject.toml or setup.py.
    root: Path  # This is the whole source, of which the project may be a subdirectory.

    @cached_property
    def top(self) -> Path:
        """The folder from which the build takes its files."""
        for name in ("CMakeLists.txt", "pyproject.toml", "setup.py", "meson.build"):
            if re.search(r"""[/"'( ]\.\.[/"') ]|\.parent\.parent""", text_of(self.folder / name)):
                return self.root
        return self.folder

    @cached_property
    def paths(self) -> list[PurePosixPath]:
        """Every file, but for those of tests, examples and the like."""
        paths = []
        for folder, names in walk_source(self.top, _BESIDE_THE_POINT.fullmatch):
            relative = self.relative(folder)
            paths += [relative / name for name in names]
        return paths

    def relative(self, path: Path) -> PurePosixPath:
        return PurePosixPath(path.relative_to(self.top).as_posix())

    def text(self, path: PurePosixPath) -> str:
        return text_of(self.top / path)

    @cached_property
    def gpu_sources(self) -> list[PurePosixPath]:
        return [path for path in self.paths if path.suffix in (".cu", ".hip")]

    def kernel_sources(self) -> Iterator[PurePosixPath]:
        """Yield the GPU sources that seem to have kernels, and not only host code."""
        for path in self.gpu_sources:
            if self._has_or_includes_kernels(path):
                yield path
        for path in self._with_kernels(".c", ".cc", ".cpp", ".cxx"):
            if not self.compiles_at_run_time:  # If it does, the kernel may be text in a string.
                yield path

    @cached_property
    def has_kernels_in_headers(self) -> bool:
        """Whether a header has a kernel. It may belong to a library that is built elsewhere."""
        return any(self._with_kernels(".h", ".hpp", ".cuh"))

    def _with_kernels(self, *suffixes: str) -> Iterator[PurePosixPath]:
        for path in self.paths:
            text = self.text(path) if path.suffix in suffixes else ""
            if "__global__" in text and _DEFINES_A_KERNEL.search(text):
                yield path

    def _has_or_includes_kernels(self, source: PurePosixPath) -> bool:
        waiting = [source]
        seen = {source.name}
        while waiting:
            text = self.text(waiting.pop())
            if _HAS_KERNELS.search(text):
                return True
            names = set(_INCLUDED_NAME.findall(text)) - seen
            seen |= names
            waiting += [path for path in self.paths if path.name in names]
        return False

    @cached_property
    def has_kernels(self) -> bool:
        return any(self.kernel_sources())

    @cached_property
    def loads_the_driver(self) -> bool:
        """Whether a source names the driver's library, and so may call it without linking it."""
        return self._host_code_has(_NAMES_THE_DRIVER)

    @cached_property
    def compiles_at_run_time(self) -> bool:
        """Whether its kernel sources may be meant for NVRTC, and not for the build."""
        return self._host_code_has(_CALLS_NVRTC)

    def _host_code_has(self, pattern: re.Pattern[str]) -> bool:
        sources = [path for path in self.paths if path.suffix in _HOST_SUFFIXES]
        return any(pattern.search(self.text(path)) for path in sources)

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return read_pyproject(self.folder)

    @cached_property
    def backend(self) -> str:
        return str(lookup(self.pyproject, "build-system", "build-backend") or "setuptools")

    @property
    def has_one_build_tree(self) -> bool:
        """Whether all that the backend compiles is in one build folder of CMake or meson."""
        return self.backend in ("scikit_build_core.build", "mesonpy")

    @cached_property
    def scripts(self) -> list[Script]:
        """The project's files that run in a build: setup.py or a backend, and their imports."""
        if self.has_one_build_tree:
            return []
        backend_path = lookup(self.pyproject, "build-system", "backend-path")
        folders = [self.folder]
        modules = ["setup", "hatch_build", "pdm_build"]
        if isinstance(backend_path, list):
            folders += [self.folder / str(entry) for entry in backend_path]
            modules.insert(0, self.backend.partition(":")[0])
        return read_scripts(modules, folders)

    def scripts_mention(self, pattern: str) -> bool:
        return any(re.search(pattern, script.text) for script in self.scripts)

    @cached_property
    def uses_cmake(self) -> bool:
        """Whether the wheel is built with CMake. Many projects have CMake files for other uses."""
        if re.search(r"scikit_build|cmake|cmeel", self.backend):
            return True
        return self.scripts_mention(r"""skbuild|scikit_build|["']cmake["' ]|CMake[A-Z]|cmake_""")

    @cached_property
    def heeds_cmake_args(self) -> bool:
        """Whether the build passes the variable CMAKE_ARGS on to CMake."""
        if "scikit_build" in self.backend:
            return True
        return self.scripts_mention(
            r"""["']CMAKE_ARGS["']|\b(from|import) (skbuild|scikit_build)"""
        )

    @cached_property
    def cmake(self) -> dict[PurePosixPath, CMakeScript]:
        """Each CMake file, if the wheel is built with CMake."""
        if not self.uses_cmake:
            return {}
        scripts = {}
        for path in self.paths:
            if path.name == "CMakeLists.txt" or path.suffix == ".cmake":
                scripts[path] = CMakeScript(self.text(path))
        return scripts


def files_of(snapshot: Snapshot) -> ProjectFiles:
    """Return the snapshot's files. All cells share them, so that each is read once."""
    return _shared_files(snapshot.folder, snapshot.root)


_shared_files = lru_cache(maxsize=32)(ProjectFiles)
