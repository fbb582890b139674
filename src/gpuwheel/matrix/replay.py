"""The plan of --locked, whose cells come from build records and not from the axes."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.matrix.labels import check_labels
from gpuwheel.matrix.plan import Plan, pick, whole_matrix
from gpuwheel.matrix.resolve import Skipped, with_targets
from gpuwheel.matrix.selection import Selection
from gpuwheel.settings.model import Layer, Override, Settings
from gpuwheel.settings.places import Place
from gpuwheel.settings.selector import Selector, parse_test, stands_for


def replay_plan(recorded: Sequence[Cell], selection: Selection) -> tuple[Settings, Plan]:
    """Plan the recorded cells as they were. The flags of the axes choose among them."""
    settings = selection.settings
    cells: list[Cell] = []
    skipped: list[Skipped] = []
    for cell in _in_plan_order(recorded, selection):
        flags = [selection.contradicted_flag(served) for served in stands_for(cell)]
        if all(flags):
            skipped.append(Skipped(cell, f"it does not match {flags[0]}", is_deliberate=True))
        else:
            cells.append(cell)
    cells = pick(cells, selection.only, skipped)
    if any(cell.vendor_torch for cell in cells):
        raise UsageError(
            "a vendor's torch cannot be fetched again (--locked)",
            "Build with --match in its environment.",
        )
    if "archs" not in selection.flagged:
        settings = with_recorded_archs(settings, cells)
    problems: list[UsageError] = []
    cells = with_targets(cells, settings, problems)
    problems += check_labels(cells, settings)
    if problems:
        raise SettingsError(problems)
    return settings, Plan(tuple(cells), tuple(skipped), ())


def _in_plan_order(cells: Sequence[Cell], selection: Selection) -> list[Cell]:
    """Shards are dealt by order, which must not depend on which build finished first."""
    matrix = whole_matrix(selection.settings, selection.project)
    positions = {cell.id: position for position, cell in enumerate(matrix)}
    return sorted(cells, key=lambda cell: (positions.get(cell.id, len(matrix)), cell.id))


def with_recorded_archs(settings: Settings, cells: Sequence[Cell]) -> Settings:
    """Add an override for each cell to which today's settings would give other architectures."""
    overrides = list(settings.overrides)
    for cell, today in zip(cells, with_targets(cells, settings, []), strict=True):
        if cell.targets != today.targets:
            layer = Layer({"archs": cell.targets}, {"archs": Place("--locked")})
            overrides.append(Override(Selector({"id": [parse_test("id", cell.id)]}), layer))
    return replace(settings, overrides=tuple(overrides))
