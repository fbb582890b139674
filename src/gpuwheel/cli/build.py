"""gpuwheel build"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gpuwheel.build.cell import Built, Failed, Outcome
from gpuwheel.build.matrix import build_cells
from gpuwheel.build.run import buildable
from gpuwheel.cli import output
from gpuwheel.cli.progress import Lines, showing_progress
from gpuwheel.cli.request import open_request, require_cells, shared_options
from gpuwheel.cli.running import start_run
from gpuwheel.core.files import shown_path


@click.command("build")
@click.argument("source", required=False)
@click.option(
    "--out",
    "-o",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="wheelhouse",
    show_default=True,
    help="The folder for the wheels, their records and the logs.",
)
@shared_options
def command(source: str | None, out: Path, **options: Any) -> int:
    """Provision, compile, repair, stamp and check each cell.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10.
    """
    outcomes: list[Outcome] = []
    with open_request(source, options) as request:
        require_cells(request.plan)
        cells = buildable(request.plan.cells, Lines())
        with showing_progress(cells) as progress, start_run(request, options, progress, {out}) as run:
            for outcome in build_cells(run, cells, out, {}):
                progress.end_cell(outcome.cell, "built" if isinstance(outcome, Built) else "failed", outcome.log)
                outcomes.append(outcome)
    outcomes.sort(key=lambda outcome: cells.index(outcome.cell))
    built = [outcome for outcome in outcomes if isinstance(outcome, Built)]
    failed = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
    _show_failures(failed)
    output.say("")
    heading = ("cell", "wheel", "size", "time", "steps reused")
    output.show_table([heading, *map(_row, outcomes)], err=options["as_json"])
    if options["as_json"]:
        output.show_json({"wheels": list(map(_built_json, built)), "failed": list(map(_failed_json, failed))})
    return 1 if failed else 0


def _show_failures(failed: Sequence[Failed]) -> None:
    for failure in failed:
        headline, _, excerpt = failure.error.partition("\n")
        details = (excerpt, failure.fix, f"The full log is {shown_path(failure.log)}")
        output.fail(f"{failure.cell.id}: {headline}", "\n".join(filter(None, details)))


def _row(outcome: Outcome) -> tuple[str, ...]:
    time = output.duration(outcome.seconds)
    if isinstance(outcome, Failed):
        return outcome.cell.id, "FAILED", "", time, ""
    tally = outcome.tally
    steps = f"{tally.reused} of {tally.reused + tally.ran}"
    return outcome.cell.id, outcome.wheel.name, output.size(outcome.wheel.stat().st_size), time, steps


def _built_json(built: Built) -> dict[str, object]:
    return {
        "cell": built.cell.id,
        "path": str(built.wheel),
        "sha256": built.sha256,
        "record": str(built.record),
        "log": str(built.log),
        "seconds": round(built.seconds, 1),
        "steps": {"ran": built.tally.ran, "reused": built.tally.reused, "unsplit": built.tally.unsplit},
    }


def _failed_json(failed: Failed) -> dict[str, object]:
    return {"cell": failed.cell.id, "error": failed.error, "fix": failed.fix, "log": str(failed.log)}
