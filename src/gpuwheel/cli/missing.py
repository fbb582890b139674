"""Where the targets bear on the plan: --missing and --index. `plan` loads this, so slow imports wait for their use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuwheel.cli import output
from gpuwheel.cli.folders import cache_dir, tools_dir
from gpuwheel.cli.request import Request, require_cells
from gpuwheel.core.errors import UsageError
from gpuwheel.core.host import cancelling
from gpuwheel.matrix.plan import Plan
from gpuwheel.matrix.resolve import Skipped
from gpuwheel.publish.variant import other_cuda, require_one_variant
from gpuwheel.settings.targets import TargetSettings, address_problem, for_pypi
from gpuwheel.settings.template import Template

if TYPE_CHECKING:
    from gpuwheel.publish.targets.destination import Destination

_NOT_MISSING = "no target lacks it"

missing_option = click.option(
    "--missing", is_flag=True, help="Only for what the publishing targets lack."
)
index_option = click.option(
    "--index", metavar="DIR_OR_S3_URL", help="This index, in place of the configured targets."
)


def with_index(request: Request, index: str | None) -> Request:
    """An index that the settings also name keeps its keys."""
    if index is None:
        return request
    from gpuwheel.publish.targets.destination import locate

    if problem := address_problem(index, web=False):
        raise UsageError(f"{problem} (--index)")
    url, settings = locate(index, Path.cwd()), request.settings
    same = [
        t
        for t in settings.publish
        if t.to == "index" and t.url and locate(t.url.text, request.base) == url
    ]
    return replace(
        request,
        settings=replace(settings, publish=tuple(same) or (TargetSettings(url=Template(url)),)),
    )


@contextmanager
def open_destinations(request: Request) -> Iterator[list["Destination"]]:
    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.net.uv import Uv
    from gpuwheel.publish.targets.destination import open_destination

    if not request.settings.publish:
        raise UsageError(
            "there is no publishing target",
            "Pass --index DIR_OR_S3_URL, or add a [[publish]] table.",
        )
    if not (tables := [table for table in request.settings.publish if not table.is_off]):
        raise UsageError(
            f"every publishing target is switched off{request.settings.publish[0].where('when')}"
        )
    with cancelling(LocalHost()) as host:
        uv = Uv(host, tools_dir() / "uv")
        yield [open_destination(table, request.settings, request.base, uv) for table in tables]


def only_missing(request: Request, options: dict[str, Any] | None = None) -> Request:
    """The plan, cut down to the cells that some target lacks. `options` may give --index, --out and --cache-dir."""
    from gpuwheel.build.run import Source, identify
    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.publish.missing import ProjectVersion, lacking_cells

    options = options or {}
    asking, plan = with_index(request, options.get("index")), request.plan
    chosen_cache = options.get("cache_dir") or os.environ.get("GPUWHEEL_CACHE_DIR")
    cache = cache_dir(Path(chosen_cache) if chosen_cache else None)
    without = {Path(options.get("out", "wheelhouse")).resolve()}
    source = Source(request.location, request.subdirectory, request.patches, without)
    with open_destinations(asking) as destinations, cancelling(LocalHost()) as host:
        name, version, commit = identify(source, request.settings, tools_dir(), cache, host)
        if version is None:
            raise UsageError(
                "--missing needs the version, which this project works out only while it builds",
                "Set `version-command` to a command that prints it.",
            )
        lacking = lacking_cells(
            destinations, plan.cells, ProjectVersion(name, version, commit), request.settings
        )
    skipped = (
        Skipped(cell, _NOT_MISSING, chosen=True) for cell in plan.cells if cell not in lacking
    )
    cells = tuple(cell for cell in plan.cells if cell in lacking)
    return replace(request, plan=replace(plan, cells=cells, skipped=(*plan.skipped, *skipped)))


def narrowed(request: Request, options: dict[str, Any]) -> Request:
    """For a command that has --index only for the sake of --missing."""
    if options["index"] is not None and not options["missing"]:
        raise UsageError("--index says where --missing looks, so it needs --missing")
    return only_missing(request, options) if options["missing"] else request


def require_work(plan: Plan) -> None:
    if not plan.cells and any(skip.reason == _NOT_MISSING for skip in plan.skipped):
        raise UsageError("there is nothing to build: no target lacks a cell")
    require_cells(plan)


def check_pypi_cells(request: Request) -> None:
    """Say before the build what `publish` would say after it."""
    require_one_variant(request.plan.cells, request.settings)
    reasons = (
        other_cuda(cell) for cell in request.plan.cells if for_pypi(cell, request.settings.publish)
    )
    if reason := next(filter(None, reasons), None):
        output.warn(
            reason, "`publish` will refuse it for PyPI, unless it is given --skip-gate pypi-cuda."
        )
