"""Reads the symbols that a torch exports, and tells which torches lack a binary's symbols."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from packaging.version import Version

from gpuwheel.core.cell import CPU, Accelerator
from gpuwheel.core.compat import read_data
from gpuwheel.core.libraries import is_torch_library
from gpuwheel.core.versions import Range, Release
from gpuwheel.wheels.binary import Binary, read_linkage
from gpuwheel.wheels.view import View


@dataclass(frozen=True)
class TorchLibraries:
    """What one build of torch offers to extensions."""

    version: Version
    exports: Mapping[str, frozenset[str]]  # The keys are the libraries' file names.
    cuda_major: int | None


def read_torch(source: Path | zipfile.ZipFile, only: str = "") -> TorchLibraries | None:
    """Read torch from its wheel or from site-packages, or return None if it is not there.

    With `only`, just the libraries whose names start with that are read.
    """
    root = source if isinstance(source, Path) else zipfile.Path(source)
    if not (root / "torch/version.py").is_file():
        return None
    version, build = read_torch_version(root)
    exports = {}
    for file in (root / "torch/lib").iterdir():
        if is_torch_library(file.name) and file.name.startswith(only):
            with file.open("rb") as stream:
                exports[file.name] = _exports(stream, is_file=isinstance(file, Path))
    cuda_major = None
    if build.kind == "cuda" and build.version:
        cuda_major = build.version.major
    return TorchLibraries(version, exports, cuda_major)


def read_torch_version(root: Path | zipfile.Path) -> tuple[Version, Accelerator]:
    """Return torch's version and what it was built for, without importing it."""
    text = (root / "torch/version.py").read_text(encoding="utf-8")
    found = dict(re.findall(r"(?m)^(__version__|cuda|hip|rocm)\b.*= ['\"]([^'\"]+)", text))
    build = CPU
    # HIP's version is not ROCm's: ROCm 10.0 has HIP 7.15. Older torches record only HIP's.
    rocm = found.get("rocm") or found.get("hip")
    toolkit = re.match(r"\d+\.\d+", rocm or found.get("cuda", ""))
    if toolkit:
        build = Accelerator("rocm" if rocm else "cuda", Release.parse(toolkit[0]))
    return Version(found["__version__"]), build


def _exports(stream: IO[bytes], *, is_file: bool) -> frozenset[str]:
    """Return a library's exports. A zip member is copied to disk first, since reading it seeks."""
    if not is_file:
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
            return _exports(copy, is_file=True)
    linkage = read_linkage(View(stream))
    return linkage.exports if linkage else frozenset()


@cache
def _ranges() -> dict[str, Range]:
    """Return the torch versions that have each of the recorded symbols."""
    ranges = {}
    for text, symbols in read_data("torch_symbols").items():
        for symbol in symbols:
            ranges[symbol] = Range.parse(text)
    return ranges


def ruling_out(binary: Binary, torch: Release) -> str | None:
    """Return a symbol that `binary` imports and that this torch is known to lack.

    This downloads nothing, so it knows only the symbols of c10::cuda, which are recorded as data.
    """
    for symbol in binary.torch_cxx_imports:
        if symbol in _ranges() and torch not in _ranges()[symbol]:
            return symbol
    return None
