"""Rules about the GPU code in a wheel."""

from collections.abc import Iterable, Iterator

from gpuwheel.checks.rule import Subject, rule
from gpuwheel.core.arch import Arch, Targets
from gpuwheel.wheels.fatbin import Container


@rule(
    "no-gpu-code",
    "error",
    fix="The project built without CUDA. Look in its build script for the switch that turns CUDA on, "
    "and set it in `environment` or `config-settings`.",
)
def no_gpu_code(subject: Subject) -> Iterator[str]:
    """A wheel for a GPU holds no GPU code."""
    if subject.promises.targets and not _containers(subject):
        yield "the wheel holds no GPU code"


@rule(
    "missing-target",
    "error",
    fix="The project fixes its own targets. Ask only for those, change them through the project's own "
    "switch, or set `force-archs = true`.",
)
def missing_target(subject: Subject) -> Iterator[str]:
    """No file in the wheel has an architecture that was asked for."""
    promises, containers = subject.promises, _containers(subject)
    built = _union(containers)
    if containers and promises.targets_were_asked_for and (missing := _missing(promises.targets, built)):
        yield f"the wheel lacks {_names(missing)}; it has {_names(built) or 'no machine code or PTX'}"


@rule(
    "partial-target",
    "warning",
    fix="This is right for a kernel that is meant for some GPUs only. If not, set `force-archs = true`.",
)
def partial_target(subject: Subject) -> Iterator[str]:
    """Some of the wheel's kernels cannot run on a GPU that it was built for."""
    promises = subject.promises
    errors = _missing(promises.targets, _union(_containers(subject))) if promises.targets_were_asked_for else Targets()
    gpus = [gpu for gpu in promises.targets.archs if gpu not in errors.archs]
    for binary in subject.binaries:
        for gpu in gpus:
            if lacking := sum(not _serves(container.targets, gpu) for container in binary.containers):
                total = len(binary.containers)
                yield f"{lacking} of {total} CUDA files in {binary.path} have no code for {gpu.long_name}"


def _containers(subject: Subject) -> list[Container]:
    return [container for binary in subject.binaries for container in binary.containers]


def _union(containers: Iterable[Container]) -> Targets:
    each = [container.targets for container in containers]
    return Targets.of((a for t in each for a in t.archs), (a for t in each for a in t.ptx))


def _missing(wanted: Targets, built: Targets) -> Targets:
    """A suffix that the project chose does not count against it: sm_90a is code for sm_90."""
    numbers = {Arch(number=arch.number) for arch in built.archs}
    return Targets.of(set(wanted.archs) - set(built.archs) - numbers, set(wanted.ptx) - set(built.ptx))


def _serves(targets: Targets, gpu: Arch) -> bool:
    return any(arch.runs_on(gpu) for arch in targets.archs) or any(arch.jits_on(gpu) for arch in targets.ptx)


def _names(targets: Targets) -> str:
    return ", ".join([*(arch.long_name for arch in targets.archs), *(f"PTX {arch}" for arch in targets.ptx)])
