"""What must hold before the first upload. Each gate reports all that it finds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuwheel.checks import destinations
from gpuwheel.checks.judge import GROUPS, judge
from gpuwheel.checks.rule import Finding, some
from gpuwheel.checks.wheel_under_check import Destination as Limits
from gpuwheel.checks.wheel_under_check import Promises, Subject
from gpuwheel.core.cell import Cell
from gpuwheel.ledger.recorded_wheel import Dossier
from gpuwheel.publish.artifact import Parcel
from gpuwheel.publish.assignment import Shipment, edition_of
from gpuwheel.publish.missing import Edition, has_cell, has_sdist
from gpuwheel.publish.variant import other_cuda
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS
from gpuwheel.wheels.sdist import NotAnSdist, find_mismatch

_LIMITS = {rule.name for rule in GROUPS[destinations]}


@dataclass(frozen=True)
class Refusal:
    gate: str  # one of GATES, or "target" for what no flag can change
    message: str
    fix: str


@dataclass(frozen=True)
class Docket:
    """All that the gates look at."""

    shipments: Sequence[Shipment]
    settings: Settings
    base: Path
    planned: Sequence[Cell]
    missing: bool  # a cell that a target has counts as present

    @cached_property
    def wheels(self) -> list[Parcel]:
        return list({p.path: p for shipment in self.shipments for p in shipment.parcels if p.is_wheel}.values())

    @cached_property
    def findings(self) -> list[tuple[Parcel, Finding]]:
        limits: dict[Path, list[Limits]] = {wheel.path: [] for wheel in self.wheels}
        for shipment in self.shipments:
            table = shipment.destination.settings
            for parcel in shipment.parcels if table.to in ("pypi", "github") or table.tag else ():
                limits.get(parcel.path, []).append("pypi" if table.to == "pypi" else "github")
        return [(wheel, error) for wheel in self.wheels for error in self._errors(wheel.dossier, limits[wheel.path])]

    def _errors(self, dossier: Dossier, limits: Sequence[Limits]) -> list[Finding]:
        settings = self.settings.for_cell(dossier.cell)
        promises = Promises(destinations=limits)
        if dossier.build:
            promises = Promises(dossier.cell, settings.archs is not None, self.settings.stable_abi, destinations=limits)
        return judge(Subject(dossier.wheel, promises), settings.waive).errors


Faults = Iterator[tuple[str, str]]  # each a message and its fix


def _findings(docket: Docket, *, of_limits: bool) -> Faults:
    for wheel, finding in docket.findings:
        if (finding.rule in _LIMITS) == of_limits:
            yield f"{wheel.name}: {finding.message} [{finding.rule}]", finding.fix


def _rules(docket: Docket) -> Faults:
    yield from _findings(docket, of_limits=False)
    parcels = (parcel for shipment in docket.shipments for parcel in shipment.parcels)
    for sdist in (parcel for parcel in parcels if not parcel.is_wheel):
        # Whether it takes a file that cannot be read here is for the server to say.
        with sdist.checked() as copy, suppress(NotAnSdist):
            mismatch = find_mismatch(copy, *edition_of(sdist))
            if mismatch:
                yield f"{sdist.name}: {mismatch}", "Build the sdist again, and do not rename it."


def _tests(docket: Docket) -> Faults:
    for wheel in docket.wheels:
        dossier = wheel.dossier
        for cell in dossier.stands_for():
            status, run = dossier.outcome(IMPORTS, "", cell)
            if run and status == "failed":
                yield f"{wheel.name} failed to import on {_environment(cell)}", run.message
        for suite, cell in dossier.demands(docket.settings.suites):
            definition = dossier.definition(suite, cell, docket.base)
            status, run = dossier.outcome(suite.name, definition, cell)
            what = f"the suite {suite.name} on {_environment(cell)}"
            if run and status == "failed":
                yield f"{wheel.name} failed {what}", run.message or "Mend it, then build and test again."
            elif status != "passed":
                earlier = {run.definition for run in dossier.runs if run.suite == suite.name}
                why = "The suite has changed since it ran." if earlier and definition not in earlier else ""
                fix = f"{why or (run.message if run else '')}\nRun `gpuwheel test`, and keep ledger/ beside the wheels."
                yield f"{wheel.name} has not passed {what}", fix.strip()


def _environment(cell: Cell) -> str:
    return f"Python {cell.python}" + (f" with torch {cell.torch}" if cell.torch else "")


def _complete(docket: Docket) -> Faults:
    """Each version by itself, so that a wheel left from the last one fills no gap in this one."""
    samples = {edition_of(wheel): wheel.dossier for wheel in docket.wheels}
    for shipment in docket.shipments:
        if not shipment.destination.settings.wheels:
            yield from _lacking_sdists(docket, shipment)
            continue
        select = shipment.destination.settings.select
        wanted = [cell for cell in docket.planned if select.takes_wheel_of(cell)]
        parcels = defaultdict(list)
        for parcel in shipment.parcels:
            parcels[edition_of(parcel)].append(parcel)
        for (project, version), sample in samples.items():
            edition = Edition(project, version, sample.build.commit if sample.build else None)
            own = Shipment(shipment.destination, parcels[project, version])
            yield from _gaps(docket, own, edition, wanted)


def _lacking_sdists(docket: Docket, shipment: Shipment) -> Faults:
    """Report each version whose sdist is not at hand for a target that takes nothing else."""
    destination, offered = shipment.destination, set(map(edition_of, shipment.parcels))
    cells = {edition_of(wheel): wheel.dossier.cell for wheel in shipment.sdist_only}
    for (project, version), cell in cells.items():
        if (project, version) in offered:
            continue
        if docket.missing and has_sdist(destination, cell, Edition(project, version, None)):
            continue
        message = f"{project} {version} for {destination.target.title} lacks its sdist"
        yield message, "Put it beside the wheels, as `build` does."


def _gaps(docket: Docket, shipment: Shipment, edition: Edition, wanted: Sequence[Cell]) -> Faults:
    """Report what `shipment`, which holds the files of one version, lacks."""
    destination, parcels = shipment.destination, shipment.parcels
    offered = {cell.id for parcel in parcels for cell in parcel.dossier.stands_for()}
    lacking = [cell for cell in wanted if cell.id not in offered]
    fix = "Build them. If they are published already, pass --missing."
    if docket.missing:
        settings = docket.settings
        lacking = [cell for cell in lacking if not has_cell(destination, cell, edition, settings)]
        fix = "Build them."
    title = f"{edition.project} {edition.version} for {destination.target.title}"
    if lacking:
        yield f"{title} lacks planned cells: {some((cell.id for cell in lacking), 8)}", fix
    needs_sdist = destination.settings.to == "pypi" and destination.settings.sdist
    if needs_sdist and parcels and all(parcel.is_wheel for parcel in parcels):
        fix = "Put it beside the wheels, as `build` does, or set `sdist = false`."
        yield f"{title} lacks its sdist", fix


def _pypi_cuda(docket: Docket) -> Faults:
    for shipment in docket.shipments:
        for parcel in shipment.parcels if shipment.destination.settings.to == "pypi" else ():
            if parcel.is_wheel and (reason := other_cuda(parcel.dossier.cell)):
                yield reason, "Let the target select the CUDA of PyPI's torch, which is the one that users will get."


GATES: dict[str, Callable[[Docket], Faults]] = {
    "rules": _rules,
    "limits": lambda docket: _findings(docket, of_limits=True),
    "tests": _tests,
    "complete": _complete,
    "pypi-cuda": _pypi_cuda,
}


def refusals(docket: Docket, skipped: Collection[str]) -> list[Refusal]:
    found = (Refusal(name, *fault) for name, gate in GATES.items() if name not in skipped for fault in gate(docket))
    return list(dict.fromkeys(found))
