"""Describes a problem with installed files, and gives the commands that repair it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.checks.rule import Severity, some
from gpuwheel.doctor.commands import line, uninstall
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import is_gpu_extension
from gpuwheel.doctor.files.records import Fault, Problem, compared_files, is_code
from gpuwheel.doctor.inventory import Inventory
from gpuwheel.doctor.remedies import reinstalling
from gpuwheel.wheels.installed import InstalledPackage


def diagnosis_of(
    problem: Problem, inventory: Inventory, causes: Sequence[Fault] = ()
) -> Diagnosis | None:
    """Diagnose a problem, or return None if it does no harm.

    `causes` are those of its faults that make an import fail.
    """
    mattering = [fault for fault in problem.faults if fault.matters]
    faults = [*causes, *sorted(mattering, key=_most_telling_first)]
    if not faults or (problem.is_minor_clash and not causes):
        return None
    severity: Severity = "warning"
    if causes or _is_unusable(problem):
        severity = "error"
    if problem.shared:
        ways = list(_ways_to_keep_one(problem, inventory, causes))
        return Diagnosis("shared-files", _clash(problem, faults, inventory), ways, severity)

    (package,) = problem.packages
    remedy = reinstalling(
        inventory.environment, package, avoids_cache=_is_altered(problem, package)
    )
    if not any(fault.is_lost for fault in faults):
        remedy = replace(remedy, title=f"Unless you changed that yourself, {_lower(remedy.title)}")
    lines = list(_damage(package, faults))
    if all(fault.is_idle for fault in faults):
        lines.append("That matters only beside another torch, which would get another build")
    return Diagnosis("damaged", "\n".join(lines), [remedy], severity)


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]


def _most_telling_first(fault: Fault) -> tuple[bool, bool, bool, int]:
    entry = fault.entry
    return fault.is_idle, not fault.is_library, not is_code(entry.name), -(entry.size or 0)


def _is_unusable(problem: Problem) -> bool:
    """Whether a package has lost a library or all of its code, or a GPU package was replaced."""
    if problem.shared and len({package.name for package in problem.packages}) == 1:
        intact = set(problem.packages) - {fault.package for fault in problem.faults}
        if intact:  # The other version has only left its RECORD behind.
            return False
    for package in problem.packages:
        own = [fault for fault in problem.faults if fault.package == package]
        own = [fault for fault in own if not fault.is_idle]
        lost = [fault for fault in own if fault.is_lost and is_code(fault.entry.name)]
        code = [entry for entry in compared_files(package) if is_code(entry.name)]
        if any(fault.is_library for fault in lost) or (lost and len(lost) == len(code)):
            return True
        # A package such as onnxruntime-gpu then imports without a word, and runs on the CPU.
        holders = {fault.holder for fault in own if fault.holder and fault.is_library}
        if holders and is_gpu_extension(package) and not any(map(is_gpu_extension, holders)):
            return True
    return False


def _is_altered(problem: Problem, package: InstalledPackage) -> bool:
    """Whether one of the package's files may have been written to, not removed or replaced."""
    if sum(other.name == package.name for other in problem.packages) > 1:
        return True  # No installer leaves two versions, so one was probably copied over the other.
    states = {fault.state for fault in problem.faults if fault.package == package}
    return bool(states - {"missing", "overwritten"})


def _damage(package: InstalledPackage, faults: Sequence[Fault]) -> Iterator[str]:
    """Yield a line for each state that some of the package's files are in."""
    by_state: dict[str, list[str]] = {}
    for fault in faults:
        if fault.package == package and not fault.holder:
            by_state.setdefault(fault.state, []).append(fault.entry.name)
    for state, names in by_state.items():
        if len(set(names)) == 1:
            yield f"a file of {package} is {state}: {names[0]}"
        else:
            yield f"files of {package} are {state}: {some(names)}"


def _clash(problem: Problem, faults: Sequence[Fault], inventory: Inventory) -> str:
    overwritten: dict[tuple[InstalledPackage, InstalledPackage], list[str]] = {}
    for fault in faults:
        if fault.holder:
            overwritten.setdefault((fault.holder, fault.package), []).append(fault.entry.name)
    lines = []
    for (holder, package), names in overwritten.items():
        lines.append(f"{holder} has overwritten files of {package}: {some(names)}")
    if not lines:
        claimants = " and ".join(map(str, problem.packages))
        lines.append(f"{claimants} claim the same files: {some(problem.shared)}")
    for package in problem.packages:
        lines += _damage(package, faults)
    for name in dict.fromkeys(package.name for package in problem.packages):
        requirers = inventory.requirers(name)
        if requirers:
            lines.append(f"{name} is required by {some(requirers)}")
    return "\n".join(lines)


def _leftover_folders(problem: Problem) -> list[Path]:
    """Return the .dist-info folders of versions that another one has replaced in all but those."""
    replaced = {fault.package for fault in problem.faults}
    intact = set(problem.packages) - replaced
    if len(intact) != 1 or len({package.name for package in problem.packages}) != 1:
        return []
    present = {entry.name for entry in intact.pop().record}
    folders = []
    for package in replaced:
        for entry in compared_files(package):
            is_own = entry.name not in present and is_code(entry.name)
            if is_own and (package.site / entry.name).exists():
                return []  # Only an uninstall removes that file, which may still be imported.
        for entry in package.record:
            if re.fullmatch(r"[^/]+\.dist-info/RECORD", entry.name) and entry.name not in present:
                folders.append((package.site / entry.name).parent)
    return sorted(folders)


def _ways_to_keep_one(
    problem: Problem, inventory: Inventory, causes: Sequence[Fault]
) -> Iterator[Remedy]:
    """Yield a remedy for each package whose files could be the ones to stay, the best first."""
    leftovers = [] if causes else _leftover_folders(problem)
    if leftovers:
        command = line(inventory.environment, "rm", "-r", *leftovers)
        yield Remedy("Remove what is left of the other version", command)
        return
    of_torch = inventory.needed_by("torch")
    candidates = [package for package in problem.packages if package.name in of_torch]
    candidates = candidates or list(problem.packages)
    if causes:  # To keep the files that are there would change nothing.
        deprived = {fault.package for fault in causes}
        candidates = [package for package in candidates if package in deprived]
    if not candidates:
        yield Remedy("Use an environment without torch for it, since torch needs the other copy")
        return

    def preference(package: InstalledPackage) -> tuple[bool, bool, int]:
        faults = sum(fault.package == package for fault in problem.faults)
        return not is_gpu_extension(package), not inventory.requirers(package.name), faults

    for package in sorted(candidates, key=preference):
        remedy = _keeping(package, problem, inventory)
        if remedy is None:  # The best copy is in place, and the other packages have to stay.
            return
        yield remedy


def _keeping(kept: InstalledPackage, problem: Problem, inventory: Inventory) -> Remedy | None:
    """Advise removing the other claimants that nothing requires, and installing `kept` again.

    An installer that removes one claimant deletes the shared files, so `kept` must come last.
    It is also installed first, so that nothing is removed if the index does not have it.
    """
    environment = inventory.environment
    others = [package for package in problem.packages if package != kept]
    removed = []
    for package in others:
        if package.name == kept.name or not inventory.requirers(package.name):
            removed.append(package)
    faulty = {fault.package for fault in problem.faults if fault.matters or fault.holder}
    if not removed and kept not in faulty:
        return None

    broken = {fault.package for fault in problem.faults if fault.is_lost and fault.matters}
    restored = [package for package in others if package in broken and package not in removed]
    restored += [*_bystanders(removed, problem, inventory), kept]
    steps = []
    for package in restored:
        steps.append(reinstalling(environment, package, avoids_cache=_is_altered(problem, package)))
    title = f"Put back the files of {kept}"
    commands = [step.command for step in steps]
    note = " ".join(dict.fromkeys(step.note for step in steps if step.note))
    if removed:
        title = f"Remove {some(removed)}, and install {kept} again"
    # A note means that the command does not work as it is.
    if not all(commands) or (removed and note):
        return Remedy(f"{title}, from where it came")
    if removed:
        names = [package.name for package in removed]
        if kept.name in names:
            names.append(kept.name)
        commands = [*commands, uninstall(environment, *names), *commands]
    return Remedy(title, " && ".join(commands), note)


def _bystanders(
    removed: Sequence[InstalledPackage], problem: Problem, inventory: Inventory
) -> list[InstalledPackage]:
    """Return the other packages that lose code when `removed` are uninstalled."""
    deleted = set()
    for package in removed:
        for entry in compared_files(package):
            if entry.size and is_code(entry.name):
                deleted.add((package.site, entry.name))
    claimants = {package.name for package in problem.packages}
    bystanders = []
    for name, package in sorted(inventory.packages.items()):
        site = package.site
        loses_code = any((site, entry.name) in deleted for entry in package.record)
        if loses_code and name not in claimants:
            bystanders.append(package)
    return bystanders
