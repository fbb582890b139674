"""gpuwheel release"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpuwheel.cli import output
from gpuwheel.cli.commands.build import build_options, build_wheels
from gpuwheel.cli.commands.publish import publish_flags
from gpuwheel.cli.commands.test import runner_flags
from gpuwheel.cli.options import (
    cell_options,
    matrix_flags,
    option_group,
    project_options,
    selection_flags,
    source_argument,
)
from gpuwheel.cli.reports.publish import publish_json, show_publish_report
from gpuwheel.cli.reports.test import show_test_report, test_json
from gpuwheel.ledger.copies import Changed
from gpuwheel.ledger.recorded_wheel import open_recorded_wheels, with_latest_runs
from gpuwheel.pipeline.missing import only_missing, with_index
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.publish import PublishOptions, publish_wheels, require_access
from gpuwheel.pipeline.request import Request, open_request
from gpuwheel.pipeline.test import TestOptions, run_tests


@click.command("release")
@project_options(source_argument, matrix_flags)
@cell_options(selection_flags)
@output.json_option
@build_options
@option_group("testing", TestOptions, runner_flags)
@option_group("publishing", PublishOptions, publish_flags)
def command(project: ProjectOptions, cells: CellOptions, **options: Any) -> int:
    """Build, test and publish, and stop at the first of them that fails.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10.
    """
    reply: dict[str, Any] = dict.fromkeys(("build", "test", "publish"))
    source = project.source
    options |= (
        vars(project) | vars(cells) | vars(options["publishing"]) | {"missing": options["missing"]}
    )
    with open_request(project, cells, output.show_event) as request:
        status = _release(with_index(request, options["index"]), source, options, reply)
    if options["as_json"]:
        output.show_json(reply)
    return status


def _release(
    request: Request, source: str | None, options: dict[str, Any], reply: dict[str, Any]
) -> int:
    testing, publishing = options["testing"], options["publishing"]
    publishing = replace(publishing, missing=options["missing"])
    require_access(request, publishing)  # A missing token is found before hours of building.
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
    emit = output.show_event
    tested = run_tests(request, recorded_wheels, testing, emit, is_offline=options["offline"])
    show_test_report(tested, as_json=options["as_json"])
    status, reply["test"] = tested.exit_status, test_json(tested)
    if status and "tests" not in options["skip_gate"]:
        output.say("Nothing was published.")
        return status
    published = publish_wheels(request, with_latest_runs(recorded_wheels), publishing, emit, made)
    show_publish_report(published, as_json=options["as_json"])
    reply["publish"] = publish_json(published)
    return published.exit_status
