"""gpuwheel build"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from gpuwheel.build.container.places import place_cells, written_folders
from gpuwheel.build.matrix import build_cells
from gpuwheel.build.run import buildable
from gpuwheel.build.wheelhouse import Built
from gpuwheel.cli import output
from gpuwheel.cli.containers import reopening
from gpuwheel.cli.options import (
    cell_options,
    index_flag,
    match_flag,
    matrix_flags,
    missing_flag,
    project_options,
    selection_flags,
    source_argument,
    together,
)
from gpuwheel.cli.progress import Lines, showing_progress
from gpuwheel.cli.reports.build import BuildReport
from gpuwheel.cli.running import compile_options, start_run
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import OutOfTime, UsageError
from gpuwheel.core.files import require_writable
from gpuwheel.ledger.builds import BuildRecord, newest_records
from gpuwheel.pipeline.missing import (
    check_pypi_cells,
    only_missing,
    require_missing_for_index,
    require_work,
)
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import Request, open_request
from gpuwheel.settings.model import Settings

build_options = together(
    click.option(
        "--out",
        "-o",
        type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
        default="wheelhouse",
        show_default=True,
        help="The folder for the wheels, their records and the logs.",
    ),
    click.option(
        "--keep",
        is_flag=True,
        help="Keep a failed cell's tree, and print how to open a shell there.",
    ),
    missing_flag,
    compile_options,
)


@click.command("build")
@click.option(
    "--locked",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="RECORD",
    help="Build the cell of this ledger record with the very same tools. A folder stands for its records.",
)
@project_options(source_argument, matrix_flags)
@cell_options(selection_flags, match_flag)
@output.json_option
@build_options
@index_flag
def command(
    project: ProjectOptions, cells: CellOptions, locked: Sequence[Path], **options: Any
) -> int:
    """Provision, compile, repair, stamp and check each cell.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10.
    """
    source = project.source
    options |= vars(project) | vars(cells)
    if locked and options["match"] is not None:
        raise UsageError("--locked and --match each choose the tools, so give only one of them")
    records = newest_records(locked)
    recorded = [Cell.from_json(record.cell) for record in records.values()]
    with open_request(project, cells, output.show_event, recorded=recorded) as request:
        require_missing_for_index(options["index"], missing=options["missing"])
        wanted = request
        if options["missing"]:
            wanted = only_missing(request, options["index"], options["cache_dir"], options["out"])
        status, result, _ = build_wheels(wanted, source, options, records)
    if options["as_json"]:
        output.show_json(result)
    return status


def build_wheels(
    request: Request,
    source: str | None,
    options: dict[str, Any],
    records: Mapping[str, BuildRecord] | None = None,
) -> tuple[int, dict[str, Any], dict[Path, str]]:
    """Return the exit status, the JSON object and the sha256 of each file that was made.

    All else is printed. `records` are those of --locked, by cell.
    """
    out, records = options["out"], records or {}
    if not request.settings.build_wheels:
        message = f"the settings say that this project has no wheels{request.settings.where('build_wheels')}"
        raise UsageError(message, "Run its tasks with `gpuwheel exec --task NAME`.")
    require_work(request.plan)
    require_writable(out, "Choose another folder for the wheels with --out.")
    check_pypi_cells(request, output.show_event)
    cells = buildable(request.plan.cells, Lines())
    places = place_cells(cells, request.settings, request.base)
    locks = {cell: record.tools for cell, record in records.items()}
    stop: OutOfTime | KeyboardInterrupt | None = None
    with showing_progress(cells, explain=options["explain"]) as progress:
        report = BuildReport(cells, progress, _exec_command(source, options))
        try:
            with (
                start_run(request, options, progress, {out, *written_folders(places)}) as run,
                closing(
                    build_cells(run, places, out, locks, reopening(request, options, run))
                ) as building,
            ):
                for outcome in building:
                    report.add(outcome)
        except (OutOfTime, KeyboardInterrupt) as error:
            stop = error
    report.show(on_stderr=options["as_json"])
    if isinstance(stop, KeyboardInterrupt):
        raise stop
    made = {path: sha256 for built in report.built for path, sha256 in built.files.items()}
    if stop:
        output.show_error(stop)
        return stop.exit_status, report.to_json(), made
    for built in report.built:
        record = records.get(built.cell.id)
        if record and record.sha256 not in built.files.values():
            output.warn(
                f"{built.wheel.name} differs from the wheel in its record: the source or settings have changed"
            )
    _suggest_stable_abi(request.settings, report.built)
    return (1 if report.failed else 0), report.to_json(), made


def _suggest_stable_abi(settings: Settings, built: Sequence[Built]) -> None:
    """Only the plan can collapse torches, since that changes a wheel's name and its place in an index."""
    if settings.stable_abi or "stable_abi" in settings.places or len(settings.torch) < 2:
        return
    with_torch = [each for each in built if each.cell.torch]
    if with_torch and all(each.uses_stable_abi for each in with_torch):
        output.say(
            "The wheels use only torch's stable ABI. With `stable-abi = true`, one serves every later torch."
        )


def _exec_command(source: str | None, options: dict[str, Any]) -> list[str]:
    """Return the start of a command that gives `exec` the source and the settings of this build."""
    words = ["gpuwheel", "exec"]
    if source:
        words.append(source)
    for flag in ("config", "profile", "match", "cache-dir"):
        value = options.get(flag.replace("-", "_"))
        if value:
            words.append(f"--{flag}={value}")
    for flag in ("python", "torch", "cuda", "rocm", "arch", "env"):
        words += [f"--{flag}={value}" for value in options[flag]]
    if options["offline"]:
        words.append("--offline")
    return words
