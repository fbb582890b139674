"""GPU code and drivers"""

from collections.abc import Iterator

from gpuwheel.checks.rule import Fault, grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.gpus import ZSTD_DRIVER, driver_for, gpu_title, known_gpus
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.core.versions import Release
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.coverage import coverage, driver_floor
from gpuwheel.wheels.gpu_code import targets_of


def _with_code(checked: WheelUnderCheck) -> list[Binary]:
    """Without NVIDIA's own libraries: that a bundled one serves a GPU says nothing of the project's kernels."""
    having = [binary for binary in checked.binaries if binary.kernels]
    return [binary for binary in having if not cuda_library_of(binary.path.name)] or having


def _built(checked: WheelUnderCheck) -> Targets:
    return targets_of(
        i
        for binary in _with_code(checked)
        for container in binary.kernels
        for i in container.images
    )


def _is_served(checked: WheelUnderCheck, gpu: Arch) -> bool:
    return any(
        (found := coverage(binary, gpu)) and found.verdict != "none"
        for binary in _with_code(checked)
    )


def _names(targets: Targets) -> str:
    return ", ".join(
        [*(arch.long_name for arch in targets.archs), *(f"PTX {arch}" for arch in targets.ptx)]
    )


@rule(
    "error",
    fix="The project built without its GPU code. Look in its build script for the switch that turns it on, "
    "and set it in `environment` or `config-settings`.",
)
def no_gpu_code(checked: WheelUnderCheck) -> Iterator[str]:
    """A wheel for a GPU holds no GPU code."""
    if any(binary.kernels or binary.has_code_elsewhere for binary in checked.binaries):
        return
    label, needed = (
        checked.label.accelerator,
        [name for binary in checked.binaries for name in binary.needed],
    )
    calls_a_gpu = any(
        cuda_library_of(name) or is_rocm_library(name) or "cuda" in name for name in needed
    )
    if checked.expectations.targets or checked.expectations.gpus:
        yield "the wheel holds no GPU code"
    elif label and label.kind != "cpu" and checked.entries and not calls_a_gpu:
        yield f"the label says {label}, but the wheel holds no GPU code and needs no GPU library"


def _unbuilt(checked: WheelUnderCheck) -> Targets:
    """What the cell asked for in vain. A suffix that the project chose does not count against it."""
    expectations, built = checked.expectations, _built(checked)
    wanted = expectations.targets if expectations.targets_were_asked_for else Targets()
    bare = {Arch(arch.gfx.partition(":")[0], arch.number) for arch in built.archs}
    return Targets.of(set(wanted.archs) - set(built.archs) - bare, set(wanted.ptx) - set(built.ptx))


@rule(
    "error",
    fix="Add the architecture to `archs`. If the project fixes its own targets, change them through its own "
    "switch, or set `force-archs = true`.",
)
def missing_target(checked: WheelUnderCheck) -> Iterator[str]:
    """No file in the wheel has an architecture that was asked for, or code that runs on the GPU of `--gpu`."""
    if _with_code(checked):
        has = f"it has {_names(_built(checked)) or 'no machine code or PTX'}"
        if missing := _unbuilt(checked):
            yield f"the wheel lacks {_names(missing)}; {has}"
        for gpu in checked.expectations.gpus:
            if not _is_served(checked, gpu):
                yield f"nothing in the wheel runs on {checked.expectations.title_of(gpu)}; {has}"


@rule(
    "warning",
    fix="This is right for a kernel that is meant for some GPUs only. If not, set `force-archs = true`.",
)
def partial_target(checked: WheelUnderCheck) -> Iterator[str]:
    """Some kernels cannot run on a GPU that the wheel is for. Without `--gpu`: one that its other kernels are for."""
    expectations, linked = (
        checked.expectations,
        [binary for binary in _with_code(checked) if binary.linkage],
    )
    gpus = [gpu for gpu in expectations.gpus if _is_served(checked, gpu)]
    gpus += [arch for arch in expectations.targets.archs if arch not in _unbuilt(checked).archs]
    if not (expectations.gpus or expectations.targets):
        linked = [binary for binary in linked if binary in checked.entries]
        gpus = [arch for binary in linked for arch in binary.targets.archs]
    for binary in linked:
        counts = {
            gpu: coverage(binary, gpu)
            for gpu in sorted({Arch(gpu.gfx, gpu.number) for gpu in gpus})[:64]
        }
        if gaps := [
            f"{expectations.title_of(gpu)} in {c.none} of {c.total}"
            for gpu, c in counts.items()
            if c and c.none
        ]:
            yield f"{binary.path} has no code for {some(gaps, 6)} source files"


@rule("warning", fix="Add `+PTX` to the newest architecture that has no `a` or `f` suffix.")
def no_ptx(checked: WheelUnderCheck) -> Iterator[str | Fault]:
    """The wheel has neither machine code nor PTX that runs on the newest GPUs."""
    built = _built(checked)
    if checked.expectations.targets or checked.expectations.gpus:
        return
    if any(not arch.suffix for arch in built.ptx):
        return
    number = max((arch.number for arch in built.every), default=0)
    later = [gpu for gpu in known_gpus() if gpu.number // 10 > number // 10]
    if not (number and later):
        return
    lack = f"only PTX {some(built.ptx)}" if built.ptx else "no PTX"
    message = f"the wheel has {lack}, so nothing runs on {gpu_title(later[0])} or later GPUs"
    newest = min(arch for arch in built.every if arch.number == number)
    if not newest.suffix:
        yield message
        return
    yield Fault(
        message,
        f"Code for {newest.long_name} cannot run there, even as PTX. If the kernels also compile "
        f"without the suffix, add `compute_{number}` to the architectures. If not, waive this rule.",
    )


@rule(
    "warning",
    fix="If the kernels allow it, build for the family: `10.0f` or `12.0f`, from CUDA 12.9 on.",
)
def single_chip_target(checked: WheelUnderCheck) -> Iterator[str]:
    """Code with the `a` suffix leaves out other chips of the same family."""
    for arch in _built(checked).archs:
        family = [
            gpu
            for gpu in known_gpus()
            if gpu.number // 10 == arch.number // 10 and gpu.number > arch.number
        ]
        if arch.suffix == "a" and (left := [gpu for gpu in family if not _is_served(checked, gpu)]):
            yield f"{arch.long_name} does not run on {some(map(gpu_title, left))}"


@rule(
    "error",
    fix="Build with an older CUDA, or with machine code for this GPU and without `--compress-mode=size`.",
)
def driver_too_old(checked: WheelUnderCheck) -> Iterator[str]:
    """The driver of `--driver` cannot load the wheel's runtime, its compression, or the PTX that a GPU depends on."""
    if (driver := checked.expectations.driver) is None:
        return
    judged = checked.entries or _with_code(checked)
    faults = {
        binary.path: fault
        for binary in judged
        if (fault := _beyond_driver(checked, binary, driver))
    }
    if checked.entries or len(faults) == len(
        judged
    ):  # libraries that Python code chooses between are alternatives
        yield from grouped((fault, path) for path, fault in faults.items())


def _beyond_driver(checked: WheelUnderCheck, binary: Binary, driver: int) -> str | None:
    if (floor := driver_floor(binary)) and floor[0] > driver:
        return f"needs driver {floor[0]}, not {driver}, because {floor[1]}"
    only_ptx = [
        arch
        for arch in binary.targets.ptx
        if not any(a.runs_on(arch) for a in binary.targets.archs)
    ]
    for gpu in checked.expectations.gpus or only_ptx:
        if (
            (found := coverage(binary, gpu))
            and found.jit_toolkit
            and driver_for(found.jit_toolkit) > driver
        ):
            return (
                f"on {checked.expectations.title_of(gpu)} the driver must compile PTX of CUDA {found.jit_toolkit}, "
                f"which takes driver {driver_for(found.jit_toolkit)}, not {driver}"
            )
    return None


@rule(
    "warning",
    fix="Say so in the release notes, or build with the label's toolkit and lz4 compression.",
)
def raised_driver_floor(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel needs a newer driver than users of its CUDA version expect."""
    label, faults = checked.label.accelerator, []
    labelled = label.version if label and label.kind == "cuda" and label.version else None
    for binary in _with_code(checked) if checked.expectations.driver is None else ():
        usual = driver_for(Release((binary.cuda_major,))) if binary.cuda_major else ZSTD_DRIVER
        if (floor := driver_floor(binary)) and floor[0] > usual:
            faults.append(
                (f"needs driver {floor[0]}, not {usual}, because {floor[1]}", binary.path)
            )
        newest = max(
            (image.toolkit for image in binary.images if image.kind == "ptx" and image.toolkit),
            default=None,
        )
        if (
            newest
            and labelled
            and len(labelled.parts) > 1
            and newest > labelled
            and newest.major == labelled.major
        ):
            faults.append(
                (
                    f"its PTX is of CUDA {newest}, which the driver of CUDA {labelled} cannot compile",
                    binary.path,
                )
            )
    yield from grouped(faults)
