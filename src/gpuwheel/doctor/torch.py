"""Faults between a package and the environment's torch. Each hides the ones after it."""

from gpuwheel.checks.torch import missing_symbols
from gpuwheel.core.environment import InstalledTorch
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library, library_stem
from gpuwheel.doctor import remedies
from gpuwheel.doctor.commands import install
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.other_torch import its_torch, torch_for_this_machine
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle


def against_torch(examined: ExaminedPackage) -> Diagnosis | None:
    torch, users = (
        examined.environment.torch,
        [binary for binary in examined.binaries if binary.uses_torch],
    )
    if examined.is_torch:
        return _idle_gpus(examined)
    if not users:
        return None
    if torch is None:
        remedy = its_torch(examined) or Remedy(
            "Install torch", install(examined.environment, "torch")
        )
        return Diagnosis(
            "no-torch", f"{examined.package} needs torch, which is not installed", [remedy]
        )
    causes = (_other_accelerator, _other_abi, _missing_symbols, _declared_otherwise)
    return next(filter(None, (cause(examined, torch, users) for cause in causes)), None)


def _idle_gpus(examined: ExaminedPackage) -> Diagnosis | None:
    torch, gpus = examined.environment.torch, examined.environment.gpus
    if not (torch and gpus and torch.build.kind == "cpu"):
        return None
    cause = f"{torch} is built for the CPU only, so it cannot use your {gpus[0].name}"
    return Diagnosis("cpu-torch", cause, [torch_for_this_machine(examined.environment)], "warning")


def _kind_of(binary: Binary) -> str | None:
    stems = set(map(library_stem, binary.needed))
    if stems & {"libc10_hip", "libtorch_hip"} or any(map(is_rocm_library, binary.needed)):
        return "rocm"
    return (
        "cuda"
        if stems & {"libc10_cuda", "libtorch_cuda"} or any(map(cuda_library_of, binary.needed))
        else None
    )


def _other_accelerator(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    kinds = set(filter(None, map(_kind_of, users)))
    if not kinds or torch.build.kind in kinds:
        return None
    wanted = "CUDA" if "cuda" in kinds else "ROCm"
    if torch.build.kind != "cpu":
        cause = (
            f"{examined.package} is built for {wanted}, and your {torch} for {torch.build.title}"
        )
        return Diagnosis("other-vendor", cause, list(remedies.for_this_torch(examined)))
    major = max(binary.cuda_major or 0 for binary in users) or None
    remedy = its_torch(examined) or torch_for_this_machine(examined.environment, major)
    cause = f"{examined.package} is built for {wanted}, and your {torch} for the CPU only"
    return Diagnosis("cpu-torch", cause, [remedy])


def _other_abi(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    if all(binary.torch_cxx11_abi in (None, torch.cxx11_abi) for binary in users):
        return None
    its, yours = ("old", "new") if torch.cxx11_abi else ("new", "old")
    cause = (
        f"{examined.package} is built for the {its} C++ ABI, and your {torch} uses the {yours} one"
    )
    return Diagnosis("cxx11-abi", cause, list(remedies.for_this_torch(examined)))


def _declared(examined: ExaminedPackage, torch: InstalledTorch) -> str | None:
    """The torch that the package names, if that is not this one."""
    label, specifier = examined.checked.label.torch, examined.checked.torch_specifier
    if label and torch.release.series != label.series:
        return f"torch {label}"
    if specifier and not any(
        specifier.contains(v, prereleases=True) for v in (torch.version, str(torch.release))
    ):
        return f"torch{specifier}".replace("==", " ")
    return None


def _missing_symbols(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    missing = sorted(
        {symbol for binary in users for symbol in missing_symbols(examined.checked, binary)}
    )
    if not missing:
        return None
    evidence = f"It lacks {demangle(missing[0])}" + (
        f", and {len(missing) - 1} more" if missing[1:] else ""
    )
    if torch.is_vendors and not _declared(examined, torch):
        cause = f"{examined.package} is not built for your {torch}, a vendor's build with symbols of its own"
        return Diagnosis("vendor-torch", f"{cause}\n{evidence}", [remedies.rebuilding(examined)])
    cause = f"{examined.package} is built for {_declared(examined, torch) or 'another torch'}, and you have {torch}"
    # Only the stable ABI has plain C names, and it only ever grows.
    is_newer = not _declared(examined, torch) and not any(
        symbol.startswith("_Z") for symbol in missing
    )
    ways = list(remedies.for_this_torch(examined, needs_newer=is_newer))
    return Diagnosis("other-torch", f"{cause}\n{evidence}", ways)


def _declared_otherwise(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    """Symbols that resolve prove no fit: a layout can change under the same name."""
    if not any(binary.torch_cxx_imports for binary in users) or not (
        declared := _declared(examined, torch)
    ):
        return None
    cause = f"{examined.package} is built for {declared}, and you have {torch}"
    ways = list(remedies.for_this_torch(examined))
    if examined.has_failed:
        return Diagnosis("other-torch", f"{cause}\n{examined.trial.short_error}", ways)
    return Diagnosis(
        "other-torch", f"{cause}\nIt imports, but may crash or compute wrongly", ways, "warning"
    )
