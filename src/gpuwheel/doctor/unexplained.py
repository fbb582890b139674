"""Diagnoses a failed import from its error, when the package's binaries show no cause."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuwheel.checks.rule import some
from gpuwheel.doctor import remedies
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.files.blame import Evidence
from gpuwheel.doctor.files.records import Problem
from gpuwheel.doctor.files.repairs import diagnosis_of
from gpuwheel.doctor.modules import suggests
from gpuwheel.doctor.other_torch import beside_torch
from gpuwheel.doctor.trial_import import NO_MODULE, quoted

_OF_PYTHON_ITSELF = sys.stdlib_module_names | {"distutils", "imp"}
_NO_METADATA = re.compile(r"PackageNotFoundError: (?:No package metadata was found for )?([\w.-]+)")


def unexplained(examined: ExaminedPackage, problems: Sequence[Problem]) -> Diagnosis:
    """Return a cause that the error points to, or else say that the cause is not known."""
    evidence = Evidence(examined)
    return (
        _absent_module(examined)
        or _unmet_requirement(examined, evidence)
        or _altered_file(examined, evidence, problems)
        or _crash_in_an_extension(examined)
        or unknown_cause(examined)
    )


def _absent_module(examined: ExaminedPackage) -> Diagnosis | None:
    """Find a module that is missing because no installed package has it."""
    error = examined.trial.error
    inventory = examined.inventory
    match = NO_MODULE.search(error)
    if match:
        top = match[1].partition(".")[0]
        if top in _OF_PYTHON_ITSELF or top in examined.package.top_level:
            return None
        # Only a namespace, such as nvidia, can gain a submodule from another package.
        for folder in examined.environment.path:
            start = folder / top / "__init__.py"
            if start.is_file() and start.stat().st_size:
                return None
    match = match or _NO_METADATA.search(error)
    if not match:
        return None

    missing = match[1]
    absent = inventory.absent_requirements(examined.package.name)
    wanted = [each for each in absent if canonicalize_name(each.name) == canonicalize_name(missing)]
    wanted = wanted or [each for each in absent if suggests(each.name, missing)]
    if wanted:
        remedy = beside_torch(examined.environment, "Install what it requires", *map(str, wanted))
        others = [each for each in absent if each not in wanted]
        if others:
            remedy = replace(remedy, note=f"It also lacks {some(others)}, and may need more next.")
    else:  # No command is given, since a package of that name may be a stranger's.
        remedy = Remedy(f"Install the package that has {missing}")
        if absent:
            note = (
                f"It lacks {some(absent)}, but doctor does not know whether {missing} is in there."
            )
            remedy = replace(remedy, note=note)
    return Diagnosis("import-error", examined.failure, [remedy])


def _unmet_requirement(examined: ExaminedPackage, evidence: Evidence) -> Diagnosis | None:
    """Find a file that the error points to, in a version that its requirer does not allow."""
    inventory = examined.inventory
    needed = inventory.needed_by(examined.package.name)
    for path in sorted(evidence.suspects):
        owner = inventory.owner_of(str(path))
        if owner is None or owner.name in ("torch", examined.package.name):
            continue
        requirers = inventory.requirers(owner.name)
        for requirer, allowed in requirers.items():
            if requirer not in needed or allowed.contains(owner.version, prereleases=True):
                continue
            wanted = f"{owner.name}{allowed}"
            cause = (
                f"{inventory.packages[requirer]} requires {wanted}, and you have {owner.version}"
            )
            remedy = beside_torch(examined.environment, "Install that version", wanted)
            notes = []
            others = [name for name in requirers if name != requirer and requirers[name]]
            if others:
                notes.append(f"Its version also matters to {some(others)}.")
            if owner.name in inventory.requirers("torch"):
                notes.append("The installer refuses if that version needs another torch.")
            remedy = replace(remedy, note=" ".join(notes))
            return Diagnosis("wrong-version", f"{cause}\n{examined.failure}", [remedy])
    return None


def _altered_file(
    examined: ExaminedPackage, evidence: Evidence, problems: Sequence[Problem]
) -> Diagnosis | None:
    problem = evidence.altered_suspects(problems)
    diagnosis = diagnosis_of(problem, examined.inventory, problem.faults) if problem else None
    if diagnosis is None:
        return None
    return replace(diagnosis, cause=f"{diagnosis.cause}\n{examined.failure}")


def _crash_in_an_extension(examined: ExaminedPackage) -> Diagnosis | None:
    """Find a crash on loading a file that uses torch's C++ API and may be for another torch."""
    torch = examined.environment.torch
    if not examined.trial.has_crashed or torch is None or examined.is_torch:
        return None
    binaries = [examined.files.get(path) for path in examined.trial.last_opened]
    if not any(binary and binary.torch_cxx_imports for binary in binaries):
        return None
    specifier = examined.checked.torch_specifier
    is_pinned = specifier is not None and "99.0" not in specifier
    if examined.checked.label.torch or is_pinned:  # It says that it is built for this torch.
        return None
    cause = (
        f"{examined.failure}\ndoctor does not know the cause, but a crash on loading an extension "
        f"is usual if that was built for another torch than {torch.version}"
    )
    return Diagnosis("crash", cause, list(remedies.for_this_torch(examined)))


def unknown_cause(examined: ExaminedPackage) -> Diagnosis:
    """Say that the cause of a failed import is not known, and quote the package."""
    trial = examined.trial
    lines = [f"`import {trial.failed}` fails, and doctor does not know the cause"]
    if trial.output:
        lines.append(quoted(trial.output))
    lines.append(quoted(trial.error))
    if trial.passed:
        lines.append(f"That was raised in {trial.passed[-1]}")
    if trial.has_crashed:
        return Diagnosis("crash", "\n".join(lines), [])
    return Diagnosis("import-error", "\n".join(lines), [])
