"""Assigns wheels to the publishing targets, applies the gates, and uploads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel import ci_service
from gpuwheel.checks.rule import some
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.ledger.copies import Changed
from gpuwheel.ledger.recorded_wheel import RecordedWheel, open_recorded_wheels, select_wheels
from gpuwheel.pipeline.failures import emit_error
from gpuwheel.pipeline.missing import open_destinations, with_index
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import Purpose, Request, open_request
from gpuwheel.pipeline.wheel_paths import find_wheels
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.assignment import Assignment, as_artifact, assign
from gpuwheel.publish.gate_input import GateInput
from gpuwheel.publish.gates import GATES, Refusal, refusals
from gpuwheel.publish.uploads import Status, UploadPlan, prepare
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.wheels.archive import own_name

# --skip-gate also takes `when`, which skips the conditions of each target.
SKIPPABLE_GATES = (*GATES, "when")


@dataclass(frozen=True)
class PublishOptions:
    """Where and whether to publish. Each field holds the flag of the same name."""

    index: str | None = None
    dry_run: bool = False
    skip_gate: tuple[str, ...] = ()
    unattended: bool = False
    missing: bool = False


@dataclass(frozen=True)
class FileResult:
    """What became of one file at one target."""

    target: str
    artifact: Artifact
    place: str
    status: Status
    is_dry_run: bool


@dataclass(frozen=True)
class LeftOut:
    """A wheel that goes to no target, and the reason."""

    name: str
    reason: str


@dataclass(frozen=True)
class FailedTarget:
    """A target at which the upload stopped with an error."""

    target: str
    error: GpuwheelError


@dataclass(frozen=True)
class PublishReport:
    """What was published, or would be, and what stood in the way."""

    is_dry_run: bool  # It is also true if every target is held.
    files: Sequence[FileResult] = ()
    left_out: Sequence[LeftOut] = ()
    refusals: Sequence[Refusal] = ()  # If there is any, nothing was sent.
    failed: FailedTarget | None = None
    held: Sequence[str] = ()  # These targets got a dry run, because their `when` does not hold.

    @property
    def exit_status(self) -> int:
        return 1 if self.refusals or self.failed else 0


def publish(
    wheels: Sequence[Path],
    project: ProjectOptions,
    cells: CellOptions,
    options: PublishOptions,
    emit: Emit,
) -> PublishReport:
    """Publish the selected wheels among these files and folders, or else those in wheelhouse/."""
    with open_request(project, cells, emit, publishing(cells, options)) as request:
        if request.plan.is_idle_shard:
            emit(Notice("this shard has no cell"))
            return PublishReport(is_dry_run=options.dry_run)
        paths = find_wheels(wheels or [Path("wheelhouse")])
        recorded_wheels = open_recorded_wheels(paths, request.settings)
        return publish_wheels(request, recorded_wheels, options, emit, made={})


def publishing(cells: CellOptions, options: PublishOptions) -> Purpose:
    """Return what `publish` needs of a request."""

    def needs_plan(settings: Settings) -> bool:
        """Whether the cells must be known: for --shard, or for the gate `complete`."""
        has_matrix = bool(settings.torch or settings.cuda or settings.rocm or settings.cpu)
        return cells.shard is not None or (has_matrix and "complete" not in options.skip_gate)

    return Purpose(planned=needs_plan, builds=False)


def require_access(request: Request, options: PublishOptions) -> None:
    """Fail if a target would not let this run upload, as when its token is missing."""
    with open_destinations(with_index(request, options.index)) as destinations:
        if options.dry_run:
            return
        for destination in destinations:
            if _is_due(destination.settings, options):
                destination.target.require_access()


def publish_wheels(
    request: Request,
    recorded_wheels: Sequence[RecordedWheel],
    options: PublishOptions,
    emit: Emit,
    made: Mapping[Path, str],
) -> PublishReport:
    """Publish the selected wheels, unless a gate or a target refuses any of them.

    `made` holds the sha256 of each file that this run has built.
    """
    request = with_index(request, options.index)
    with open_destinations(_without_unused_roles(request, options)) as destinations:
        held = [each.target for each in destinations if not _is_due(each.settings, options)]
        selected, left_out = _select(request, recorded_wheels)
        assignments = assign(selected, destinations, combine=request.settings.combine)
        left_out += _not_taken(selected, assignments)
        if not any(assignment.combined for assignment in assignments):
            _require_files(assignments, selected)  # Otherwise a gate may name what is missing.
        _require_as_built(assignments, made)

        refused = _apply_gates(request, assignments, selected, options, emit)
        upload_plans = []
        if not refused:
            _require_files(assignments, selected)
            upload_plans = _plan_uploads(assignments, options, emit)
            for upload_plan in upload_plans:
                refused += upload_plan.refusals

        to_send = []
        if not options.dry_run:
            to_send = [plan for plan in upload_plans if plan.target not in held]
        failed = None if refused else _send(to_send, emit)
    return PublishReport(
        is_dry_run=options.dry_run or len(held) == len(destinations),
        files=_file_results(upload_plans, to_send),
        left_out=left_out,
        refusals=refused,
        failed=failed,
        held=[target.title for target in held],
    )


def _is_due(table: TargetSettings, options: PublishOptions) -> bool:
    """Whether this run publishes to the target. Otherwise the target is held."""
    if "when" in options.skip_gate:
        return True
    return table.is_due(ci_service.event(), unattended=options.unattended)


def _without_unused_roles(request: Request, options: PublishOptions) -> Request:
    """Drop the AWS role of each held target, since a role may trust only the runs that publish."""
    tables = []
    for table in request.settings.publish:
        tables.append(table if _is_due(table, options) else replace(table, aws_role=None))
    return replace(request, settings=replace(request.settings, publish=tuple(tables)))


def _select(
    request: Request, recorded_wheels: Sequence[RecordedWheel]
) -> tuple[list[Artifact], list[LeftOut]]:
    """Return the wheels that the flags and settings select, and the others."""
    selected, others = select_wheels(recorded_wheels, request.selection)
    left_out = [LeftOut(own_name(wheel.path), reason) for wheel, reason in others]
    if not selected:
        message = "there is nothing to publish: the flags and settings select no wheel"
        raise UsageError(message, some(f"{wheel.name}: {wheel.reason}" for wheel in left_out))
    artifacts = [as_artifact(wheel, request.settings.suites, request.base) for wheel in selected]
    return artifacts, left_out


def _not_taken(selected: Sequence[Artifact], assignments: Sequence[Assignment]) -> list[LeftOut]:
    """Return the selected wheels that go to no target."""
    taken: set[Path] = set()
    for assignment in assignments:
        taken.update(artifact.path for artifact in assignment.artifacts)
    left_out = []
    for artifact in selected:
        if artifact.path not in taken:
            reason = _why_not_whole(artifact) or "no target takes it"
            left_out.append(LeftOut(artifact.name, reason))
    return left_out


def _why_not_whole(artifact: Artifact) -> str:
    """Say why a combined wheel is not published, if only some of its builds are selected."""
    for build, reason in artifact.recorded_wheel.unselected_builds.items():
        return f"its build {build} is not selected: {reason}"
    return ""


def _require_files(assignments: Sequence[Assignment], selected: Sequence[Artifact]) -> None:
    """Fail if no target takes any file."""
    if any(assignment.artifacts for assignment in assignments):
        return
    if any(assignment.sdist_only for assignment in assignments):
        message = "there is nothing to publish: no sdist of their version lies beside these wheels"
        raise UsageError(message, "Put it there, as `build` does.")
    message = "there is nothing to publish: no target takes any of these wheels"
    for artifact in selected:
        reason = _why_not_whole(artifact)
        if reason:
            raise UsageError(message, f"{artifact.name} is only published whole, and {reason}.")
    for assignment in assignments:
        if assignment.combined and not assignment.destination.settings.kind.takes_labels:
            fix = "PyPI takes only combined wheels here, which `gpuwheel combine` makes."
            raise UsageError(message, f"Check each `select`. {fix}")
    raise UsageError(message, "Check each `select`.")


def _require_as_built(assignments: Sequence[Assignment], made: Mapping[Path, str]) -> None:
    """Fail if a file that this run has built holds other bytes by now."""
    for assignment in assignments:
        for artifact in assignment.artifacts:
            if artifact.path in made and made[artifact.path] != artifact.sha256:
                raise Changed(artifact.path, "it was built")


def _apply_gates(
    request: Request,
    assignments: Sequence[Assignment],
    selected: Sequence[Artifact],
    options: PublishOptions,
    emit: Emit,
) -> list[Refusal]:
    for name in options.skip_gate:
        emit(Notice(f"skipping the gate {name}", warning=True))
    gate_input = GateInput(
        assignments,
        selected,
        request.settings,
        request.base,
        request.plan,
        options.missing,
        # A fleet's workflow publishes even after a test job has died without a record.
        needs_imports=options.unattended and request.package is not None,
    )
    return refusals(gate_input, options.skip_gate)


def _plan_uploads(
    assignments: Sequence[Assignment], options: PublishOptions, emit: Emit
) -> list[UploadPlan]:
    """Compare each target's files with what it already has. This changes nothing."""
    upload_plans = []
    for assignment in assignments:
        if not assignment.artifacts:
            continue
        is_held = not _is_due(assignment.destination.settings, options)
        upload_plan = prepare(
            assignment, emit, missing=options.missing, dry_run=options.dry_run, is_held=is_held
        )
        upload_plans.append(upload_plan)
    return upload_plans


def _send(upload_plans: Sequence[UploadPlan], emit: Emit) -> FailedTarget | None:
    """Upload to each target in order, and stop at the first that fails.

    That lets the settings put a target last whose uploads cannot be undone.
    """
    for upload_plan in upload_plans:
        try:
            upload_plan.send(lambda upload: emit(Notice(f"sent {upload.place}")))
        except GpuwheelError as error:
            emit_error(error, emit)
            return FailedTarget(upload_plan.target.title, error)
    return None


def _file_results(
    upload_plans: Sequence[UploadPlan], to_send: Sequence[UploadPlan]
) -> list[FileResult]:
    results = []
    for upload_plan in upload_plans:
        target = upload_plan.target.title
        is_dry_run = upload_plan not in to_send
        for upload in upload_plan.items:
            result = FileResult(target, upload.artifact, upload.place, upload.status, is_dry_run)
            results.append(result)
    return results
