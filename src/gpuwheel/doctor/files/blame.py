"""Tells whether a faulty file is the reason why an import failed.

A fault that the import never met is no reason, so a repair is never advised for another's failure.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from gpuwheel.checks.symbol_names import family_of
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.libraries import cuda_library_of
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.files.records import Fault, Problem, compared_files, is_repackaged
from gpuwheel.doctor.trace import real_place
from gpuwheel.doctor.trial_import import NO_MODULE, UNDEFINED_SYMBOL
from gpuwheel.wheels.elf import read_elf
from gpuwheel.wheels.installed import InstalledPackage

_NO_NAME = re.compile(
    r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'"
)


class Evidence:
    """The files that one package's import met, and those that its failure points to."""

    def __init__(self, examined: ExaminedPackage) -> None:
        self._examined = examined
        self._trial = examined.trial

    @cached_property
    def suspects(self) -> set[Path]:
        """The files that the error is about, and the libraries that could have caused it."""
        trial = self._trial
        if not self._examined.has_failed:
            return set()
        suspects = set(map(real_place, trial.blamed))
        if trial.has_crashed:
            suspects.update(trial.last_opened)
        for load in trial.loads:
            if not self._is_named(load.name):
                continue
            if load.path:
                suspects.add(load.path)
            elif load.is_needed:  # Another copy of the file that needs it might not need it.
                suspects.add(real_place(load.asker))
        for file, symbol in UNDEFINED_SYMBOL.findall(trial.error):
            suspects.update(self._could_define(Path(file), symbol))
        return suspects

    def _is_named(self, file: str) -> bool:
        name = re.escape(Path(file).name)
        return bool(re.search(rf"(?<![\w.-]){name}(?![\w-]|\.\w)", self._trial.error))

    def _could_define(self, file: Path, symbol: str) -> Iterator[Path]:
        """Yield the libraries that `file` links, but for those that never have such a symbol."""
        try:
            needed = read_elf(file).needed
        except (GpuwheelError, OSError):
            return
        copies = self._trial.trace.copies()
        family = family_of(symbol)
        for name in needed:
            library = cuda_library_of(name)
            path = copies[name].path if name in copies else None
            if path and family == (library.name if library else None):
                yield path

    @cached_property
    def _passed(self) -> set[Path]:
        if not self._examined.has_failed:
            return set()
        return set(map(real_place, self._trial.passed))

    @cached_property
    def _imported(self) -> set[Path]:
        return set(map(real_place, self._trial.imported))

    @cached_property
    def _absent_modules(self) -> list[str]:
        """The modules that the import did not find, written as paths."""
        names = NO_MODULE.findall(self._trial.error)
        for name, module in _NO_NAME.findall(self._trial.error):
            names += [f"{module}.{name}", f"{module}.__init__"]
        return [name.replace(".", "/") for name in names]

    @cached_property
    def _absent_libraries(self) -> set[str]:
        """The libraries that the package's own files need, even if it hides that failure."""
        names = set()
        for load in self._trial.trace.missing():
            if self._examined.is_torch or self._examined.binary_at(load.root):
                names.add(Path(load.name).name)
        return names

    def causes_in(self, problem: Problem) -> list[Fault]:
        """Return the faults of a problem that are certain or very likely to be why it fails."""
        causes = []
        for fault in problem.faults:
            if fault.is_idle:
                continue
            if (fault.is_lost and self._was_missed(fault)) or (
                fault.holder and self._was_replaced(fault, problem)
            ):
                causes.append(fault)
        return causes

    def _was_missed(self, fault: Fault) -> bool:
        name = fault.entry.name
        if fault.is_library and name.rpartition("/")[2] in self._absent_libraries:
            return True
        if not self._examined.has_failed:
            return False
        if fault.path in self.suspects or name in self._trial.error:
            return True
        if fault.is_library and self._is_named(name):
            return True
        combination = self._examined.combination
        if combination and name in combination.loader_files:  # The import then meets placeholders.
            return True
        if fault.state == "empty":
            is_about_a_name = self._trial.error.startswith(("AttributeError", "NameError"))
            return is_about_a_name and fault.path in self._imported
        return any(name.startswith((f"{each}.", f"{each}/")) for each in self._absent_modules)

    def _was_replaced(self, fault: Fault, problem: Problem) -> bool:
        assert fault.holder is not None
        if fault.path not in self.suspects and fault.path not in self._passed:
            return False
        if fault.holder.name == fault.package.name:
            return self._met_a_mix(fault.package, fault.holder, problem)
        needed = self._examined.inventory.needed_by(self._examined.package.name)
        return fault.package.name in needed or fault.holder.name not in needed

    def _met_a_mix(
        self, replaced: InstalledPackage, holder: InstalledPackage, problem: Problem
    ) -> bool:
        """Whether the files of two versions are mixed. A leftover RECORD alone does no harm."""
        if any(fault.package == holder for fault in problem.faults):
            return True
        leftovers = {entry.name for entry in replaced.record}
        leftovers -= {entry.name for entry in holder.record}
        return any(real_place(replaced.site / name) in self._passed for name in leftovers)

    def altered_suspects(self, problems: Sequence[Problem]) -> Problem | None:
        """Return the suspects of one package that differ from its RECORD, if there are any.

        This hashes them, so it is for a failure that nothing else explains.
        """
        contested: set[str] = set()
        for problem in problems:
            contested.update(problem.shared)
        for path in sorted(self.suspects):
            package = self._examined.inventory.owner_of(str(path))
            if package is None or is_repackaged(package, self._examined.environment):
                continue
            for entry in compared_files(package):
                if not entry.name.endswith(path.name) or entry.name in contested:
                    continue
                fault = Fault(package, entry, "changed")
                if fault.path == path and entry.has_hash_of(path) is False:
                    return Problem([package], [fault])
        return None
