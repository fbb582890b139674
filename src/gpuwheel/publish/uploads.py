"""Compares the files assigned to a target with what it has, and then sends them."""

import errno
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.publish.artifact import TO_ADD_A_BUILD, Artifact, other_bytes
from gpuwheel.publish.assignment import Assignment
from gpuwheel.publish.gates import Refusal
from gpuwheel.publish.targets.base import Target

# "new" means that the file has not been sent. "present" means that the target had it already.
# "kept" means that the target has other bytes under its name, which --missing leaves alone.
Status = Literal["new", "published", "present", "kept"]


@dataclass
class Upload:
    """One file, its place in a target, and how far it has got."""

    artifact: Artifact
    place: str
    status: Status = "new"


@dataclass
class UploadPlan:
    """The uploads to one target, and any reasons why they must not start."""

    target: Target
    items: Sequence[Upload]
    refusals: list[Refusal] = field(default_factory=list)

    def refuse(self, error: GpuwheelError) -> None:
        self.refusals.append(Refusal("target", error.message, error.fix))

    def send(self, sent: Callable[[Upload], None]) -> None:
        """Send the files, update the status of each, and call `sent` once for each upload."""
        uploads = {item.artifact.path: item for item in self.items if item.status != "kept"}

        def on_sent(artifact: Artifact) -> None:
            upload = uploads[artifact.path]
            if upload.status != "published":
                upload.status = "published"
                sent(upload)

        try:
            self.target.send([upload.artifact for upload in uploads.values()], on_sent)
        except OSError as error:
            if not error.filename:
                raise
            fix = ""
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                fix = "Free some space there, and run the same command again."
            raise GpuwheelError(f"{error.strerror}: {error.filename}", fix) from None
        for upload in uploads.values():
            if upload.status == "new":  # Another publisher was first, with the same bytes.
                upload.status = "present"


def prepare(
    assignment: Assignment, emit: Emit, *, missing: bool, dry_run: bool, is_held: bool
) -> UploadPlan:
    """Plan the uploads to one target, without changing anything.

    A dry run may have no credentials, so it only warns of a target that it cannot read.
    A held target is one whose `when` does not hold. It gets a dry run in which conflicts are only
    warnings too, since between releases every build has a version that is already published.
    """
    target = assignment.destination.target
    dry_run = dry_run or is_held
    plan = _place(target, assignment.artifacts)
    if not dry_run:
        target.require_access()
    try:
        for conflict in _compare(plan, missing=missing):
            if is_held:
                emit(Notice(conflict.message, warning=True))
            else:
                plan.refuse(conflict)
        for upload in plan.items:
            if upload.status == "kept" and upload.artifact.is_combined:
                emit(_kept_notice(target, upload.artifact))
    except GpuwheelError as error:
        if not dry_run or isinstance(error, UsageError):
            raise
        emit(Notice(f"not compared with what {target.title} has: {error.message}", warning=True))
    return plan


def _kept_notice(target: Target, artifact: Artifact) -> Notice:
    text = f"{target.title} keeps its own {artifact.name}, which may hold other builds"
    return Notice(text, warning=True, fix=TO_ADD_A_BUILD)


def _place(target: Target, artifacts: Sequence[Artifact]) -> UploadPlan:
    """Return a plan with one upload for each place. It refuses different files in one place."""
    uploads: dict[str, Upload] = {}
    refusals = []
    for artifact in artifacts:
        place = target.place(artifact)
        first = uploads.setdefault(place, Upload(artifact, place)).artifact
        if first.sha256 != artifact.sha256:
            message = f"{first.path} and {artifact.path} differ, and both would be {place}"
            refusals.append(Refusal("target", message, "Publish one of them."))
    return UploadPlan(target, list(uploads.values()), refusals)


def _compare(plan: UploadPlan, *, missing: bool) -> Iterator[GpuwheelError]:
    """Mark the files that the target has already, and yield each conflict with what it has."""
    target = plan.target
    for upload in plan.items:
        artifact = upload.artifact
        stored = target.stored_sha256(artifact)
        if stored == artifact.sha256:
            upload.status = "present"
        elif stored and missing and _is_listed(target, artifact):
            upload.status = "kept"
        elif stored:
            yield other_bytes(artifact.name, target.title, stored, artifact.sha256)
    yield from target.obstacles([item.artifact for item in plan.items if item.status == "new"])


def _is_listed(target: Target, artifact: Artifact) -> bool:
    """Whether installers can find this file. A killed run may leave one that they cannot."""
    recorded_wheel = artifact.recorded_wheel
    project = recorded_wheel.wheel.name.distribution
    listing = target.listing(project, artifact.cell, recorded_wheel.values())
    return artifact.name in listing.names
