"""Finds out from a project's sources whether it keeps to torch's stable ABI."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.tree import is_leftover
from gpuwheel.core.versions import Release
from gpuwheel.sources.project import text_of

_FIRST_STABLE_TORCH = Release((2, 9))
_MACROS = ("TORCH_TARGET_VERSION", "TORCH_STABLE_ONLY")
_TARGET = re.compile(r"(?m)^[^#\n]*TORCH_TARGET_VERSION=0[xX]([0-9a-fA-F]{15,16})")
_TORCH_HEADER = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*[<"]((?:torch|ATen|c10|THC)/[^>"\n]+)')
_STABLE_FOLDERS = (
    "torch/csrc/stable/",
    "torch/headeronly/",
    "torch/csrc/inductor/aoti_torch/c/",
    "torch/csrc/inductor/aoti_torch/generated/c_shim_",
)
# The suffix may be followed by that of a template, as in kernel.cu.in.
_SOURCE = re.compile(r".*\.(cuh?|hip|[ch](pp|xx|\+\+)?|cc|hh|in[cl]|[it]pp)(\.\w+)?")
_FOR_ROCM = re.compile(r"(?i)(^|[/_.-])(hip|rocm)($|[/_.-])")
_NOT_BUILT = re.compile(r"(?i)\..*|(test|example|doc|benchmark|sample)s?")
_WITHOUT_TORCH = re.compile(
    r"(?i)cutlass|cccl|cub|thrust|composable_kernel\w*|pybind11|nanobind|googletest|fmt"
)


@dataclass(frozen=True)
class StableAbi:
    oldest: Release  # the oldest torch that the project can be built with
    holds_for_rocm: bool


def find_stable_abi(folder: Path) -> StableAbi | None:
    """Return None if any source may use torch's C++ ABI, or if nothing shows the stable one."""
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        return None
    try:
        return _read_stable_abi(folder)
    except OSError:  # what cannot be read may hold anything
        return None


def includes_torch(folder: Path) -> bool:
    """Whether any source that may be built includes one of torch's headers."""
    return any(_TORCH_HEADER.search(text_of(file)) for file in _sources(folder))


def _read_stable_abi(folder: Path) -> StableAbi | None:
    # The answer must not depend on whether submodules are checked out, as they may not be in CI.
    submodules = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", text_of(folder / ".gitmodules"))
    if not all(any(map(_is_passed_over, Path(path).parts)) for path in submodules):
        return None
    is_used, holds_for_rocm = False, True
    for file in _sources(folder):
        headers = _TORCH_HEADER.findall(text_of(file))
        if all(header.startswith(_STABLE_FOLDERS) for header in headers):
            is_used = is_used or bool(headers)
        elif _FOR_ROCM.search(file.relative_to(folder).as_posix()):
            holds_for_rocm = False
        else:
            return None
    if not (is_used or _always_asks_for_it(text_of(folder / "setup.py"))):
        return None
    return StableAbi(max([_FIRST_STABLE_TORCH, *_targets(folder)]), holds_for_rocm)


def _is_passed_over(name: str) -> bool:
    return bool(_NOT_BUILT.fullmatch(name) or _WITHOUT_TORCH.fullmatch(name))


def _sources(folder: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(folder):
        children[:] = [name for name in children if _may_be_built(Path(parent, name))]
        yield from (Path(parent, name) for name in names if _SOURCE.fullmatch(name))


def _may_be_built(folder: Path) -> bool:
    return not _is_passed_over(folder.name) and not is_leftover(folder)


def _always_asks_for_it(setup_py: str) -> bool:
    if not any(macro in setup_py for macro in _MACROS):
        return False
    from gpuwheel.sources.setup_py import SetupScript  # slow to import

    script = SetupScript(setup_py)
    return any(script.always_has_text(f"-D{macro}") for macro in _MACROS)


def _targets(folder: Path) -> Iterator[Release]:
    """Yield each target that a build script names. Its first two bytes are the version."""
    for name in ("setup.py", "CMakeLists.txt", "meson.build"):
        for digits in _TARGET.findall(text_of(folder / name)):
            yield Release(tuple(int(digits, 16).to_bytes(8)[:2]))
