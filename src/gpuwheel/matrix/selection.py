"""Decides which wheels belong to the cells that a command was asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuwheel.core.cell import Cell
from gpuwheel.matrix.plan import ANOTHER_SHARD, NOT_ONLY, matches_only, ruled_out, whole_matrix
from gpuwheel.settings.model import Settings
from gpuwheel.settings.selector import Test, parse_test, stands_for
from gpuwheel.sources.project import Project


@dataclass(frozen=True)
class Selection:
    """What the settings and the flags select. Every command that takes wheels asks this."""

    settings: Settings
    project: Project
    only: Sequence[str]  # the globs of --only
    shard: Collection[str] | None  # the ids of the cells that --shard took
    flagged: Collection[str]  # the settings that a flag has replaced

    def why_left_out(self, cell: Cell, *, is_recorded: bool, is_exempt: bool) -> str | None:
        """Say why the wheel of `cell` is not selected, or return None if it is.

        A wheel of the matrix is selected when `plan` lists its cell. Any other wheel, such as one
        that was built with other flags, is selected unless a setting or a flag rules it out.
        `exclude` and `only` do not apply to one that `is_exempt`.
        """
        served = stands_for(cell)
        cells = [each for each in served if each.id in self._matrix]
        if not cells:
            reasons = [self._why_ruled_out(each, is_exempt=is_exempt) for each in served]
            if all(reasons):
                return reasons[0]
            # As in a plan, --only goes by the cell that was built. Only a record tells that.
            cells = [cell] if is_recorded else served
        cells = [each for each in cells if matches_only(each, self.only)]
        if not cells:
            return NOT_ONLY
        if self.shard is not None and not any(each.id in self.shard for each in cells):
            return ANOTHER_SHARD if cells[0].id in self._matrix else "no shard has its cell"
        return None

    def contradicted_flag(self, cell: Cell) -> str | None:
        """Return the flag of an axis that does not give the cell's value, if there is one."""
        for flag, tests in self._flag_tests.items():
            if not any(test(cell) for test in tests):
                return flag
        return None

    def _why_ruled_out(self, cell: Cell, *, is_exempt: bool) -> str | None:
        skipped = ruled_out(cell, self.settings)
        if skipped and not is_exempt:
            return skipped.reason
        flag = self.contradicted_flag(cell)
        return f"it does not match {flag}" if flag else None

    @cached_property
    def _matrix(self) -> set[str]:
        return {cell.id for cell in whole_matrix(self.settings, self.project)}

    @cached_property
    def _flag_tests(self) -> dict[str, list[Test]]:
        settings = self.settings
        tests = {}
        if "python" in self.flagged:
            tests["--python"] = [parse_test("python", str(python)) for python in settings.python]
        if "torch" in self.flagged:
            names = [f"{torch}+{torch.build}".removesuffix("+") for torch in settings.torch]
            tests["--torch"] = [parse_test("torch", name) for name in names or ["false"]]
        flags = [f"--{axis}" for axis in ("cuda", "rocm") if axis in self.flagged]
        if flags:
            accelerators = [parse_test("cuda", str(cuda)) for cuda in settings.cuda or ()]
            accelerators += [parse_test("rocm", str(rocm)) for rocm in settings.rocm]
            if settings.cpu:
                accelerators.append(parse_test("cpu", "true"))
            tests[" or ".join(flags)] = accelerators
        return tests
