"""Works out which combined wheels a plan gives, and which targets take them.

`plan` loads this module, so it imports little.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python
from gpuwheel.matrix.combining import build_name, why_not_combined
from gpuwheel.matrix.plan import ANOTHER_SHARD, NOT_ONLY, Plan
from gpuwheel.settings.selector import stands_for
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.template import Template

# These fields have one value for all the builds in a combined wheel.
_COMMON_FIELDS = frozenset({"python", "python_tag", "platform", "version", "commit", "ref"})


@dataclass(frozen=True)
class Combination:
    """The builds that one Python on one platform must find in its combined wheel."""

    python: Python
    platform: Platform
    cells: Sequence[Cell]  # With abi3, some of them are built with an older Python.

    @property
    def served(self) -> list[Cell]:
        """A cell with this Python for each torch and accelerator that the builds are for."""
        served = []
        for cell in self.cells:
            served += [each for each in stands_for(cell) if each.python == self.python]
        return served

    def is_taken_by(self, table: TargetSettings) -> bool:
        """Whether the target selects every build, and has one place for them all."""
        if not table.wheels or names_a_build(table.url) or names_a_build(table.tag):
            return False
        return not self._left_out_by(table)

    def require_all_or_none(self, table: TargetSettings) -> None:
        """Raise an error if the target's `select` takes only some of the builds."""
        left_out = self._left_out_by(table)
        if 0 < len(left_out) < len(self.cells):
            names = ", ".join(map(build_name, left_out))
            raise UsageError(
                f"PyPI takes a combined wheel whole, but `select` leaves out {names} "
                f"for Python {self.python}{table.where('select')}",
                "Let it select only Pythons and platforms. To combine fewer builds, take the "
                "others out of the matrix, as with `exclude` in a profile.",
            )

    def _left_out_by(self, table: TargetSettings) -> list[Cell]:
        left_out = []
        for cell in self.cells:
            served = [each for each in stands_for(cell) if each.python == self.python]
            if not any(map(table.select.matches, served)):
                left_out.append(cell)
        return left_out


def combinations_of(cells: Iterable[Cell]) -> list[Combination]:
    """Return a combination for each Python and platform that any combinable cell serves."""
    groups = defaultdict(list)
    for cell in cells:
        if why_not_combined(cell) is None:
            for python in dict.fromkeys(each.python for each in stands_for(cell)):
                groups[python, cell.platform].append(cell)
    return [Combination(python, platform, own) for (python, platform), own in groups.items()]


def planned_combinations(plan: Plan) -> list[Combination]:
    """Return the combinations of the whole matrix, which --only and --shard do not make smaller."""
    elsewhere = [skip.cell for skip in plan.skipped if skip.reason in (NOT_ONLY, ANOTHER_SHARD)]
    return combinations_of([*plan.cells, *elsewhere])


def names_a_build(template: Template | None) -> bool:
    """Whether the template has a field such as {torch}, in which the builds of a wheel differ."""
    return template is not None and not template.fields <= _COMMON_FIELDS
