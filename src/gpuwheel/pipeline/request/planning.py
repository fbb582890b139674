"""Plans a request's cells, and cuts them down to a shard."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.matrix.combining import why_not_combined
from gpuwheel.matrix.plan import ANOTHER_SHARD, Plan, make_plan, whole_matrix
from gpuwheel.matrix.replay import replay_plan
from gpuwheel.matrix.resolve import Skipped
from gpuwheel.matrix.shards import Shard, sdist_maker
from gpuwheel.pipeline.request.model import Request
from gpuwheel.pipeline.stopping import IdleShard
from gpuwheel.settings.model import Settings


def require_cells(plan: Plan) -> None:
    """End the command if the plan has no cell."""
    if plan.is_idle_shard:
        raise IdleShard
    if not plan.cells:
        reasons = dict.fromkeys(skip.reason for skip in plan.skipped)
        message = "there is nothing to build: every combination is skipped"
        raise UsageError(message, "\n".join(reasons))


def with_plan(
    request: Request,
    settings: Settings,
    recorded: Sequence[Cell],
    planned: Callable[[Settings], bool],
) -> Request:
    """Return the request with `settings` and their plan, or raise all their problems at once."""
    plan, selection = request.plan, replace(request.selection, settings=settings)
    problems = list(_unknown_names(settings, request.base))
    try:
        if recorded:
            settings, plan = replay_plan(recorded, selection)
        elif planned(settings):
            strict = request.cell_options.strict
            plan = make_plan(settings, request.project, selection.only, strict=strict)
    except SettingsError as error:
        problems += error.problems
    except UsageError as error:
        problems.append(error)
    if len(problems) == 1:
        raise problems[0]
    if problems:
        raise SettingsError(problems)
    if settings.combine and plan.cells and not recorded:
        # A profile for the nightly torch inherits the setting, and has nothing to combine.
        can_combine = not all(map(why_not_combined, whole_matrix(settings, request.project)))
        settings = replace(settings, combine=can_combine)
    return replace(
        request, settings=settings, plan=plan, selection=selection, is_recorded=bool(recorded)
    )


def _unknown_names(settings: Settings, base: Path) -> Iterator[UsageError]:
    """Yield an error for each rule or file that the settings name, and that does not exist."""
    overridden = [settings.under(override.layer) for override in settings.overrides]
    for layer in (settings, *overridden):
        if layer.waive:
            from gpuwheel.checks.judge import require_rules  # It is slow to import.

            try:
                require_rules(layer.waive, layer.where("waive"))
            except UsageError as error:
                yield error
    for name in settings.patches:
        if not (base / name).is_file():
            message = f"the patch {name} does not exist{settings.where('patches')}"
            yield UsageError(message, "Its path is relative to the settings file.")


def only_shard(request: Request, shard: Shard, *, builds: bool) -> Request:
    """Return the request, cut down to one shard.

    A command that `builds` has work only for this machine's platform, and any other for all.
    """
    settings, plan, here = request.settings, request.plan, Platform.current()
    picked = shard.pick(plan.cells, settings)
    taken = tuple(cell for cell in plan.cells if cell in picked)
    rest = [cell for cell in plan.cells if cell not in picked]

    maker = sdist_maker(plan.cells, settings)
    if maker and (maker not in taken or (builds and maker.platform is not here)):
        targets = tuple(replace(target, sdist=False) for target in settings.publish)
        settings = replace(settings, publish=targets)

    is_idle = bool(rest) and not taken
    if builds and any(cell.platform is here for cell in rest):
        is_idle = all(cell.platform is not here for cell in taken)
    skipped = [Skipped(cell, ANOTHER_SHARD, is_deliberate=True) for cell in rest]
    plan = replace(plan, cells=taken, skipped=(*plan.skipped, *skipped), is_idle_shard=is_idle)
    selection = replace(request.selection, shard={cell.id for cell in taken})
    return replace(request, settings=settings, plan=plan, selection=selection)
