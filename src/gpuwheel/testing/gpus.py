"""Chooses the GPUs on which a suite runs."""

import re
from collections.abc import Sequence

from gpuwheel.core.environment import Gpu
from gpuwheel.core.gpus import gpu_title
from gpuwheel.settings.suites import Suite
from gpuwheel.testing.environment import SuiteEnvironment
from gpuwheel.testing.errors import NotRun
from gpuwheel.wheels.coverage import coverage
from gpuwheel.wheels.wheel import Wheel


def usable_gpus(suite: Suite, environment: SuiteEnvironment) -> list[Gpu]:
    """Return the runner's GPUs that are of the suite's type and that the wheel has code for."""
    if not suite.gpu:
        return []
    wants_amd = environment.cell.accelerator.kind == "rocm"
    gpus = [gpu for gpu in environment.gpus if _is_amd(gpu) == wants_amd]
    if not gpus:
        raise NotRun("there is no usable GPU")
    if suite.gpu_type:
        of_type = [gpu for gpu in gpus if _is_of_type(gpu, suite.gpu_type)]
        if of_type:
            gpus = of_type
        elif not environment.runner.chooses_gpu_type:
            raise NotRun(f"there is no {suite.gpu_type}, only {gpus[0].name}")
    usable = [gpu for gpu in gpus if _has_code_for(environment.tested_wheel, gpu)]
    if not usable:
        raise NotRun(f"the wheel has no code for {gpus[0].name} ({gpus[0].arch.long_name})")
    return usable


def visibility_variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the variables that show a command only these GPUs, or none at all."""
    if not gpus:
        return {"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": ""}
    handles = ",".join(gpu.handle for gpu in gpus)
    if _is_amd(gpus[0]):
        return {"HIP_VISIBLE_DEVICES": handles}
    return {"CUDA_VISIBLE_DEVICES": handles}


def _is_amd(gpu: Gpu) -> bool:
    return bool(gpu.arch.gfx)


def _is_of_type(gpu: Gpu, gpu_type: str) -> bool:
    """Whether the GPU's name has every word of the type."""
    name = gpu.name
    if _is_amd(gpu):  # The probe names these only by their architecture.
        name += f" {gpu_title(gpu.arch)}"
    return _words(gpu_type) <= _words(name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))


def _has_code_for(wheel: Wheel, gpu: Gpu) -> bool:
    """Whether some of the wheel's GPU code runs on this GPU, or the wheel has none."""
    verdicts = set()
    for binary in wheel.binaries:
        found = coverage(binary, gpu.arch)
        if found:
            verdicts.add(found.verdict)
    return verdicts != {"none"}
