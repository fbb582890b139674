"""Finds the extension whose fault makes another package's import fail."""

from collections.abc import Callable

from gpuwheel.doctor.diagnosis import Diagnosis
from gpuwheel.doctor.examined_package import ExaminedPackage, is_gpu_extension
from gpuwheel.doctor.trial_import import quoted


def failing_extension(
    examined: ExaminedPackage, imported: Callable[[str], ExaminedPackage]
) -> ExaminedPackage | None:
    """Return the innermost extension in the traceback whose own import ends with the same error.

    `imported` examines the package of a name.
    """
    for name in _extensions_met(examined):
        extension = imported(name)
        if extension.has_failed and extension.trial.error in examined.trial.error:
            return extension
    return None


def _extensions_met(examined: ExaminedPackage) -> list[str]:
    """Return the names of those that the import was in when it failed, the innermost first."""
    trial = examined.trial
    owner_of = examined.inventory.owner_of
    owners = [owner_of(file) for file in trial.blamed]
    if trial.has_crashed and trial.last_opened:
        owners.append(owner_of(str(trial.last_opened[0])))
    for owner in map(owner_of, reversed(trial.passed)):
        if owner == examined.package:
            break  # One that lies further out fails because of this package.
        owners.append(owner)
    others = {owner.name: owner for owner in owners if owner and owner != examined.package}
    return [name for name, owner in others.items() if name == "torch" or is_gpu_extension(owner)]


def because_of(examined: ExaminedPackage, extension: ExaminedPackage) -> Diagnosis:
    """Refer from a package to the extension that it imports, whose report has the remedies."""
    trial = examined.trial
    cause = f"`import {trial.failed}` fails in {extension.package}, which does not import by itself"
    return Diagnosis("import-error", f"{cause}\n{quoted(trial.error)}", [])
