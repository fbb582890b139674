"""Faults between a package's code and the machine's GPUs and driver. The rules of `check` find them."""

from collections.abc import Iterator

from gpuwheel.checks import gpu_code
from gpuwheel.checks.wheel_under_check import Subject
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release
from gpuwheel.doctor import remedies
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import Patient
from gpuwheel.doctor.other_torch import torch_for_this_machine


def _another_build(patient: Patient) -> Remedy:
    """A build of the package would take torch's CUDA, so that must suit the driver first."""
    environment, torch = patient.environment, patient.torch
    floor = driver_for(Release((torch.cuda_major,))) if torch and torch.cuda_major else 0
    is_torchs_fault = any(b.uses_torch for b in patient.binaries) and floor > (environment.driver_branch or floor)
    if patient.is_torch or is_torchs_fault:
        return torch_for_this_machine(environment)
    return remedies.rebuilding(patient)


def no_code(patient: Patient) -> Iterator[Diagnosis]:
    subject, package, torch = patient.subject, patient.package, patient.environment.torch
    if not subject.promises.gpus:
        return
    if subject.binaries and not any(binary.kernels or binary.has_code_elsewhere for binary in patient.files.values()):
        # A wheel that was made for PyPI without any is meant that way.
        is_odd = torch and torch.build.kind != "cpu" and not patient.is_torch and package.is_unrepaired
        if is_odd and all(binary.uses_torch and not binary.cuda_major for binary in subject.entries[:1]):
            cause = f"{package} holds no GPU code. If it should, it was built where it found no GPU or toolkit"
            yield Diagnosis("no-gpu-code", cause, [remedies.rebuilding(patient)], "warning")
        return
    for text in gpu_code.missing_target.messages(subject):
        yield Diagnosis("no-kernel-image", text.replace("the wheel", str(package), 1), [_another_build(patient)])
    # torch has kernels for single chips, which it calls only on those.
    if not patient.is_torch and (gaps := gpu_code.partial_target.messages(subject)):
        cause = "\n".join([f"some kernels of {package} do not run on your GPU, perhaps on purpose", *gaps])
        yield Diagnosis(
            "some-kernels", cause, [Remedy("If one of them fails", remedies.rebuilding(patient).command)], "warning"
        )


def old_driver(patient: Patient) -> Iterator[Diagnosis]:
    """`check` must allow for a library that is never loaded. Here each is known to count, so each is judged alone."""
    alone = (Subject(patient.package.as_wheel([binary]), patient.subject.promises) for binary in patient.binaries)
    if faults := [fault for subject in alone for fault in gpu_code.driver_too_old.messages(subject)]:
        file, _, fault = faults[0].partition(": ")
        cause = (
            f"your driver is too old for {patient.package}: {fault.replace('needs', 'it needs', 1)}\nThat is in {file}"
        )
        yield Diagnosis("old-driver", cause, [_another_build(patient), Remedy("Update NVIDIA's driver")])
