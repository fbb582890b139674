"""Shows the result of `init`, as text and as JSON."""

import shlex

from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.core.files import shown_path
from gpuwheel.pipeline.init import InitReport


def init_json(report: InitReport) -> dict[str, object]:
    """Return the object that `init --json` prints."""
    cells = [cell.id for cell in report.plan.cells]
    return {"path": str(report.path), "settings": report.text, "cells": cells}


def show_init_summary(report: InitReport) -> None:
    """Print the warnings, the number of cells, and a command that builds one of them."""
    if not report.has_gpu_source:
        output.warn(
            "found no CUDA or HIP source",
            "A wheel for a GPU fails its checks unless the build makes some.",
        )
    for warning in report.plan.warnings:
        output.warn(warning)
    cells = units.count(len(report.plan.cells), "cell")
    if report.is_dry_run:
        output.say(f"\nThat would be {cells}.")
        return
    command = "gpuwheel build"
    if report.build_source:
        command += f" {shlex.quote(report.build_source)}"
    command += f" --only {report.plan.cells[-1].id}"
    output.say(f"\nWrote that to {shown_path(report.path)}: {cells}. To build one:\n  {command}")
