"""Libraries that a wheel bundles or needs"""

from collections.abc import Iterator

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.search import gaps
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.libraries import cuda_library_of, is_rocm_runtime, is_torch_library, library_stem


@rule(
    "error",
    fix="Keep it out of the wheel (auditwheel takes `--exclude`). The user's own copy must be the only one.",
)
def bundled_runtime(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel holds a library of torch, of NVIDIA's driver or of the ROCm runtime."""
    if checked.wheel.name.distribution == "torch" or checked.wheel.name.distribution.startswith(
        "rocm_sdk"
    ):
        return
    for binary in checked.binaries:
        name = binary.path.name
        is_driver = (
            (library := cuda_library_of(name))
            and not library.pypi
            and "stubs" not in binary.path.parts
        )
        if is_driver or is_torch_library(name) or is_rocm_runtime(name):
            yield f"the wheel bundles {binary.path}"


@rule(
    "warning",
    fix="Leave libcudart out of the wheel, and take the one that torch or `nvidia-cuda-runtime` brings.",
)
def second_runtime(checked: WheelUnderCheck) -> Iterator[str]:
    """A renamed copy of the CUDA runtime is loaded beside the usual one."""
    copies = [
        binary.path for binary in checked.binaries if library_stem(binary.path.name) == "libcudart"
    ]
    renamed = [path for path in copies if not path.name.startswith(("libcudart.so", "cudart64_"))]
    usual = [
        b.path
        for b in checked.binaries
        if b.uses_torch or any(n.startswith("libcudart.so") for n in b.needed)
    ]
    if renamed and usual:
        yield f"{renamed[0]} is a second CUDA runtime, beside the one that {some(usual)} will load"


@rule(
    "error",
    fix="Require the package that has it, with an RPATH to its folder, or bundle it with auditwheel.",
)
def missing_library(checked: WheelUnderCheck) -> Iterator[str]:
    """A module needs a library that no requirement provides, or another CUDA than its torch brings. Linux only."""
    yield from grouped(
        (gap.text, gap.binary.path)
        for gap in gaps(checked)
        if gap.is_certain and gap.kind == "missing"
    )


@rule(
    "error",
    fix="Add that folder to the RPATH, relative to $ORIGIN. CUDA 12 and 13 use different folders.",
)
def unreachable_library(checked: WheelUnderCheck) -> Iterator[str]:
    """A library is installed with the wheel, but the module that needs it cannot find it. Linux only."""
    yield from grouped(
        (g.text, g.binary.path) for g in gaps(checked) if g.is_certain and g.kind == "unreachable"
    )


@rule(
    "warning",
    fix="If the package does not load it first, or can do without this file, mend it as for an error.",
)
def unproven_library(checked: WheelUnderCheck) -> Iterator[str]:
    """As the two rules above, but the file may be an optional plug-in, or Python code may load the library first."""
    by_file: dict[object, list[str]] = {}
    for gap in gaps(checked):
        if not gap.is_certain:
            by_file.setdefault(gap.binary.path, []).append(gap.library)
    yield from grouped((f"may not find {some(names)}", path) for path, names in by_file.items())
