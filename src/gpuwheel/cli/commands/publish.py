"""gpuwheel publish"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from gpuwheel import ci_service
from gpuwheel.checks.rule import some
from gpuwheel.cli import output
from gpuwheel.cli.options import (
    PATH_OR_TEXT,
    cell_options,
    ignored_cache_dir_flag,
    ignored_compile_flags,
    index_flag,
    matrix_flags,
    missing_flag,
    project_options,
    selection_flags,
    together,
)
from gpuwheel.cli.wheels import find_wheels
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Event, Notice
from gpuwheel.ledger.copies import Changed
from gpuwheel.ledger.recorded_wheel import RecordedWheel, open_recorded_wheels, select_wheels
from gpuwheel.pipeline.missing import open_destinations, with_index
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed
from gpuwheel.pipeline.request import Request, open_request
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.assignment import Assignment, assign, wrap
from gpuwheel.publish.gates import GATES, GateInput, Refusal, refusals
from gpuwheel.publish.targets.destination import Destination
from gpuwheel.publish.uploads import Upload, UploadPlan, prepare
from gpuwheel.publish.yank import yank
from gpuwheel.settings.kinds import normal_key, unknown
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.wheels.archive import own_name

_STATES = {
    "new": "not sent",
    "published": "published",
    "present": "already there",
    "kept": "other bytes kept",
}
_SKIPPABLE = (*GATES, "when")
_NOTHING: dict[str, Any] = {"files": [], "left": [], "refused": [], "failed": [], "held": []}


def _gates(_context: click.Context, _parameter: click.Parameter, given: Sequence[str]) -> list[str]:
    names = [normal_key(name) for name in listed(given) if name]
    for name in names:
        if name not in _SKIPPABLE:
            message = f"{unknown('gate', name, _SKIPPABLE)} (--skip-gate)"
            raise UsageError(message, f"The gates are {', '.join(_SKIPPABLE)}.")
    return list(dict.fromkeys(names))


publish_options = together(
    index_flag,
    click.option(
        "--dry-run", is_flag=True, help="Check everything and change nothing. Needs no credentials."
    ),
    click.option(
        "--skip-gate",
        multiple=True,
        metavar="LIST",
        callback=_gates,
        help=f"Publish in spite of: {', '.join(_SKIPPABLE)}.",
    ),
    click.option(
        "--unattended",
        is_flag=True,
        help="A target without `when` publishes only for a pushed tag.",
    ),
)


def is_due(table: TargetSettings, options: dict[str, Any]) -> bool:
    return "when" in options["skip_gate"] or table.is_due(
        ci_service.event(), unattended=options["unattended"]
    )


@click.command("publish")
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@project_options(
    click.option(
        "--source",
        type=PATH_OR_TEXT,
        metavar="SOURCE",
        help="The project, with the settings [default: .].",
    ),
    matrix_flags,
)
@publish_options
@missing_flag
@click.option(
    "--yank",
    multiple=True,
    metavar="WHAT",
    help="Yank a VERSION, NAME==VERSION or glob of file names.",
)
@click.option("--reason", metavar="TEXT", help="What installers say of a yanked wheel.")
@click.option("--unyank", multiple=True, metavar="WHAT", help="Undo --yank.")
@cell_options(selection_flags)
@ignored_cache_dir_flag
@ignored_compile_flags
@output.json_option
def command(
    wheels: Sequence[Path], project: ProjectOptions, cells: CellOptions, **options: Any
) -> int:
    """Check the wheels (default: wheelhouse/) and send them to the targets. A folder stands for its wheels."""
    is_yank = bool(options["yank"] or options["unyank"])
    if (is_yank and wheels) or (options["yank"] and options["unyank"]):
        raise UsageError("publishing wheels, --yank and --unyank each take a run of their own")
    if options["reason"] is not None and not options["yank"]:
        raise UsageError("--reason goes with --yank")
    is_sharded = cells.shard is not None
    if is_yank and (cells.only or is_sharded):
        raise UsageError(
            "--only and --shard do not narrow --yank or --unyank",
            "Name the wheels with a glob, as in --yank 'demo-1.0+*-cp312-*'.",
        )

    def planned(settings: Settings) -> bool:
        has_matrix = bool(settings.torch or settings.cuda or settings.rocm or settings.cpu)
        return is_sharded or (has_matrix and not is_yank and "complete" not in options["skip_gate"])

    with open_request(project, cells, output.show_event, planned=planned, builds=False) as request:
        if is_yank:
            status, result = 0, _yank(request, options)
        elif request.plan.is_idle_shard:
            output.say("this shard has no cell")
            status, result = 0, _NOTHING | {"dry_run": options["dry_run"]}
        else:
            paths = find_wheels(wheels or [Path("wheelhouse")])
            recorded_wheels = open_recorded_wheels(paths, request.settings)
            status, result = publish_wheels(request, recorded_wheels, options, made={})
    if options["as_json"]:
        output.show_json(result)
    return status


def publish_wheels(
    request: Request,
    recorded_wheels: Sequence[RecordedWheel],
    options: dict[str, Any],
    made: Mapping[Path, str],
) -> tuple[int, dict[str, Any]]:
    """Return the exit status and the JSON object. All else is printed.

    `made` holds the sha256 of each file that this run has built.
    """
    request = with_index(request, options["index"])
    settings, missing, dry_run = request.settings, options.get("missing", False), options["dry_run"]
    # A role may trust only the runs that publish.
    tables = tuple(t if is_due(t, options) else replace(t, aws_role=None) for t in settings.publish)
    with open_destinations(
        replace(request, settings=replace(settings, publish=tables))
    ) as destinations:
        held = [
            destination.target
            for destination in destinations
            if not is_due(destination.settings, options)
        ]
        assignments, left = _assign(request, recorded_wheels, destinations)
        _require_as_built(assignments, made)
        gate_input = GateInput(assignments, settings, request.base, request.plan.cells, missing)
        for name in options["skip_gate"]:
            output.warn(f"skipping the gate {name}")
        upload_plans = []
        if not (refused := refusals(gate_input, options["skip_gate"])):
            upload_plans = [
                prepare(
                    s,
                    _notice,
                    missing=missing,
                    dry_run=dry_run,
                    is_held=s.destination.target in held,
                )
                for s in assignments
                if s.artifacts
            ]
            refused = [refusal for upload_plan in upload_plans for refusal in upload_plan.refusals]
        sending = (
            []
            if dry_run
            else [upload_plan for upload_plan in upload_plans if upload_plan.target not in held]
        )
        failed = [] if refused else _send(sending)
    if refused:
        _show_refusals(refused)
    else:
        _show(upload_plans, sending, left, err=options["as_json"])
        for target in held:
            output.say(
                f"a dry run for {target.title}: its conditions do not hold (--skip-gate when publishes anyway)"
            )
    return int(bool(refused or failed)), {
        "files": [
            _item_json(upload_plan, item)
            for upload_plan in upload_plans
            for item in upload_plan.items
        ],
        "left": [name for name, _ in left],
        "refused": list(map(asdict, refused)),
        "failed": failed,
        "dry_run": dry_run or len(held) == len(destinations),
        "held": [target.title for target in held],
    }


def _assign(
    request: Request, recorded_wheels: Sequence[RecordedWheel], destinations: Sequence[Destination]
) -> tuple[list[Assignment], list[tuple[str, str]]]:
    """Return what each target takes, and the name of each other wheel with the reason."""
    selected, others = select_wheels(recorded_wheels, request.selection)
    left = [(own_name(recorded_wheel.path), reason) for recorded_wheel, reason in others]
    if not selected:
        message = "there is nothing to publish: the flags and settings select no wheel"
        raise UsageError(message, some((f"{name}: {reason}" for name, reason in left), 3))
    wheels = [
        wrap(recorded_wheel, request.settings.suites, request.base) for recorded_wheel in selected
    ]
    assignments = assign(wheels, destinations)
    taken = {artifact.path for assignment in assignments for artifact in assignment.artifacts}
    if not taken and any(assignment.sdist_only for assignment in assignments):
        message = "there is nothing to publish: no sdist of their version lies beside these wheels"
        raise UsageError(message, "Put it there, as `build` does.")
    if not taken:
        message = "there is nothing to publish: no target takes any of these wheels"
        raise UsageError(message, "Check each `select`.")
    left += [(wheel.name, "no target takes it") for wheel in wheels if wheel.path not in taken]
    return assignments, left


def _require_as_built(assignments: Sequence[Assignment], made: Mapping[Path, str]) -> None:
    for assignment in assignments:
        for artifact in assignment.artifacts:
            if made.get(artifact.path, artifact.sha256) != artifact.sha256:
                raise Changed(artifact.path, "it was built")


def _notice(event: Event) -> None:
    if isinstance(event, Notice):
        output.warn(event.text)


def _send(upload_plans: Sequence[UploadPlan]) -> list[dict[str, str]]:
    """Stops at a target that fails: the settings may put the one that cannot be undone last."""
    for upload_plan in upload_plans:
        try:
            upload_plan.send(lambda item: output.say(f"sent {item.place}"))
        except GpuwheelError as error:
            output.show_error(error)
            return [{"target": upload_plan.target.title, "error": error.message, "fix": error.fix}]
    return []


def _show_refusals(refused: Sequence[Refusal]) -> None:
    for refusal, following in zip(refused, [*refused[1:], None], strict=True):
        output.fail(
            refusal.message, "" if following and following.fix == refusal.fix else refusal.fix
        )
    gates = ",".join(dict.fromkeys(refusal.gate for refusal in refused if refusal.gate in GATES))
    output.say(
        "Nothing was published."
        + f" To publish in spite of this, pass --skip-gate {gates}." * bool(gates)
    )


def _show(
    upload_plans: Sequence[UploadPlan],
    sending: Sequence[UploadPlan],
    left: Sequence[tuple[str, str]],
    *,
    err: bool,
) -> None:
    rows = []
    for upload_plan in upload_plans:
        states = _STATES if upload_plan in sending else _STATES | {"new": "would be sent"}
        rows += [
            (upload_plan.target.title, i.artifact.name, _tests(i.artifact), states[i.status])
            for i in upload_plan.items
        ]
    rows += [("", name, "", reason) for name, reason in left]
    output.show_table([("target", "file", "tests", "result"), *rows], err=err)


def _tests(artifact: Artifact) -> str:
    if not artifact.suites:
        return "untested" * artifact.is_wheel
    return (
        f"passed on {', '.join(artifact.tested_on)}"
        if artifact.tested_on
        else "passed without a GPU"
    )


def _item_json(upload_plan: UploadPlan, item: Upload) -> dict[str, object]:
    artifact = item.artifact
    return {
        "target": upload_plan.target.title,
        "file": artifact.name,
        "cell": artifact.recorded_wheel.cell.id if artifact.is_wheel else None,
        "sha256": artifact.sha256,
        "place": item.place,
        "status": item.status,
        "suites": artifact.suites,
        "tested_on": artifact.tested_on,
    }


def _yank(request: Request, options: dict[str, Any]) -> dict[str, Any]:
    request = with_index(request, options["index"])
    patterns = options["yank"] or options["unyank"]
    reason = " ".join((options["reason"] or "").split()) if options["yank"] else None
    with open_destinations(request) as destinations:
        yanked = yank(destinations, patterns, reason, dry_run=options["dry_run"])
    state = "unyanked" if reason is None else "yanked"
    files = [{"target": each.target, "file": each.file, "status": state} for each in yanked]
    rows = [
        (file["target"], file["file"], "would be " * options["dry_run"] + state) for file in files
    ]
    output.show_table([("target", "file", "result"), *rows], err=options["as_json"])
    return {"files": files, "dry_run": options["dry_run"]}
