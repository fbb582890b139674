"""The outputs through which the workflow's first job tells the others what to do."""

import json
from collections.abc import Sequence

from gpuwheel.ci.jobs import STAGES, Job, RunPlan
from gpuwheel.core import compat
from gpuwheel.settings.model import Settings
from gpuwheel.settings.versions import OpenTorches


def plan_outputs(run_plan: RunPlan, settings: Settings, profile: str | None) -> dict[str, str]:
    """Return the value of each output. A stage's output is its matrix, or empty for no jobs."""
    outputs: dict[str, str] = {}
    for stage in STAGES:
        rows = [_matrix_row(job, settings) for job in run_plan.jobs if job.stage == stage]
        outputs[stage] = json.dumps(rows) if rows else ""
    outputs["profile"] = profile or ""
    outputs["publish"] = run_plan.publish
    outputs["cache"] = "restore" if run_plan.restores_cache else ""
    outputs["skip-gate"] = "tests" if run_plan.left_out else ""
    if isinstance(settings.torch, OpenTorches):
        outputs["newest-torch"] = str(compat.torch_releases()[-1].series)
    return outputs


def _matrix_row(job: Job, settings: Settings) -> dict[str, object]:
    """Return the job's row of the matrix. It stays short, since outputs are limited to 1 MB."""
    row: dict[str, object] = {"id": job.id, "runs-on": list(job.runs_on)}
    if job.stage.startswith("test"):
        row["wheels"] = _pattern([job.batch.id, *job.batch.tested_beside])
        if settings.combine:  # Other jobs test the other builds of a combined wheel.
            row["cells"] = _only(job)
    elif job.stage == "combine":
        row["wheels"] = _pattern(job.sources)
    else:
        row["shard"] = str(job.batch.shard)
    if job.batch.package:
        row["package"] = job.batch.package
    if job.part:
        row["part"] = str(job.part)
    if job.names:
        row["names"] = ",".join(job.names)
    selected_steps = []
    for number, step in enumerate(settings.ci.steps, 1):
        if step.select and any(map(step.select.matches, job.cells)):
            selected_steps.append(number)
    row["steps"] = selected_steps
    return row


def _pattern(batch_ids: Sequence[str]) -> str:
    """Return the part of a pattern that matches the artifacts of these batches."""
    if len(batch_ids) == 1:
        return batch_ids[0]
    return "{" + ",".join(batch_ids) + "}"


def _only(job: Job) -> str:
    """Return the value of --only that takes just the job's cells."""
    prefix = f"{job.batch.package}/" if job.batch.package else ""
    return ",".join(prefix + cell.id for cell in job.cells)
