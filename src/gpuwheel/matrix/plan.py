"""Makes the plan: every cell to build, and the reason for each combination that is skipped."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpuwheel.core import compat
from gpuwheel.core.cell import CPU, Accelerator, Cell, Platform
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.matrix.combining import combining_problems, combining_warnings
from gpuwheel.matrix.labels import check_labels
from gpuwheel.matrix.own_torch import refused_torch_warnings
from gpuwheel.matrix.reduce import collapse, cover
from gpuwheel.matrix.resolve import Skipped, choose_tools, with_targets
from gpuwheel.settings.model import Settings
from gpuwheel.sources.project import Project, allows_python

MAX_COMBINATIONS = 50_000
NOT_ONLY = "it does not match --only"
ANOTHER_SHARD = "another shard has it"


class NoCellMatches(UsageError):
    """--only, or a requirement's marker, takes none of a project's cells."""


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
    warnings = (*whole.warnings, *refused_torch_warnings(cells, settings, project))
    if settings.combine:
        problems += combining_problems(whole.cells, settings)
        warnings += tuple(combining_warnings(whole.cells))
    if problems:
        raise SettingsError(problems)
    return Plan(tuple(cells), tuple(skipped), warnings)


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
    """Return the whole matrix, and add whatever is wrong with it to `problems`."""
    guesses: dict[str, None] = {}  # warnings, in order and without repeats
    cells, skipped = _possible_cells(settings, project, guesses)
    newest = compat.known_pythons()[-1]
    for python in sorted({cell.python for cell in cells if cell.python.minor > newest.minor}):
        guesses[f"Python {python} is newer than gpuwheel's data; trying it"] = None
    gaps = [*_gaps(cells, skipped), *_overruled(settings, cells)]
    if strict:
        problems += [UsageError(gap, "--strict makes this an error.") for gap in gaps]

    cells = with_targets(cells, settings, problems if judges_targets else [])
    abi3 = abi3_of(settings, project)
    if abi3 or settings.stable_abi:
        cells = collapse(cells, abi3, settings.stable_abi, skipped, is_abi_none=project.is_abi_none)
    if settings.reduce == "cover":
        cells = cover(cells, skipped)
    if settings.expect_cells not in (None, len(cells)):
        place = settings.where("expect_cells")
        message = f"the matrix has {len(cells)} cells, not {settings.expect_cells}{place}"
        if _has_new_torch(settings) and not strict:  # Nobody has changed the settings.
            gaps.append(f"{message}, since it has a new torch")
        else:
            problems.append(UsageError(message, "If that is what you meant, change the number."))
    return Plan(tuple(cells), tuple(skipped), (*guesses, *gaps))


def _has_new_torch(settings: Settings) -> bool:
    """Whether the settings take in a torch that only the package index has told of."""
    new = {torch.series for torch in compat.new_torches()}
    return any(torch.release.series in new for torch in settings.torch)


def _possible_cells(
    settings: Settings, project: Project, guesses: dict[str, None]
) -> tuple[list[Cell], list[Skipped]]:
    """Sort all combinations of the axes into those that can be built and those that are skipped."""
    cells: list[Cell] = []
    skipped: list[Skipped] = []
    allowed = project.requires_python
    unsupported = {python for python in pythons_of(settings) if not allows_python(allowed, python)}
    for row in _combinations(settings, project):
        for outcome in choose_tools(row, settings, guesses):
            cell = outcome.cell if isinstance(outcome, Skipped) else outcome
            excluded = ruled_out(cell, settings)
            if excluded:
                skipped.append(excluded)
            elif unsupported and cell.python in unsupported:
                skipped.append(Skipped(cell, f"the project requires Python {allowed}"))
            elif isinstance(outcome, Skipped):
                skipped.append(outcome)
            else:
                cells.append(cell)
    return cells, skipped


def abi3_of(settings: Settings, project: Project) -> bool | Python:
    """Return the `abi3` setting, or else what the project says."""
    if settings.abi3 is None:
        return project.abi3
    return settings.abi3


def pythons_of(settings: Settings) -> tuple[Python, ...]:
    return settings.python or (Python(sys.version_info.minor),)


def platforms_of(settings: Settings) -> tuple[Platform, ...]:
    return settings.platforms or (Platform.current() or Platform.LINUX_X86_64,)


def _combinations(settings: Settings, project: Project) -> Iterator[list[Cell]]:
    """Yield every combination of the axes, in rows that differ only in Python."""
    if project.needs_torch and not settings.torch:
        raise UsageError(
            "the project builds against torch, and the settings do not say which",
            'Pass --torch 2.11, or set torch = ["2.10", "2.11"].',
        )
    platforms = platforms_of(settings)
    pythons = pythons_of(settings)
    abis = settings.cxx11_abi or (None,)
    stacks = _stacks(settings)
    if not stacks:
        raise UsageError(
            "there is nothing to build: the settings name no `cuda`, `rocm` or `torch`",
            "Pass --cuda 13.0, or for a torch extension --torch 2.11.",
        )
    count = len(platforms) * len(stacks) * len(abis) * len(pythons)
    if count > MAX_COMBINATIONS:
        raise UsageError(f"the axes make {count:,} combinations; the limit is {MAX_COMBINATIONS:,}")
    for platform, (torch, accelerator, toolkit), abi in itertools.product(platforms, stacks, abis):
        yield [Cell(python, torch, accelerator, abi, platform, toolkit) for python in pythons]


def _stacks(settings: Settings) -> list[tuple[Torch | None, Accelerator, Release | None]]:
    """Return each pair of torch and accelerator once, with its toolkit."""
    stacks = []
    for torch in settings.torch or (None,):
        # The cu128 of 2.8.0+cu128 becomes the cell's accelerator.
        bare = replace(torch, build="") if torch else None
        for accelerator, toolkit in _accelerators(torch, settings):
            stacks.append((bare, accelerator, toolkit))
    return list(dict.fromkeys(stacks))


def _accelerators(
    torch: Torch | None, settings: Settings
) -> list[tuple[Accelerator, Release | None]]:
    """Return each accelerator, such as cu128, with its version as written, such as 12.8.1."""
    if torch and torch.build:
        named = Accelerator.parse(torch.build)
        if named.version is None:
            return [(named, None)]
        return [(Accelerator(named.kind, named.version.series), named.version)]
    cudas = settings.cuda or ()
    if torch and settings.cuda is None and not settings.rocm:
        facts = compat.torch_facts(torch)
        if facts:
            cudas = (facts.pypi_cuda,)
    accelerators: list[tuple[Accelerator, Release | None]] = []
    accelerators += [(Accelerator("cuda", cuda.series), cuda) for cuda in cudas]
    accelerators += [(Accelerator("rocm", rocm.series), rocm) for rocm in settings.rocm]
    if settings.cpu:
        accelerators.append((CPU, None))
    return accelerators


def ruled_out(cell: Cell, settings: Settings) -> Skipped | None:
    """Return why `exclude` or `only` rules out the cell, or None if neither does."""
    if any(selector.matches(cell) for selector in settings.exclude):
        return Skipped(cell, "it matches `exclude`", is_deliberate=True)
    if settings.only and not any(selector.matches(cell) for selector in settings.only):
        return Skipped(cell, "it does not match `only`", is_deliberate=True)
    return None


def _gaps(cells: Sequence[Cell], skipped: Sequence[Skipped]) -> list[str]:
    """Warn of each axis value that yields no cell, unless the settings chose to skip its cells."""
    if not cells:
        return []
    # Combinations share their values, so the identity of each stands in for its slow hash.
    last_reasons = {}
    for skip in skipped:
        if not skip.is_deliberate:
            for axis, value in skip.cell.axis_values:
                last_reasons[id(value)] = ((axis, value), skip.reason)
    present: set[tuple[str, object]] = set()
    for cell in cells:
        present.update(cell.axis_values)

    gaps = []
    for (axis, value), reason in dict(last_reasons.values()).items():
        if value is None or (axis, value) in present:
            continue
        title = value.title if isinstance(value, Accelerator) else f"{axis} {value}"
        gaps.append(f"{title} yields no cell: {reason}")
    return gaps


def _overruled(settings: Settings, cells: Sequence[Cell]) -> list[str]:
    """Warn of each `cuda` or `rocm` that is unused because every torch names its own build."""
    if not (settings.torch and all(torch.build for torch in settings.torch)):
        return []
    named = {Accelerator("cuda", cuda.series) for cuda in settings.cuda or ()}
    named |= {Accelerator("rocm", rocm.series) for rocm in settings.rocm}
    unused = sorted(each.title for each in named - {cell.accelerator for cell in cells})
    return [f"{title} yields no cell: each torch names its own build" for title in unused]


def matches_only(cell: Cell, globs: Sequence[str]) -> bool:
    """Whether --only, given these globs or none, takes the cell."""
    return not globs or any(fnmatchcase(cell.id, glob.lower()) for glob in globs)


def pick(cells: list[Cell], globs: Sequence[str], skipped: list[Skipped]) -> list[Cell]:
    """Return the cells that --only takes, and add the others to `skipped`."""
    if not globs:
        return cells
    picked = [cell for cell in cells if matches_only(cell, globs)]
    if cells and not picked:
        raise NoCellMatches(
            f"--only {','.join(globs)} matches no cell",
            f"It takes globs of whole ids, such as {cells[0].id}.",
        )
    kept = set(picked)
    skipped += [Skipped(cell, NOT_ONLY, is_deliberate=True) for cell in cells if cell not in kept]
    return picked
