"""Finds mismatches between a package's GPU code and the machine's GPUs and driver."""

from collections.abc import Iterator

from gpuwheel.checks import gpu_support
from gpuwheel.checks.gpu_support import DriverForPtx
from gpuwheel.checks.rule import some
from gpuwheel.core import compat
from gpuwheel.core.arch import Arch
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release
from gpuwheel.doctor import remedies
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.held_torch import held_torch
from gpuwheel.doctor.other_torch import torch_for_this_machine, vendor_first

_OLDEST_KNOWN_GPU = 50  # An unknown GPU below this is too old for every toolkit, and not too new.


def no_code(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find the GPUs for which the package has no code, or code for only some of its kernels."""
    if not examined.checked.expectations.gpus:
        return
    files = examined.files.values()
    has_gpu_code = any(binary.kernels or binary.has_code_elsewhere for binary in files)
    if examined.binaries and not has_gpu_code:
        yield from _built_without_gpu_code(examined)
        return
    yield from _unsupported_gpus(examined)
    # torch has kernels for single chips, which it calls only on those chips.
    if not examined.is_torch:
        yield from _unsupported_kernels(examined)


def _built_without_gpu_code(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Warn about a torch extension that seems to have fallen back to a CPU-only build."""
    torch = examined.environment.torch
    if not torch or torch.build.kind == "cpu" or examined.is_torch:
        return
    if not examined.package.is_unrepaired:  # A wheel for PyPI without GPU code is meant that way.
        return
    entries = examined.checked.entries
    if entries and (entries[0].cuda_major or not entries[0].uses_torch):
        return
    cause = (
        f"{examined.package} holds no GPU code. "
        "If it should, it was built where it found no GPU or toolkit"
    )
    yield Diagnosis("no-gpu-code", cause, [remedies.rebuilding(examined)], "warning")


def _unsupported_gpus(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    checked = examined.checked
    for gpu in gpu_support.unsupported_gpus(checked):
        title = checked.expectations.title_of(gpu)
        built = gpu_support.list_targets(gpu_support.built_targets(checked))
        cause = f"nothing in {examined.package} runs on {title}; it has {built}"
        yield Diagnosis("no-kernel-image", cause, _builds_for(examined, gpu))


def _builds_for(examined: ExaminedPackage, gpu: Arch) -> list[Remedy]:
    """Advise another build, if a toolkit that it could use is able to compile for this GPU."""
    majors = set()
    for toolkit in compat.cuda_series():
        facts = compat.cuda_facts(toolkit)
        if facts and gpu in facts.archs:
            majors.add(toolkit.major)
    if not majors and not gpu.gfx and gpu.number < _OLDEST_KNOWN_GPU:
        return []
    torchs_major = examined.torch.cuda_major if examined.torch else None
    uses_torch = any(binary.uses_torch for binary in examined.binaries)
    if uses_torch and majors and torchs_major and torchs_major not in majors:
        return _another_torch(examined)
    return _another_build(examined)


def _unsupported_kernels(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    partial = gpu_support.partial_coverage(examined.checked)
    if not partial:
        return
    lines = [f"some kernels of {examined.package} do not run on your GPU, perhaps on purpose"]
    for binary, by_gpu in partial.items():
        counts = []
        for gpu, covered in by_gpu.items():
            title = examined.checked.expectations.title_of(gpu)
            counts.append(f"{title} in {covered.none} of {covered.total}")
        lines.append(f"{binary.path} has no code for {some(counts, 6)} source files")
    # Such kernels are usually written for one architecture, so a new build would not help.
    yield Diagnosis("some-kernels", "\n".join(lines), [], "warning")


def old_driver(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find the first of the package's binaries for which the driver is too old.

    `check` must allow for libraries that are never loaded. Here each binary is known to be used.
    """
    expectations = examined.checked.expectations
    driver = expectations.driver
    if driver is None:
        return
    for binary in examined.binaries:
        if not (binary.is_module or binary.uses_torch or binary.kernels):
            continue
        need = gpu_support.newer_driver_needed(binary, driver, expectations.gpus)
        if need is None:
            continue
        if isinstance(need, DriverForPtx):
            why = (
                f"on {expectations.title_of(need.gpu)} the driver must compile PTX of "
                f"CUDA {need.toolkit}, which takes driver {need.branch}, not {driver}"
            )
        else:
            why = f"it needs driver {need.branch}, not {driver}, because {need.reason}"
        cause = f"your driver is too old for {examined.package}: {why}\nThat is in {binary.path}"
        ways = [*_another_build(examined), Remedy("Update NVIDIA's driver")]
        yield Diagnosis("old-driver", cause, ways)
        return


def _another_build(examined: ExaminedPackage) -> list[Remedy]:
    """Advise a rebuild of the package, or another torch if the fault lies there."""
    if examined.is_torch or _torch_needs_newer_driver(examined):
        return _another_torch(examined)
    return [remedies.rebuilding(examined), *_torch_of_another_build(examined)]


def _another_torch(examined: ExaminedPackage) -> list[Remedy]:
    environment = examined.environment
    (remedy,) = _torch_of_another_build(examined) or [torch_for_this_machine(environment)]
    return vendor_first(environment, remedy)


def _torch_of_another_build(examined: ExaminedPackage) -> list[Remedy]:
    """Advise the torch with which a combined wheel takes a build that suits the machine."""
    if examined.combination is None:
        return []
    remedy = held_torch(examined.inventory, examined.combination)
    return [remedy] if remedy else []


def _torch_needs_newer_driver(examined: ExaminedPackage) -> bool:
    """Whether a rebuild would fail too, since it would use the same CUDA as torch."""
    torch = examined.torch
    driver = examined.environment.driver_branch
    if not (torch and torch.cuda_major and driver):
        return False
    uses_torch = any(binary.uses_torch for binary in examined.binaries)
    return uses_torch and driver_for(Release((torch.cuda_major,))) > driver
