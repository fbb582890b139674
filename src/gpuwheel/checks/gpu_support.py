"""Works out which GPUs and drivers a wheel supports.

The answers are values. The rules in `gpu_code` and the doctor each put them into their own words.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.libraries import cuda_library_of
from gpuwheel.core.versions import Release
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.coverage import Coverage, coverage, driver_floor
from gpuwheel.wheels.gpu_code import Image, images_in, targets_of

_MOST_GPUS = 64  # A malformed file can name any number of architectures.


@dataclass(frozen=True)
class DriverForLoading:
    """The oldest driver that can load a binary, on any GPU."""

    branch: int
    reason: str


@dataclass(frozen=True)
class DriverForPtx:
    """The oldest driver that can compile a binary's PTX, for a GPU that has no machine code."""

    branch: int
    gpu: Arch
    toolkit: Release  # The CUDA version that wrote the PTX.


def binaries_with_code(checked: WheelUnderCheck) -> list[Binary]:
    """Return the binaries that have kernels.

    NVIDIA's own libraries count only if there are no others: that a bundled library supports a GPU
    says nothing about the project's kernels.
    """
    with_code = [binary for binary in checked.binaries if binary.kernels]
    own = [binary for binary in with_code if not cuda_library_of(binary.path.name)]
    return own or with_code


def built_targets(checked: WheelUnderCheck) -> Targets:
    """Return every architecture that some file of the wheel has code for."""
    images: list[Image] = []
    for binary in binaries_with_code(checked):
        images += images_in(binary.kernels)
    return targets_of(images)


def unbuilt_targets(checked: WheelUnderCheck) -> Targets:
    """Return the architectures that the cell asked for and the wheel lacks.

    A project may add a suffix of its own choice, so sm_90a counts as sm_90.
    """
    if not checked.expectations.targets_were_asked_for:
        return Targets()
    wanted = checked.expectations.targets
    built = built_targets(checked)
    without_suffix = {Arch(arch.gfx.partition(":")[0], arch.number) for arch in built.archs}
    archs = set(wanted.archs) - set(built.archs) - without_suffix
    return Targets.of(archs, set(wanted.ptx) - set(built.ptx))


def list_targets(targets: Targets) -> str:
    """Return the architectures as a list for a message."""
    names = [arch.long_name for arch in targets.archs]
    names += [f"PTX {arch}" for arch in targets.ptx]
    return ", ".join(names) or "no machine code or PTX"


def supports(checked: WheelUnderCheck, gpu: Arch) -> bool:
    """Whether at least one of the wheel's kernels runs on this GPU."""
    for binary in binaries_with_code(checked):
        covered = coverage(binary, gpu)
        if covered and covered.verdict != "none":
            return True
    return False


def unsupported_gpus(checked: WheelUnderCheck) -> list[Arch]:
    """Return the expected GPUs on which no kernel runs, if the wheel has kernels at all."""
    if not binaries_with_code(checked):
        return []
    return [gpu for gpu in checked.expectations.gpus if not supports(checked, gpu)]


def partial_coverage(checked: WheelUnderCheck) -> dict[Binary, dict[Arch, Coverage]]:
    """Return, for each library, the GPUs that the wheel supports and some of its kernels do not."""
    expectations = checked.expectations
    libraries = [binary for binary in binaries_with_code(checked) if binary.linkage]
    if expectations.gpus or expectations.targets:
        unbuilt = unbuilt_targets(checked).archs
        archs = [gpu for gpu in expectations.gpus if supports(checked, gpu)]
        archs += [arch for arch in expectations.targets.archs if arch not in unbuilt]
    else:
        libraries = [binary for binary in libraries if binary in checked.entries]
        archs = []
        for binary in libraries:
            archs += binary.targets.archs
    gpus = sorted({Arch(arch.gfx, arch.number) for arch in archs})[:_MOST_GPUS]

    partial: dict[Binary, dict[Arch, Coverage]] = {}
    for binary in libraries:
        for gpu in gpus:
            covered = coverage(binary, gpu)
            if covered and covered.none:
                partial.setdefault(binary, {})[gpu] = covered
    return partial


def newer_driver_needed(
    binary: Binary, driver: int, gpus: Sequence[Arch]
) -> DriverForLoading | DriverForPtx | None:
    """Return the driver that `binary` needs on these GPUs, if it is newer than `driver`.

    Without any GPUs, this looks at the architectures for which the binary has only PTX.
    """
    floor = driver_floor(binary)
    if floor:
        branch, reason = floor
        if branch > driver:
            return DriverForLoading(branch, reason)
    for gpu in gpus or _ptx_only_archs(binary):
        covered = coverage(binary, gpu)
        if covered and covered.jit_toolkit:
            branch = driver_for(covered.jit_toolkit)
            if branch > driver:
                return DriverForPtx(branch, gpu, covered.jit_toolkit)
    return None


def _ptx_only_archs(binary: Binary) -> list[Arch]:
    archs = []
    for ptx in binary.targets.ptx:
        if not any(arch.runs_on(ptx) for arch in binary.targets.archs):
            archs.append(ptx)
    return archs
