"""gpuwheel build"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gpuwheel.build.container.places import place_cells, written_folders
from gpuwheel.build.matrix import build_cells
from gpuwheel.build.run import buildable
from gpuwheel.build.wheelhouse import Built, Failed, Outcome
from gpuwheel.cli import output
from gpuwheel.cli.containers import reopening
from gpuwheel.cli.missing import check_pypi_cells, index_option, missing_option, narrowed, require_work
from gpuwheel.cli.options import match_option, shared_options, source_argument, together
from gpuwheel.cli.progress import Lines, showing_progress, shown_source, steps_json
from gpuwheel.cli.request import Request, open_request
from gpuwheel.cli.running import compile_options, start_run
from gpuwheel.cli.wheels import annotate, show_findings
from gpuwheel.core import units
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import OutOfTime, UsageError
from gpuwheel.core.events import StepFinished
from gpuwheel.core.files import require_writable, shown_path
from gpuwheel.ledger.builds import BuildRecord, newest_records

build_options = together(
    click.option(
        "--out",
        "-o",
        type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
        default="wheelhouse",
        show_default=True,
        help="The folder for the wheels, their records and the logs.",
    ),
    missing_option,
    compile_options,
)


@click.command("build")
@source_argument
@click.option(
    "--locked",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="RECORD",
    help="Build the cell of this ledger record with the very same tools. A folder stands for its records.",
)
@shared_options
@match_option
@build_options
@index_option
def command(source: str | None, locked: Sequence[Path], **options: Any) -> int:
    """Provision, compile, repair, stamp and check each cell.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10.
    """
    if locked and options["match"] is not None:
        raise UsageError("--locked and --match each choose the tools, so give only one of them")
    records = newest_records(locked)
    cells = [Cell.from_json(record.cell) for record in records.values()]
    with open_request(source, options, cells) as request:
        status, result, _ = build_wheels(narrowed(request, options), options, records)
    if options["as_json"]:
        output.show_json(result)
    return status


def build_wheels(
    request: Request, options: dict[str, Any], records: Mapping[str, BuildRecord] | None = None
) -> tuple[int, dict[str, Any], dict[Path, str]]:
    """Return the exit status, the JSON object and the sha256 of each file that was made.

    All else is printed. `records` are those of --locked, by cell.
    """
    made: dict[Path, str] = {}
    outcomes: dict[Cell, Outcome] = {}
    out, records = options["out"], records or {}
    if not request.settings.build_wheels:
        message = f"the settings say that this project has no wheels{request.settings.where('build_wheels')}"
        raise UsageError(message, "Run its tasks with `gpuwheel exec --task NAME`.")
    require_work(request.plan)
    require_writable(out, "Choose another folder for the wheels with --out.")
    check_pypi_cells(request)
    cells = buildable(request.plan.cells, Lines())
    places = place_cells(cells, request.settings, request.base)
    locks = {cell: record.tools for cell, record in records.items()}
    try:
        with (
            showing_progress(cells, explain=options["explain"]) as progress,
            start_run(request, options, progress, {out, *written_folders(places)}) as run,
            closing(build_cells(run, places, out, locks, reopening(request, options, run))) as building,
        ):
            for outcome in building:
                progress.end_cell(outcome.cell, "built" if isinstance(outcome, Built) else "failed", outcome.log)
                outcomes[outcome.cell] = outcome
                if isinstance(outcome, Built):
                    made |= _files_of(outcome)
    except OutOfTime as error:
        result = _report(cells, outcomes, progress, as_json=options["as_json"])
        output.show_error(error)
        return error.exit_status, result, made
    result = _report(cells, outcomes, progress, as_json=options["as_json"])
    for built in (outcome for outcome in outcomes.values() if isinstance(outcome, Built)):
        record = records.get(built.cell.id)
        if record and record.sha256 not in (built.sha256, built.twin and built.twin.sha256):
            output.warn(f"{built.wheel.name} differs from the wheel in its record: the source or settings have changed")
    has_failed = any(isinstance(outcome, Failed) for outcome in outcomes.values())
    return int(has_failed), result, made


def _files_of(built: Built) -> dict[Path, str]:
    files = {built.wheel: built.sha256}
    if built.twin:
        files[built.twin.wheel] = built.twin.sha256
    if built.sdist:
        files[built.sdist.path] = built.sdist.sha256
    return files


def _report(
    cells: Sequence[Cell], outcomes: Mapping[Cell, Outcome], progress: Lines, *, as_json: bool
) -> dict[str, Any]:
    built = [outcome for cell in cells if isinstance(outcome := outcomes.get(cell), Built)]
    failed = [outcome for cell in cells if isinstance(outcome := outcomes.get(cell), Failed)]
    for outcome in built:
        show_findings(f"{outcome.cell.id}: ", outcome.findings)
    _show_failures(failed)
    for cell, ended in outcomes.items():
        annotate(cell.id, ended.findings)
    output.say("")
    rows = [_row(outcomes[cell]) if cell in outcomes else (cell.id, "unfinished", "", "", "") for cell in cells]
    output.show_table([("cell", "wheel", "size", "time", "steps reused"), *rows], err=as_json)
    for outcome in built:
        for path in _files_of(outcome):
            if path != outcome.wheel:
                click.echo(output.as_text(f"for PyPI: {path.name}"), err=as_json)
    return {
        "wheels": [entry for outcome in built for entry in _wheels_json(outcome, progress.steps[outcome.cell.id])],
        "sdist": next((str(outcome.sdist.path) for outcome in built if outcome.sdist), None),
        "failed": list(map(_failed_json, failed)),
        "unfinished": [cell.id for cell in cells if cell not in outcomes],
    }


def _show_failures(failed: Sequence[Failed]) -> None:
    """A cause that many cells share, such as a lost network, is told once."""
    by_cause = defaultdict(list)
    for failure in failed:
        by_cause[failure.error, failure.fix].append(failure)
    for first, *others in by_cause.values():
        headline, _, excerpt = first.error.partition("\n")
        cells = first.cell.id + f" and {units.count(len(others), 'other cell')}" * bool(others)
        details = (excerpt, first.fix, f"The full log is {shown_path(first.log)}")
        output.fail(f"{cells}: {headline}", "\n".join(filter(None, details)))


def _row(outcome: Outcome) -> tuple[str, ...]:
    time = units.duration(outcome.seconds)
    if isinstance(outcome, Failed):
        return outcome.cell.id, "FAILED", "", time, ""
    tally = outcome.tally
    steps = f"{tally.reused} of {tally.reused + tally.ran}"
    return outcome.cell.id, outcome.wheel.name, units.size(outcome.wheel.stat().st_size), time, steps


def _wheels_json(built: Built, steps: Sequence[StepFinished]) -> Iterator[dict[str, object]]:
    yield (entry := _built_json(built, steps) | {"twin": False})
    if twin := built.twin:
        yield entry | {"path": str(twin.wheel), "sha256": twin.sha256, "record": str(twin.record), "twin": True}


def _built_json(built: Built, steps: Sequence[StepFinished]) -> dict[str, object]:
    return {
        "cell": built.cell.id,
        "path": str(built.wheel),
        "sha256": built.sha256,
        "record": str(built.record),
        "log": str(built.log),
        "seconds": round(built.seconds, 1),
        "steps": steps_json(built.tally),
        "findings": list(map(asdict, built.findings)),
        "explanation": [
            {"source": shown_source(step.source), "step": step.step, "reused": step.reused, "reason": step.reason}
            for step in steps
        ],
    }


def _failed_json(failed: Failed) -> dict[str, object]:
    return {"cell": failed.cell.id, "error": failed.error, "fix": failed.fix, "log": str(failed.log)}
