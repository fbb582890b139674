"""Faults between a package's code and the machine's GPUs and driver. The rules of `check` find them."""

from collections.abc import Iterator

from gpuwheel.checks import gpu_code
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release
from gpuwheel.doctor import remedies
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.other_torch import torch_for_this_machine


def _another_build(examined: ExaminedPackage) -> Remedy:
    """A build of the package would take torch's CUDA, so that must suit the driver first."""
    environment, torch = examined.environment, examined.torch
    floor = driver_for(Release((torch.cuda_major,))) if torch and torch.cuda_major else 0
    is_torchs_fault = any(b.uses_torch for b in examined.binaries) and floor > (
        environment.driver_branch or floor
    )
    if examined.is_torch or is_torchs_fault:
        return torch_for_this_machine(environment)
    return remedies.rebuilding(examined)


def no_code(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    checked, package, torch = examined.checked, examined.package, examined.environment.torch
    if not checked.expectations.gpus:
        return
    if checked.binaries and not any(
        binary.kernels or binary.has_code_elsewhere for binary in examined.files.values()
    ):
        # A wheel that was made for PyPI without any is meant that way.
        is_odd = (
            torch and torch.build.kind != "cpu" and not examined.is_torch and package.is_unrepaired
        )
        if is_odd and all(
            binary.uses_torch and not binary.cuda_major for binary in checked.entries[:1]
        ):
            cause = f"{package} holds no GPU code. If it should, it was built where it found no GPU or toolkit"
            yield Diagnosis("no-gpu-code", cause, [remedies.rebuilding(examined)], "warning")
        return
    for text in gpu_code.missing_target.messages(checked):
        yield Diagnosis(
            "no-kernel-image",
            text.replace("the wheel", str(package), 1),
            [_another_build(examined)],
        )
    # torch has kernels for single chips, which it calls only on those.
    if not examined.is_torch and (gaps := gpu_code.partial_target.messages(checked)):
        cause = "\n".join(
            [f"some kernels of {package} do not run on your GPU, perhaps on purpose", *gaps]
        )
        yield Diagnosis(
            "some-kernels",
            cause,
            [Remedy("If one of them fails", remedies.rebuilding(examined).command)],
            "warning",
        )


def old_driver(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """`check` must allow for a library that is never loaded. Here each is known to count, so each is judged alone."""
    alone = (
        WheelUnderCheck(examined.package.as_wheel([binary]), examined.checked.expectations)
        for binary in examined.binaries
    )
    if faults := [
        fault for checked in alone for fault in gpu_code.driver_too_old.messages(checked)
    ]:
        file, _, fault = faults[0].partition(": ")
        cause = (
            f"your driver is too old for {examined.package}: "
            f"{fault.replace('needs', 'it needs', 1)}\nThat is in {file}"
        )
        yield Diagnosis(
            "old-driver", cause, [_another_build(examined), Remedy("Update NVIDIA's driver")]
        )
