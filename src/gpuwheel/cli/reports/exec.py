"""Shows the result of `exec` as JSON. As text, the commands' own output is the result."""

from dataclasses import asdict

from gpuwheel.pipeline.exec import ExecOutcome, ExecReport


def exec_json(report: ExecReport) -> dict[str, object]:
    """Return the object of `exec --json`."""
    return {"runs": [_outcome_json(outcome) for outcome in report.outcomes]}


def _outcome_json(outcome: ExecOutcome) -> dict[str, object]:
    return {
        "cell": outcome.item.cell.id,
        "task": outcome.item.task,
        "status": outcome.status,
        "folder": str(outcome.folder) if outcome.folder else None,
        "steps": asdict(outcome.steps) if outcome.steps else None,
    }
