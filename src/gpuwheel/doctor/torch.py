"""Finds mismatches between a package and the environment's torch."""

import re

from gpuwheel.checks.torch import missing_symbols
from gpuwheel.core import compat
from gpuwheel.core.environment import InstalledTorch
from gpuwheel.doctor import remedies
from gpuwheel.doctor.commands import install
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.other_torch import its_torch, kind_linked, torch_for_this_machine, vendor_first
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.torch_abi import ruling_out

_ABOUT_TORCH = re.compile(r"(?i)(?<![\w/-])(py)?torch(?![\w/-])|\boperator\b|\bc10::|\bat::")


def against_torch(examined: ExaminedPackage) -> Diagnosis | None:
    """Return the most basic mismatch, since each one also causes those that are tried after it."""
    if examined.is_torch:
        return _idle_gpus(examined)
    users = [binary for binary in examined.binaries if binary.uses_torch]
    if not users:
        return None
    torch = examined.environment.torch
    if torch is None:
        remedy = its_torch(examined)
        if remedy is None:
            remedy = Remedy("Install torch", install(examined.environment, "torch"))
        cause = f"{examined.package} needs torch, which is not installed"
        return Diagnosis("no-torch", cause, [remedy])
    return (
        _other_accelerator(examined, torch, users)
        or _other_abi(examined, torch, users)
        or _missing_symbols(examined, torch, users)
        or _declared_otherwise(examined, torch, users)
    )


def _idle_gpus(examined: ExaminedPackage) -> Diagnosis | None:
    """Warn about a CPU-only torch on a machine that has a GPU."""
    torch = examined.environment.torch
    gpus = examined.environment.gpus
    if not (torch and gpus and torch.build.kind == "cpu"):
        return None
    cause = f"{torch} is built for the CPU only, so it cannot use your {gpus[0].name}"
    ways = vendor_first(examined.environment, torch_for_this_machine(examined.environment))
    return Diagnosis("cpu-torch", cause, ways, "warning")


def _other_accelerator(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    kinds = {kind_linked(binary) for binary in users} - {None}
    if not kinds or torch.build.kind in kinds:
        return None
    wanted = "CUDA" if "cuda" in kinds else "ROCm"
    built_for = f"{examined.package} is built for {wanted}"
    if torch.build.kind != "cpu":
        cause = f"{built_for}, and your {torch} for {torch.build.title}"
        return Diagnosis("other-vendor", cause, list(remedies.rebuilding_or_its_torch(examined)))
    major = max(binary.cuda_major or 0 for binary in users) or None
    remedy = its_torch(examined) or torch_for_this_machine(examined.environment, major)
    cause = f"{built_for}, and your {torch} for the CPU only"
    return Diagnosis("cpu-torch", cause, vendor_first(examined.environment, remedy))


def _other_abi(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    if all(binary.torch_cxx11_abi in (None, torch.cxx11_abi) for binary in users):
        return None
    its, yours = ("old", "new") if torch.cxx11_abi else ("new", "old")
    cause = (
        f"{examined.package} is built for the {its} C++ ABI, and your {torch} uses the {yours} one"
    )
    needs_newer = not torch.cxx11_abi and not _declared(examined, torch)
    ways = list(remedies.for_this_torch(examined, needs_newer=needs_newer))
    return Diagnosis("cxx11-abi", cause, ways)


def _declared(examined: ExaminedPackage, torch: InstalledTorch) -> str | None:
    """Return the torch that the package's label or requirement names, if it is not this one."""
    labelled = examined.checked.label.torch
    if labelled and torch.release.series != labelled.series:
        return f"torch {labelled}"
    specifier = examined.checked.torch_specifier
    if not specifier:
        return None
    for version in (torch.version, str(torch.release)):
        if specifier.contains(version, prereleases=True):
            return None
    return f"torch{specifier}".replace("==", " ")


def _missing_symbols(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    missing: set[str] = set()
    for binary in users:
        missing.update(missing_symbols(examined.checked, binary))
    if not missing:
        return None
    details = f"It lacks {demangle(min(missing))}"
    if len(missing) > 1:
        details += f", and {len(missing) - 1} more"

    declared = _declared(examined, torch)
    if torch.is_vendors and not declared:
        cause = (
            f"{examined.package} is not built for your {torch}, "
            "a vendor's build with symbols of its own"
        )
        return Diagnosis("vendor-torch", f"{cause}\n{details}", [remedies.rebuilding(examined)])
    cause = f"{examined.package} is built for {declared or 'another torch'}, and you have {torch}"
    # Only the stable ABI has plain C names, and it only ever grows.
    are_all_stable = not any(symbol.startswith("_Z") for symbol in missing)
    needs_newer = are_all_stable or _has_only_later_symbols(users, torch)
    ways = list(remedies.for_this_torch(examined, needs_newer=needs_newer and not declared))
    return Diagnosis("other-torch", f"{cause}\n{details}", ways)


def _has_only_later_symbols(users: list[Binary], torch: InstalledTorch) -> bool:
    """Whether the symbols rule out this torch and all the earlier ones."""
    for release in (torch.release, *compat.torch_releases()):
        if release <= torch.release and not any(ruling_out(binary, release) for binary in users):
            return False
    return True


def _declared_otherwise(
    examined: ExaminedPackage, torch: InstalledTorch, users: list[Binary]
) -> Diagnosis | None:
    """Find a package that names another torch, although this one has all of its symbols.

    That does not prove that they fit: the layout of a C++ class can change under the same name.
    """
    if not any(binary.torch_cxx_imports for binary in users):
        return None
    declared = _declared(examined, torch)
    if not declared:
        return None
    cause = f"{examined.package} is built for {declared}, and you have {torch}"
    ways = list(remedies.for_this_torch(examined))
    trial = examined.trial
    if examined.has_failed and (trial.has_crashed or _ABOUT_TORCH.search(trial.error)):
        return Diagnosis("other-torch", f"{cause}\n{trial.short_error}", ways)
    if trial.failed:
        cause += "\nIt may crash or compute wrongly"
    else:
        cause += "\nIt imports, but may crash or compute wrongly"
    return Diagnosis("other-torch", cause, ways, "warning")
