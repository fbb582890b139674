"""Reads what CMake or meson has planned to build, once it has configured a project."""

import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from gpuwheel.compiler.parts.share import PROBE_PATH
from gpuwheel.sources.project import text_of
from gpuwheel.wheels.binary import LIBRARY_NAME, read_binary
from gpuwheel.wheels.view import Damaged, View

# A command like this compiles GPU code, or links a library that brings its own.
MAKES_GPU_CODE = re.compile(
    r"\b(nvcc|ptxas|fatbinary|hipcc|amdclang)\b|--(offload|cuda-gpu)-arch|-x ?(hip|cuda)\b"
    r"|(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl|npp|nvjpeg)\w*_static"
)
_RUNS_ANOTHER_BUILD = re.compile(
    r"--build\b|-stamp/|\b(g?make|cargo|bazel|scons|pip|uv)(\.exe)? |\bninja(\.exe)?(?! -t)( |$)"
    r"|setup\.py|\.(cu|hip)\b"
)
_SCRIPT = re.compile(r"""[^\s"'=]+\.(?:py|sh|bash|cmake|pl)\b""")
_SCRIPT_MAY_COMPILE = re.compile(r"(?i)nvcc|hipcc|nvrtc|ptxas|triton|CUDACXX|CUDA_HOME|--build\b")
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
        for command in re.findall(r"(?m)^ +COMMAND = (.*)", self.plan):
            if _RUNS_ANOTHER_BUILD.search(command):
                return True
            for name in _SCRIPT.findall(command):
                if _SCRIPT_MAY_COMPILE.search(text_of(self.folder / name)):
                    return True
        return False


def has_prebuilt_gpu_code(folder: Path) -> bool:
    """Whether a library or an object below `folder` holds kernels, which a wheel might take."""
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            is_binary = name.endswith(_LINKED_SUFFIXES) or LIBRARY_NAME.fullmatch(name)
            if is_binary and not PROBE_PATH.search(path.as_posix()) and _has_kernels(path):
                return True
    return False


def _has_kernels(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            binary = read_binary(PurePosixPath(path.name), View(file))
    except (Damaged, OSError):
        return False
    return bool(binary and binary.kernels)
