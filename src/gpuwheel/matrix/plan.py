"""The plan: every cell to build, and the reason for each combination that is not built."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpuwheel.core import compat
from gpuwheel.core.cell import CPU, Accelerator, Cell, Platform
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.matrix.labels import check_labels
from gpuwheel.matrix.reduce import collapse, cover
from gpuwheel.matrix.resolve import Skipped, choose_tools, with_targets
from gpuwheel.settings.model import Settings
from gpuwheel.sources.project import Project, allows_python

MAX_COMBINATIONS = 50_000
NOT_ONLY = "it does not match --only"
ANOTHER_SHARD = "another shard has it"


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    skipped: tuple[Skipped, ...]
    warnings: tuple[str, ...]
    is_idle_shard: bool = False  # other shards have all the cells that this machine could build


def make_plan(
    settings: Settings, project: Project, only: Sequence[str] = (), *, strict: bool = False
) -> Plan:
    """Expand `settings`. `only` holds globs of cell ids, and picks from the finished matrix."""
    problems: list[UsageError] = []
    whole = _expand(settings, project, problems, strict=strict, judges_targets=not only)
    skipped = list(whole.skipped)
    cells = pick(list(whole.cells), only, skipped)
    if only:  # --arch need not suit the cells that are left out
        cells = with_targets(cells, settings, problems)
    problems += check_labels(cells, settings)
    if problems:
        raise SettingsError(problems)
    return Plan(tuple(cells), tuple(skipped), whole.warnings)


def whole_matrix(settings: Settings, project: Project) -> tuple[Cell, ...]:
    """Return the cells before --only and --shard. Settings that give no matrix have none."""
    try:
        return _expand(settings, project, [], strict=False, judges_targets=False).cells
    except UsageError:
        return ()


def _expand(
    settings: Settings,
    project: Project,
    problems: list[UsageError],
    *,
    strict: bool,
    judges_targets: bool,
) -> Plan:
    cells: list[Cell] = []
    skipped: list[Skipped] = []
    guesses: dict[str, None] = {}
    unsupported = {
        python
        for python in _pythons(settings)
        if not allows_python(project.requires_python, python)
    }
    for row in _combinations(settings, project):
        for outcome in choose_tools(row, settings, guesses):
            cell, impossible = (
                (outcome.cell, outcome) if isinstance(outcome, Skipped) else (outcome, None)
            )
            if unsupported and cell.python in unsupported:
                impossible = Skipped(cell, f"the project requires Python {project.requires_python}")
            if skip := ruled_out(cell, settings) or impossible:
                skipped.append(skip)
            else:
                cells.append(cell)
    newest = compat.known_pythons()[-1]
    for python in sorted({cell.python for cell in cells if cell.python.minor > newest.minor}):
        guesses[f"Python {python} is newer than gpuwheel's data; trying it"] = None
    gaps = [*_gaps(cells, skipped), *_overruled(settings, cells)]

    problems += [UsageError(gap, "--strict makes this an error.") for gap in gaps if strict]
    cells = with_targets(cells, settings, problems if judges_targets else [])
    if (abi3 := abi3_of(settings, project)) or settings.stable_abi:
        cells = collapse(cells, abi3, settings.stable_abi, skipped, is_abi_none=project.is_abi_none)
    if settings.reduce == "cover":
        cells = cover(cells, skipped)
    if settings.expect_cells not in (None, len(cells)):
        message = f"the matrix has {len(cells)} cells, not {settings.expect_cells}{settings.where('expect_cells')}"
        problems.append(UsageError(message, "If that is what you meant, change the number."))
    return Plan(tuple(cells), tuple(skipped), (*guesses, *gaps))


def abi3_of(settings: Settings, project: Project) -> bool | Python:
    return project.abi3 if settings.abi3 is None else settings.abi3


def _pythons(settings: Settings) -> tuple[Python, ...]:
    return settings.python or (Python(sys.version_info.minor),)


def _combinations(settings: Settings, project: Project) -> Iterator[list[Cell]]:
    """Every combination, in rows that differ only in Python."""
    if project.needs_torch and not settings.torch:
        raise UsageError(
            "the project builds against torch, and the settings do not say which",
            'Pass --torch 2.11, or set torch = ["2.10", "2.11"].',
        )
    platforms = settings.platforms or (Platform.current() or Platform.LINUX_X86_64,)
    pythons = _pythons(settings)
    abis = settings.cxx11_abi or (None,)
    pairs = (
        (torch, rest)
        for torch in settings.torch or (None,)
        for rest in _accelerators(torch, settings)
    )
    stacks = list(
        dict.fromkeys((torch and replace(torch, build=""), *rest) for torch, rest in pairs)
    )
    if not stacks:
        raise UsageError(
            "there is nothing to build: the settings name no `cuda`, `rocm` or `torch`",
            "Pass --cuda 13.0, or for a torch extension --torch 2.11.",
        )
    if (count := math.prod(map(len, (platforms, stacks, abis, pythons)))) > MAX_COMBINATIONS:
        raise UsageError(f"the axes make {count:,} combinations; the limit is {MAX_COMBINATIONS:,}")
    for platform, (torch, accelerator, toolkit), abi in itertools.product(platforms, stacks, abis):
        yield [Cell(python, torch, accelerator, abi, platform, toolkit) for python in pythons]


def _accelerators(
    torch: Torch | None, settings: Settings
) -> list[tuple[Accelerator, Release | None]]:
    """Each label, with the toolkit that it was written as."""
    if torch and torch.build:
        named = Accelerator.parse(torch.build)
        return [(replace(named, version=named.version and named.version.series), named.version)]
    cudas = settings.cuda or ()
    if (
        settings.cuda is None
        and not settings.rocm
        and torch
        and (facts := compat.torch_facts(torch))
    ):
        cudas = (facts.pypi_cuda,)
    return [
        *((Accelerator("cuda", cuda.series), cuda) for cuda in cudas),
        *((Accelerator("rocm", rocm.series), rocm) for rocm in settings.rocm),
        *([(CPU, None)] if settings.cpu else []),
    ]


def ruled_out(cell: Cell, settings: Settings) -> Skipped | None:
    if any(selector.matches(cell) for selector in settings.exclude):
        return Skipped(cell, "it matches `exclude`", chosen=True)
    if settings.only and not any(selector.matches(cell) for selector in settings.only):
        return Skipped(cell, "it does not match `only`", chosen=True)
    return None


def _gaps(cells: Sequence[Cell], skipped: Sequence[Skipped]) -> list[str]:
    """The axis values that yield no cell, unless the settings themselves rule out all of their cells."""
    present = {value for cell in cells for value in cell.axis_values}
    # Combinations share their values, and hashing each again would take longer than all the rest.
    last = {
        id(pair[1]): (pair, skip.reason)
        for skip in skipped
        if not skip.chosen
        for pair in skip.cell.axis_values
    }
    missing = {pair: reason for pair, reason in last.values() if pair not in present}
    return [
        f"{value.title if isinstance(value, Accelerator) else f'{axis} {value}'} yields no cell: {reason}"
        for (axis, value), reason in missing.items()
        if cells and value is not None
    ]


def _overruled(settings: Settings, cells: Sequence[Cell]) -> list[str]:
    if not (settings.torch and all(torch.build for torch in settings.torch)):
        return []
    named = {Accelerator("cuda", cuda.series) for cuda in settings.cuda or ()}
    named |= {Accelerator("rocm", rocm.series) for rocm in settings.rocm}
    unused = sorted(label.title for label in named - {cell.accelerator for cell in cells})
    return [f"{title} yields no cell: each torch names its own build" for title in unused]


def matches_only(cell: Cell, globs: Sequence[str]) -> bool:
    """Whether --only, given these globs or none, takes the cell."""
    return not globs or any(fnmatchcase(cell.id, glob.lower()) for glob in globs)


def pick(cells: list[Cell], globs: Sequence[str], skipped: list[Skipped]) -> list[Cell]:
    if not globs:
        return cells
    picked = [cell for cell in cells if matches_only(cell, globs)]
    if cells and not picked:
        raise UsageError(
            f"--only {','.join(globs)} matches no cell",
            f"It takes globs of whole ids, such as {cells[0].id}.",
        )
    kept = set(picked)
    skipped += [Skipped(cell, NOT_ONLY, chosen=True) for cell in cells if cell not in kept]
    return picked
