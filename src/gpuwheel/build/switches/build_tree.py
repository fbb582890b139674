"""Reads what CMake or meson has planned to build, once it has configured a project."""

import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from gpuwheel.compiler.parts.share import PROBE_PATH
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.sources.project import text_of
from gpuwheel.wheels.binary import LIBRARY_NAME, read_binary
from gpuwheel.wheels.view import Damaged, View

# A command like this compiles GPU code, or links a library that brings its own.
MAKES_GPU_CODE = re.compile(
    r"\b(nvcc|ptxas|fatbinary|hipcc|amdclang)\b|--(offload|cuda-gpu)-arch|-x ?(hip|cuda)\b"
    r"|(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl|npp|nvjpeg)\w*_static"
)
_CUSTOM_COMMAND = re.compile(r"(?m)^ +(?:COMMAND|PRE_LINK|POST_BUILD) = (.*)")
# CMake and meson put these commands into a plan by themselves, and none of them compiles.
_HOUSEKEEPING = re.compile(
    r"(\S*/)?(:|cd .*|(ccmake|cmake-gui|ctest|cpack|[\w-]*strip)( .*)?|ninja -t .*"
    r"|cmake (-E (?!env|chdir|time)|--regenerate-during-build ).*"
    r"|cmake (-D\S+ )*-P cmake_install\.cmake"
    r"|meson (test|dist|install|--internal (uninstall|scanbuild|clang\w+|\w*tags|cleantrees))\b.*)"
)
_ABSOLUTE_LIBRARY = re.compile(r"""(?<![^\s,="'])/[^\s,"']+\.(?:a|so[.\d]*)(?![^\s,"'])""")
_RUNTIME_LIBRARY = re.compile(r"lib(cudart|cudadevrt|culibos|torch|c10)")
_LINKED_SUFFIXES = (".a", ".o", ".lib", ".cubin", ".ptx", ".fatbin", ".hsaco", ".co")


@dataclass(frozen=True)
class BuildTree:
    """A build folder that has been configured."""

    folder: Path
    source: Path

    @classmethod
    def around(cls, cwd: Path) -> Self | None:
        """Return the tree in which a compiler was called, if there is one."""
        for folder in (cwd, *cwd.parents):
            if not ((folder / "build.ninja").is_file() or (folder / "Makefile").is_file()):
                continue
            cache = text_of(folder / "CMakeCache.txt")
            home = re.search(r"(?m)^CMAKE_HOME_DIRECTORY:INTERNAL=(.*)", cache)
            if home:
                return cls(folder, Path(home[1]).resolve())
            info = text_of(folder / "meson-info" / "meson-info.json")
            if info:
                return cls(folder, Path(json.loads(info)["directories"]["source"]).resolve())
        return None

    @property
    def project_folders(self) -> list[Path]:
        """Its source folder, and that of each CMake project that it adds, which may lie outside."""
        cache = text_of(self.folder / "CMakeCache.txt")
        added = re.findall(r"(?m)^[^\s:]+_SOURCE_DIR:STATIC=(.+)", cache)
        return [self.source, *(Path(folder).resolve() for folder in added)]

    @cached_property
    def plan(self) -> str:
        """The text of its ninja files or makefiles. Those have a rule only where it is used."""
        if (self.folder / "build.ninja").is_file():
            files = [*self.folder.glob("*.ninja"), *self.folder.glob("CMakeFiles/*.ninja")]
        else:
            files = []
            for name in ("build.make", "flags.make", "link.txt", "*.rsp"):
                files += self.folder.rglob(name)
        return "\n".join(map(text_of, files))

    @property
    def plans_gpu_code(self) -> bool:
        return bool(MAKES_GPU_CODE.search(self.plan))

    @property
    def may_build_more(self) -> bool:
        """Whether one of its custom commands may compile what the plan does not show."""
        if not (self.folder / "build.ninja").is_file():
            return True  # A makefile does not tell custom commands from others.
        for line in _CUSTOM_COMMAND.findall(self.plan):
            commands = re.split(r"[&|;]+", line.replace("$ ", " "))
            if not all(_HOUSEKEEPING.fullmatch(command.strip()) for command in commands):
                return True
        return False


def libraries_in(commands: str) -> set[Path]:
    """Return the libraries that the commands may link, but for those that no wheel takes."""
    paths = set(map(Path, _ABSOLUTE_LIBRARY.findall(commands)))
    names = set(re.findall(r"(?<!\S)-l(\S+)", commands))
    for folder in set(re.findall(r"(?<!\S)-L ?(/\S+)", commands)):
        for name in names:
            paths |= {Path(folder, f"lib{name}.a"), Path(folder, f"lib{name}.so")}
    return {path for path in paths if not _is_of_a_toolkit(path.name)}


def _is_of_a_toolkit(name: str) -> bool:
    return bool(_RUNTIME_LIBRARY.match(name) or cuda_library_of(name) or is_rocm_library(name))


def has_prebuilt_gpu_code(folder: Path) -> bool:
    """Whether a library or an object below `folder` holds kernels, which a wheel might take."""
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            is_binary = name.endswith(_LINKED_SUFFIXES) or LIBRARY_NAME.fullmatch(name)
            if is_binary and not PROBE_PATH.search(path.as_posix()) and holds_kernels(path):
                return True
    return False


def holds_kernels(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            binary = read_binary(PurePosixPath(path.name), View(file))
    except (Damaged, OSError):
        return False
    return bool(binary and binary.kernels)
