"""What a torch offers to extensions, and which torch versions a binary's symbols allow."""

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
    version: Version
    exports: Mapping[str, frozenset[str]]  # by the library's file name
    cuda_major: int | None


def read_torch(source: Path | zipfile.ZipFile, only: str = "") -> TorchLibraries | None:
    """From torch's wheel, or from the folder that it is installed in. None if there is no torch."""
    root = source if isinstance(source, Path) else zipfile.Path(source)
    if not (root / "torch/version.py").is_file():
        return None
    version, build = read_torch_version(root)
    exports = {}
    for file in (root / "torch/lib").iterdir():
        if is_torch_library(file.name) and file.name.startswith(only):
            with file.open("rb") as stream:
                exports[file.name] = _exports(stream, is_file=isinstance(file, Path))
    return TorchLibraries(
        version, exports, build.version.major if build.kind == "cuda" and build.version else None
    )


def read_torch_version(root: Path | zipfile.Path) -> tuple[Version, Accelerator]:
    text = (root / "torch/version.py").read_text(encoding="utf-8")
    found = dict(re.findall(r"(?m)^(__version__|cuda|hip|rocm)\b.*= ['\"]([^'\"]+)", text))
    build = CPU
    # HIP's version is not ROCm's: ROCm 10.0 has HIP 7.15. Older torches record only HIP's.
    rocm = found.get("rocm") or found.get("hip")
    if toolkit := re.match(r"\d+\.\d+", rocm or found.get("cuda", "")):
        build = Accelerator("rocm" if rocm else "cuda", Release.parse(toolkit[0]))
    return Version(found["__version__"]), build


def _exports(stream: IO[bytes], *, is_file: bool) -> frozenset[str]:
    if is_file:
        return linkage.exports if (linkage := read_linkage(View(stream))) else frozenset()
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, 1 << 20)
        return _exports(copy, is_file=True)


@cache
def _ranges() -> dict[str, Range]:
    return {
        symbol: Range.parse(text)
        for text, symbols in read_data("torch_symbols").items()
        for symbol in symbols
    }


def ruling_out(binary: Binary, torch: Release) -> str | None:
    """A symbol that `binary` imports and this torch lacks. Only those of c10::cuda are known without a download."""
    return next(
        (s for s in binary.torch_cxx_imports if s in _ranges() and torch not in _ranges()[s]), None
    )
