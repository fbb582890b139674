"""Yanks published wheels, or undoes that."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit
from gpuwheel.pipeline.missing import open_destinations, with_index
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import ONLY_SETTINGS, open_request
from gpuwheel.publish.yank import YankedFile, yank


@dataclass(frozen=True)
class YankOptions:
    """Which wheels to yank or to unyank. Each field holds the flag of the same name."""

    yank: tuple[str, ...] = ()
    reason: str | None = None
    unyank: tuple[str, ...] = ()


@dataclass(frozen=True)
class YankReport:
    """The wheels whose state was changed, or would be in a dry run."""

    files: Sequence[YankedFile]
    state: str  # It is "yanked" or "unyanked".
    is_dry_run: bool


def yank_wheels(
    project: ProjectOptions,
    cells: CellOptions,
    options: YankOptions,
    emit: Emit,
    *,
    index: str | None,
    dry_run: bool,
) -> YankReport:
    """Yank or unyank the matching wheels, in `index` or else in every configured index."""
    if cells.only or cells.shard is not None:
        raise UsageError(
            "--only and --shard do not narrow --yank or --unyank",
            "Name the wheels with a glob, as in --yank 'demo-1.0+*-cp312-*'.",
        )
    if options.yank:
        patterns, state = options.yank, "yanked"
        reason = " ".join((options.reason or "").split())
    else:
        patterns, state = options.unyank, "unyanked"
        reason = None
    with (
        open_request(project, cells, emit, ONLY_SETTINGS) as request,
        open_destinations(with_index(request, index)) as destinations,
    ):
        files = yank(destinations, patterns, reason, emit, dry_run=dry_run)
    return YankReport(files, state, dry_run)
