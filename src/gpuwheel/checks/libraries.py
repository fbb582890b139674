"""Libraries that a wheel bundles or needs"""

from collections.abc import Iterator
from pathlib import PurePosixPath

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.search import gaps
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.libraries import cuda_library_of, is_rocm_runtime, is_torch_library, library_stem


@rule(
    "error",
    fix="Keep it out of the wheel (auditwheel takes `--exclude`). "
    "The user's own copy must be the only one.",
)
def bundled_runtime(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel bundles a library that belongs to torch, NVIDIA's driver or the ROCm runtime."""
    project = checked.wheel.name.distribution
    if project == "torch" or project.startswith("rocm_sdk"):
        return
    for binary in checked.binaries:
        name = binary.path.name
        if _is_driver_library(binary.path) or is_torch_library(name) or is_rocm_runtime(name):
            yield f"the wheel bundles {binary.path}"


def _is_driver_library(path: PurePosixPath) -> bool:
    library = cuda_library_of(path.name)
    return library is not None and not library.pypi and "stubs" not in path.parts


@rule(
    "warning",
    fix="Leave libcudart out of the wheel, "
    "and use the one that torch or `nvidia-cuda-runtime` installs.",
)
def second_runtime(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel bundles a renamed copy of the CUDA runtime, so a process would load two."""
    renamed = []
    users = []
    for binary in checked.binaries:
        name = binary.path.name
        if library_stem(name) == "libcudart" and not name.startswith(("libcudart.so", "cudart64_")):
            renamed.append(binary.path)
        if binary.uses_torch or any(needed.startswith("libcudart.so") for needed in binary.needed):
            users.append(binary.path)
    if renamed and users:
        yield f"{renamed[0]} is a second CUDA runtime, beside the one that {some(users)} will load"


@rule(
    "error",
    fix="Require the package that has it, with an RPATH to its folder, "
    "or bundle it with auditwheel.",
)
def missing_library(checked: WheelUnderCheck) -> Iterator[str]:
    """A module needs a library that no requirement installs, or needs another CUDA major version
    than its torch installs. Linux only.
    """
    yield from _certain_gaps(checked, "missing")


@rule(
    "error",
    fix="Add that folder to the RPATH, relative to $ORIGIN. CUDA 12 and 13 use different folders.",
)
def unreachable_library(checked: WheelUnderCheck) -> Iterator[str]:
    """A library is installed with the wheel, but no RPATH leads the loader to it. Linux only."""
    yield from _certain_gaps(checked, "unreachable")


def _certain_gaps(checked: WheelUnderCheck, kind: str) -> Iterator[str]:
    faults = []
    for gap in gaps(checked):
        if gap.is_certain and gap.kind == kind:
            faults.append((gap.text, gap.binary.path))
    return grouped(faults)


@rule(
    "warning",
    fix="Unless the file is optional or the package loads the library first, require or bundle "
    "the library and add its folder to the RPATH.",
)
def unproven_library(checked: WheelUnderCheck) -> Iterator[str]:
    """A library seems to be missing or unreachable, but the file that needs it may be an optional
    plug-in, or Python code may load the library first.
    """
    by_file: dict[PurePosixPath, list[str]] = {}
    for gap in gaps(checked):
        if not gap.is_certain:
            by_file.setdefault(gap.binary.path, []).append(gap.library)
    yield from grouped((f"may not find {some(names)}", path) for path, names in by_file.items())
