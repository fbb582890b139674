"""gpuwheel init"""

import shlex
import tempfile
from pathlib import Path
from typing import Any

import click
from packaging.requirements import Requirement

from gpuwheel.cli import output
from gpuwheel.cli.options import (
    axis_flags,
    source_argument,
)
from gpuwheel.core import units
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import shown_path
from gpuwheel.init import writing
from gpuwheel.init.draft import draft
from gpuwheel.init.traits import read_traits
from gpuwheel.matrix.plan import Plan, make_plan
from gpuwheel.pipeline.options import ProjectOptions
from gpuwheel.pipeline.request import fetched, require_cells
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.sources.location import Folder, Git, parse_location
from gpuwheel.sources.project import Project, project_folder, read_project


@click.command("init")
@source_argument
@axis_flags
@click.option("--dry-run", is_flag=True, help="Print the settings, and write nothing.")
@output.json_option
def command(source: str | None, dry_run: bool, as_json: bool, **axes: Any) -> None:
    """Read a project, and write its first settings.

    They go into its pyproject.toml. For a SOURCE that is no folder, they go into a gpuwheel.toml here.
    """
    given, location = (
        load_settings(None, None, ProjectOptions(**axes).overrides()),
        parse_location(source or ".", Path.cwd()),
    )
    is_own = isinstance(location, Folder)
    with fetched(location) as root:
        folder = project_folder(root, location.subdirectory if isinstance(location, Git) else "")
        traits, project = read_traits(folder), read_project(folder)
    if (present := find_settings_file(folder if is_own else Path.cwd())) and not dry_run:
        raise UsageError(
            f"{shown_path(present)} has settings already",
            "--dry-run prints new ones, to compare or to paste.",
        )
    file = writing.file_for(folder) if is_own else Path.cwd() / "gpuwheel.toml"
    if (
        isinstance(location, Requirement) and project.version
    ):  # a later release may need other settings
        source = f"{location.name}=={project.version}"
    text = draft(
        traits, given, None if is_own else source, writing.TABLE * (file.name == "pyproject.toml")
    )
    plan = _plan_of(text, project if is_own else Project())
    if not dry_run:
        writing.append(file, text)
    if as_json:
        output.show_json(
            {"path": str(file), "settings": text, "cells": [cell.id for cell in plan.cells]}
        )
    else:
        click.echo(output.as_text(text), nl=False)
    if not (traits.has_cuda or traits.has_hip):
        output.warn(
            "found no CUDA or HIP source",
            "A wheel for a GPU fails its checks unless the build makes some.",
        )
    for warning in plan.warnings:
        output.warn(warning)
    cells, there = (
        units.count(len(plan.cells), "cell"),
        f" {shlex.quote(source)}" if source and is_own else "",
    )
    done = f"That would be {cells}." if dry_run else f"Wrote that to {shown_path(file)}: {cells}."
    output.say(
        f"\n{done}"
        + f" To build one:\n  gpuwheel build{there} --only {plan.cells[-1].id}" * (not dry_run)
    )


def _plan_of(text: str, project: Project) -> Plan:
    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch:
        (file := Path(scratch, "gpuwheel.toml")).write_text(text, encoding="utf-8")
        plan = make_plan(load_settings(file, shown="the new settings"), project)
    require_cells(plan)
    return plan
