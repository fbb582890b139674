"""gpuwheel publish"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from gpuwheel.checks.rule import some
from gpuwheel.cli import output
from gpuwheel.cli.missing import index_option, missing_option, open_destinations, with_index
from gpuwheel.cli.options import PATH_OR_TEXT, listed, shared_options, together
from gpuwheel.cli.request import Request, open_request
from gpuwheel.cli.wheels import find_wheels
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Event, Notice
from gpuwheel.ledger.copies import Changed
from gpuwheel.ledger.recorded_wheel import Dossier, open_dossiers, select_wheels
from gpuwheel.publish.artifact import Parcel
from gpuwheel.publish.assignment import Shipment, assign, wrap
from gpuwheel.publish.gates import GATES, Docket, Refusal, refusals
from gpuwheel.publish.targets.destination import Destination
from gpuwheel.publish.targets.index import IndexTarget
from gpuwheel.publish.uploads import Consignment, Delivery, prepare
from gpuwheel.settings.conditions import Occasion
from gpuwheel.settings.kinds import normal_key, unknown
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.wheels.archive import own_name

_STATES = {"new": "not sent", "published": "published", "present": "already there", "kept": "other bytes kept"}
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
    index_option,
    click.option("--dry-run", is_flag=True, help="Check everything and change nothing. Needs no credentials."),
    click.option(
        "--skip-gate",
        multiple=True,
        metavar="LIST",
        callback=_gates,
        help=f"Publish in spite of: {', '.join(_SKIPPABLE)}.",
    ),
    click.option("--unattended", is_flag=True, help="A target without `when` publishes only for a pushed tag."),
)


def is_due(table: TargetSettings, options: dict[str, Any]) -> bool:
    return "when" in options["skip_gate"] or table.is_due(Occasion.of(os.environ), unattended=options["unattended"])


@click.command("publish")
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@click.option("--source", type=PATH_OR_TEXT, metavar="SOURCE", help="The project, with the settings [default: .].")
@publish_options
@missing_option
@click.option("--yank", multiple=True, metavar="WHAT", help="Yank a VERSION, NAME==VERSION or glob of file names.")
@click.option("--reason", metavar="TEXT", help="What installers say of a yanked wheel.")
@click.option("--unyank", multiple=True, metavar="WHAT", help="Undo --yank.")
@shared_options
def command(wheels: Sequence[Path], source: str | None, **options: Any) -> int:
    """Check the wheels (default: wheelhouse/) and send them to the targets. A folder stands for its wheels."""
    is_yank = bool(options["yank"] or options["unyank"])
    if (is_yank and wheels) or (options["yank"] and options["unyank"]):
        raise UsageError("publishing wheels, --yank and --unyank each take a run of their own")
    if options["reason"] is not None and not options["yank"]:
        raise UsageError("--reason goes with --yank")
    is_sharded = options["shard"] is not None
    if is_yank and (options["only"] or is_sharded):
        raise UsageError(
            "--only and --shard do not narrow --yank or --unyank",
            "Name the wheels with a glob, as in --yank 'demo-1.0+*-cp312-*'.",
        )

    def planned(settings: Settings) -> bool:
        has_matrix = bool(settings.torch or settings.cuda or settings.rocm or settings.cpu)
        return is_sharded or (has_matrix and not is_yank and "complete" not in options["skip_gate"])

    with open_request(source, options, planned=planned, builds=False) as request:
        if is_yank:
            status, result = 0, _yank(request, options)
        elif request.plan.is_idle_shard:
            output.say("this shard has no cell")
            status, result = 0, _NOTHING | {"dry_run": options["dry_run"]}
        else:
            paths = find_wheels(wheels or [Path("wheelhouse")])
            dossiers = open_dossiers(paths, request.settings)
            status, result = publish_wheels(request, dossiers, options, made={})
    if options["as_json"]:
        output.show_json(result)
    return status


def publish_wheels(
    request: Request, dossiers: Sequence[Dossier], options: dict[str, Any], made: Mapping[Path, str]
) -> tuple[int, dict[str, Any]]:
    """Return the exit status and the JSON object. All else is printed.

    `made` holds the sha256 of each file that this run has built.
    """
    request = with_index(request, options["index"])
    settings, missing, dry_run = request.settings, options.get("missing", False), options["dry_run"]
    # A role may trust only the runs that publish.
    tables = tuple(t if is_due(t, options) else replace(t, aws_role=None) for t in settings.publish)
    with open_destinations(replace(request, settings=replace(settings, publish=tables))) as destinations:
        held = [destination.target for destination in destinations if not is_due(destination.settings, options)]
        shipments, left = _assign(request, dossiers, destinations)
        _require_as_built(shipments, made)
        docket = Docket(shipments, settings, request.base, request.plan.cells, missing)
        for name in options["skip_gate"]:
            output.warn(f"skipping the gate {name}")
        deliveries = []
        if not (refused := refusals(docket, options["skip_gate"])):
            deliveries = [
                prepare(s, _notice, missing=missing, dry_run=dry_run, is_held=s.destination.target in held)
                for s in shipments
                if s.parcels
            ]
            refused = [refusal for delivery in deliveries for refusal in delivery.refusals]
        sending = [] if dry_run else [delivery for delivery in deliveries if delivery.target not in held]
        failed = [] if refused else _send(sending)
    if refused:
        _show_refusals(refused)
    else:
        _show(deliveries, sending, left, err=options["as_json"])
        for target in held:
            output.say(f"a dry run for {target.title}: its conditions do not hold (--skip-gate when publishes anyway)")
    return int(bool(refused or failed)), {
        "files": [_item_json(delivery, item) for delivery in deliveries for item in delivery.items],
        "left": [name for name, _ in left],
        "refused": list(map(asdict, refused)),
        "failed": failed,
        "dry_run": dry_run or len(held) == len(destinations),
        "held": [target.title for target in held],
    }


def _assign(
    request: Request, dossiers: Sequence[Dossier], destinations: Sequence[Destination]
) -> tuple[list[Shipment], list[tuple[str, str]]]:
    """Return what each target takes, and the name of each other wheel with the reason."""
    selected, others = select_wheels(dossiers, request.selection)
    left = [(own_name(dossier.path), reason) for dossier, reason in others]
    if not selected:
        message = "there is nothing to publish: the flags and settings select no wheel"
        raise UsageError(message, some((f"{name}: {reason}" for name, reason in left), 3))
    wheels = [wrap(dossier, request.settings.suites, request.base) for dossier in selected]
    shipments = assign(wheels, destinations)
    taken = {parcel.path for shipment in shipments for parcel in shipment.parcels}
    if not taken and any(shipment.sdist_only for shipment in shipments):
        message = "there is nothing to publish: no sdist of their version lies beside these wheels"
        raise UsageError(message, "Put it there, as `build` does.")
    if not taken:
        message = "there is nothing to publish: no target takes any of these wheels"
        raise UsageError(message, "Check each `select`.")
    left += [(wheel.name, "no target takes it") for wheel in wheels if wheel.path not in taken]
    return shipments, left


def _require_as_built(shipments: Sequence[Shipment], made: Mapping[Path, str]) -> None:
    for shipment in shipments:
        for parcel in shipment.parcels:
            if made.get(parcel.path, parcel.sha256) != parcel.sha256:
                raise Changed(parcel.path, "it was built")


def _notice(event: Event) -> None:
    if isinstance(event, Notice):
        output.warn(event.text)


def _send(deliveries: Sequence[Delivery]) -> list[dict[str, str]]:
    """Stops at a target that fails: the settings may put the one that cannot be undone last."""
    for delivery in deliveries:
        try:
            delivery.send(lambda item: output.say(f"sent {item.place}"))
        except GpuwheelError as error:
            output.show_error(error)
            return [{"target": delivery.target.title, "error": error.message, "fix": error.fix}]
    return []


def _show_refusals(refused: Sequence[Refusal]) -> None:
    for refusal, following in zip(refused, [*refused[1:], None], strict=True):
        output.fail(refusal.message, "" if following and following.fix == refusal.fix else refusal.fix)
    gates = ",".join(dict.fromkeys(refusal.gate for refusal in refused if refusal.gate in GATES))
    output.say("Nothing was published." + f" To publish in spite of this, pass --skip-gate {gates}." * bool(gates))


def _show(
    deliveries: Sequence[Delivery],
    sending: Sequence[Delivery],
    left: Sequence[tuple[str, str]],
    *,
    err: bool,
) -> None:
    rows = []
    for delivery in deliveries:
        states = _STATES if delivery in sending else _STATES | {"new": "would be sent"}
        rows += [(delivery.target.title, i.parcel.name, _tests(i.parcel), states[i.status]) for i in delivery.items]
    rows += [("", name, "", reason) for name, reason in left]
    output.show_table([("target", "file", "tests", "result"), *rows], err=err)


def _tests(parcel: Parcel) -> str:
    if not parcel.suites:
        return "untested" * parcel.is_wheel
    return f"passed on {', '.join(parcel.tested_on)}" if parcel.tested_on else "passed without a GPU"


def _item_json(delivery: Delivery, item: Consignment) -> dict[str, object]:
    parcel = item.parcel
    return {
        "target": delivery.target.title,
        "file": parcel.name,
        "cell": parcel.dossier.cell.id if parcel.is_wheel else None,
        "sha256": parcel.sha256,
        "place": item.place,
        "status": item.status,
        "suites": parcel.suites,
        "tested_on": parcel.tested_on,
    }


def _yank(request: Request, options: dict[str, Any]) -> dict[str, Any]:
    request = with_index(request, options["index"])
    patterns = options["yank"] or options["unyank"]
    reason = " ".join((options["reason"] or "").split()) if options["yank"] else None
    with open_destinations(request) as destinations:
        found = {d.target: d.target.find(patterns) for d in destinations if isinstance(d.target, IndexTarget)}
        if not found:
            raise UsageError("only an index can yank, and no target is one", "On PyPI, yank on the project's page.")
        for pattern in patterns:
            if not any(matches[pattern] for matches in found.values()):
                raise UsageError(f"no published wheel matches {pattern}", "Give a version, or a glob of file names.")
        chosen = {index: {e.path: e for each in matches.values() for e in each} for index, matches in found.items()}
        for index in () if options["dry_run"] else chosen:
            index.require_access()
        for index in () if options["dry_run"] else chosen:
            index.mark(chosen[index], reason)
    state = "unyanked" if reason is None else "yanked"
    files = [{"target": i.title, "file": e.file, "status": state} for i in chosen for e in chosen[i].values()]
    rows = [(file["target"], file["file"], "would be " * options["dry_run"] + state) for file in files]
    output.show_table([("target", "file", "result"), *rows], err=options["as_json"])
    return {"files": files, "dry_run": options["dry_run"]}
