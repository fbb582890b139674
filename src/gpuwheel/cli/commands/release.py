"""gpuwheel release"""

from pathlib import Path
from typing import Any

import click

from gpuwheel.cli import output
from gpuwheel.cli.commands.build import build_options, build_wheels
from gpuwheel.cli.commands.publish import is_due, publish_options, publish_wheels
from gpuwheel.cli.commands.test import run_tests, testing_options
from gpuwheel.cli.options import (
    cell_options,
    matrix_flags,
    project_options,
    selection_flags,
    source_argument,
)
from gpuwheel.ledger.copies import Changed
from gpuwheel.ledger.recorded_wheel import open_recorded_wheels, with_latest_runs
from gpuwheel.pipeline.missing import only_missing, open_destinations, with_index
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import Request, open_request


@click.command("release")
@project_options(source_argument, matrix_flags)
@cell_options(selection_flags)
@output.json_option
@build_options
@testing_options
@publish_options
def command(project: ProjectOptions, cells: CellOptions, **options: Any) -> int:
    """Build, test and publish, and stop at the first of them that fails.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10.
    """
    reply: dict[str, Any] = dict.fromkeys(("build", "test", "publish"))
    source = project.source
    options |= vars(project) | vars(cells)
    with open_request(project, cells, output.show_event) as request:
        status = _release(with_index(request, options["index"]), source, options, reply)
    if options["as_json"]:
        output.show_json(reply)
    return status


def _release(
    request: Request, source: str | None, options: dict[str, Any], reply: dict[str, Any]
) -> int:
    with open_destinations(
        request
    ) as destinations:  # so that a missing token is found before hours of building
        for destination in () if options["dry_run"] else destinations:
            if is_due(destination.settings, options):
                destination.target.require_access()
    wanted = (
        only_missing(request, options["index"], options["cache_dir"], options["out"])
        if options["missing"]
        else request
    )
    status, reply["build"], made = build_wheels(wanted, source, options)
    if status:
        return status
    # Only what this run has built: the output folder may still hold other versions.
    paths = [Path(wheel["path"]) for wheel in reply["build"]["wheels"]]
    recorded_wheels = open_recorded_wheels(paths, request.settings)
    for recorded_wheel in recorded_wheels:
        if recorded_wheel.sha256 != made[recorded_wheel.path]:
            raise Changed(recorded_wheel.path, "it was built")
    status, reply["test"] = run_tests(request, recorded_wheels, options)
    if status and "tests" not in options["skip_gate"]:
        output.say("Nothing was published.")
        return status
    status, reply["publish"] = publish_wheels(
        request, with_latest_runs(recorded_wheels), options, made
    )
    return status
