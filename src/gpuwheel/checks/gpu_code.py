"""GPU code and drivers"""

import posixpath
from collections.abc import Iterator

from gpuwheel.checks import gpu_support
from gpuwheel.checks.gpu_support import DriverForLoading, DriverForPtx, list_targets
from gpuwheel.checks.rule import Fault, grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.gpus import ZSTD_DRIVER, driver_for, gpu_title, known_gpus
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.core.versions import Release
from gpuwheel.wheels.binary import Binary, needed_file_names
from gpuwheel.wheels.coverage import driver_floor


@rule(
    "error",
    fix="The project built without its GPU code. Look in its build script for the switch that "
    "turns it on, and set it in `environment` or `config-settings`.",
)
def no_gpu_code(checked: WheelUnderCheck) -> Iterator[str | Fault]:
    """The wheel is meant for a GPU, but contains no GPU code. A wheel that only calls the driver or
    a GPU library passes, unless its build has left the project's kernel sources out.
    """
    if checked.has_gpu_code:
        return
    left_out = _kernel_sources_left_out(checked)
    failed = [source for source in checked.expectations.failed_sources if source in left_out]
    if failed:
        message = f"the wheel holds no GPU code, because compiling {some(failed)} failed"
        yield Fault(message, "The project's build went on without it. The log has the error.")
        return
    if left_out:
        yield f"the wheel holds no GPU code, although the project has kernels in {left_out[0]}"
        return
    if _calls_its_toolkit(checked):
        return
    labelled = checked.label.accelerator
    is_labelled_for_gpu = labelled is not None and labelled.kind != "cpu"
    if checked.expectations.targets or checked.expectations.gpus:
        yield "the wheel holds no GPU code"
    elif is_labelled_for_gpu and checked.entries and not _needs_a_gpu_library(checked):
        yield f"the label says {labelled}, but the wheel holds no GPU code and needs no GPU library"


def _calls_its_toolkit(checked: WheelUnderCheck) -> bool:
    """Whether a binary of the project's own calls the toolkit that the wheel is meant for."""
    called: set[str] = set()
    for binary in checked.binaries:
        if not binary.path.parts[0].endswith(".libs"):  # A repair puts bundled libraries there.
            called |= binary.toolkits_called
    cell = checked.expectations.cell
    accelerator = cell.accelerator if cell else checked.label.accelerator
    if accelerator and accelerator.kind != "cpu":
        return accelerator.kind in called
    return bool(called)


def _kernel_sources_left_out(checked: WheelUnderCheck) -> list[str]:
    """Return the project's kernel sources, but for those that the wheel compiles when it runs."""
    sources = checked.expectations.kernel_sources
    needed = needed_file_names(checked.binaries)
    if not any("nvrtc" in name or "hiprtc" in name for name in needed):
        return list(sources)
    shipped = {posixpath.basename(member.info.filename) for member in checked.wheel.members}
    return [source for source in sources if posixpath.basename(source) not in shipped]


def _needs_a_gpu_library(checked: WheelUnderCheck) -> bool:
    for binary in checked.binaries:
        for name in binary.needed:
            if cuda_library_of(name) or is_rocm_library(name) or "cuda" in name:
                return True
    return False


@rule(
    "warning",
    fix="The cell's log has the compiler's error. If the file is optional, waive this rule.",
)
def ignored_failure(checked: WheelUnderCheck) -> Iterator[str]:
    """A file with kernels did not compile, and the project's build script went on without it. Only
    `build` can see this.
    """
    failed = checked.expectations.failed_sources
    if failed:
        yield f"compiling {some(failed)} failed, and the project's build went on without it"


@rule(
    "error",
    fix="Add the architecture to `archs`. If the project hard-codes its architectures, change them "
    "with its own option, or set `force-archs = true`.",
)
def missing_target(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel lacks an architecture that the build asked for, or has no code that runs on the GPU
    given with `--gpu`.
    """
    if not gpu_support.binaries_with_code(checked):
        return
    built = list_targets(gpu_support.built_targets(checked))
    unbuilt = gpu_support.unbuilt_targets(checked)
    if unbuilt:
        yield f"the wheel lacks {list_targets(unbuilt)}; it has {built}"
    for gpu in gpu_support.unsupported_gpus(checked):
        yield f"nothing in the wheel runs on {checked.expectations.title_of(gpu)}; it has {built}"


@rule(
    "warning",
    fix="This is right for a kernel that is meant for some GPUs only. "
    "If not, set `force-archs = true`.",
)
def partial_target(checked: WheelUnderCheck) -> Iterator[str]:
    """Some kernels cannot run on a GPU that the wheel is meant for. Without `--gpu`, that is any
    GPU that its other kernels were built for.
    """
    for binary, by_gpu in gpu_support.partial_coverage(checked).items():
        counts = []
        for gpu, covered in by_gpu.items():
            title = checked.expectations.title_of(gpu)
            counts.append(f"{title} in {covered.none} of {covered.total}")
        yield f"{binary.path} has no code for {some(counts, 6)} source files"


@rule("warning", fix="Add `+PTX` to the newest architecture that has no `a` or `f` suffix.")
def no_ptx(checked: WheelUnderCheck) -> Iterator[str | Fault]:
    """The wheel has neither machine code nor PTX that runs on the newest GPUs."""
    expectations = checked.expectations
    if expectations.gpus or (expectations.targets and expectations.is_planned):
        return
    built = gpu_support.built_targets(checked)
    if any(not arch.suffix for arch in built.ptx):
        return
    number = max((arch.number for arch in built.every), default=0)
    later_gpus = [gpu for gpu in known_gpus() if gpu.number // 10 > number // 10]
    if not number or not later_gpus:
        return
    ptx = f"only PTX {some(built.ptx)}" if built.ptx else "no PTX"
    message = f"the wheel has {ptx}, so nothing runs on {gpu_title(later_gpus[0])} or later GPUs"
    newest = min(arch for arch in built.every if arch.number == number)
    if not newest.suffix:
        yield message
        return
    yield Fault(
        message,
        f"Code for {newest.long_name} cannot run there, even as PTX. If the kernels also compile "
        f"without the suffix, add `compute_{number}` to the architectures. "
        "If not, waive this rule.",
    )


@rule(
    "warning",
    fix="If the kernels allow it, build for the whole family with `10.0f` or `12.0f`. "
    "That needs CUDA 12.9 or newer.",
)
def single_chip_target(checked: WheelUnderCheck) -> Iterator[str]:
    """An architecture with the `a` suffix does not run on the other chips of its family."""
    for arch in gpu_support.built_targets(checked).archs:
        if arch.suffix != "a":
            continue
        left_out = []
        for gpu in known_gpus():
            is_later_in_family = gpu.number // 10 == arch.number // 10 and gpu.number > arch.number
            if is_later_in_family and not gpu_support.supports(checked, gpu):
                left_out.append(gpu_title(gpu))
        if left_out:
            yield f"{arch.long_name} does not run on {some(left_out)}"


@rule(
    "error",
    fix="Build with an older CUDA, or with machine code for this GPU and without "
    "`--compress-mode=size`.",
)
def driver_too_old(checked: WheelUnderCheck) -> Iterator[str]:
    """The driver given with `--driver` is too old for the wheel's CUDA runtime, for the way its GPU
    code is compressed, or for the PTX that a GPU depends on.
    """
    expectations = checked.expectations
    driver = expectations.driver
    if driver is None:
        return
    binaries = checked.entries or gpu_support.binaries_with_code(checked)
    faults = {}
    for binary in binaries:
        need = gpu_support.newer_driver_needed(binary, driver, expectations.gpus)
        if isinstance(need, DriverForLoading):
            faults[binary.path] = f"needs driver {need.branch}, not {driver}, because {need.reason}"
        elif isinstance(need, DriverForPtx):
            faults[binary.path] = (
                f"on {expectations.title_of(need.gpu)} the driver must compile PTX of "
                f"CUDA {need.toolkit}, which takes driver {need.branch}, not {driver}"
            )
    # Without entries, Python code chooses between the libraries, and one that loads is enough.
    if checked.entries or len(faults) == len(binaries):
        yield from grouped((fault, path) for path, fault in faults.items())


@rule(
    "warning",
    fix="Say so in the release notes, or build with the CUDA version in the label and with lz4 "
    "compression.",
)
def raised_driver_floor(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel needs a newer driver than its CUDA version usually does."""
    if checked.expectations.driver is not None:
        return
    labelled = checked.label.accelerator
    faults = []
    for binary in gpu_support.binaries_with_code(checked):
        fault = _unusual_floor(binary)
        if fault:
            faults.append((fault, binary.path))
        if labelled and labelled.kind == "cuda" and labelled.version:
            fault = _ptx_newer_than(labelled.version, binary)
            if fault:
                faults.append((fault, binary.path))
    yield from grouped(faults)


def _unusual_floor(binary: Binary) -> str | None:
    """Return a message if the binary needs a newer driver than its CUDA major version does."""
    floor = driver_floor(binary)
    if floor is None:
        return None
    branch, reason = floor
    usual = ZSTD_DRIVER
    if binary.cuda_major:
        usual = driver_for(Release((binary.cuda_major,)))
    if branch > usual:
        return f"needs driver {branch}, not {usual}, because {reason}"
    return None


def _ptx_newer_than(cuda: Release, binary: Binary) -> str | None:
    """Return a message if the binary's PTX comes from a later minor version than `cuda`."""
    toolkits = [image.toolkit for image in binary.images if image.kind == "ptx" and image.toolkit]
    names_a_minor = len(cuda.parts) > 1
    if not toolkits or not names_a_minor:
        return None
    newest = max(toolkits)
    if newest > cuda and newest.major == cuda.major:
        return f"its PTX is of CUDA {newest}, which the driver of CUDA {cuda} cannot compile"
    return None
