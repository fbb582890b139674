"""Compares each shipment with what its target has, and then sends it."""

import errno
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.publish.artifact import Artifact, other_bytes
from gpuwheel.publish.assignment import Assignment
from gpuwheel.publish.gates import Refusal
from gpuwheel.publish.targets.base import Target

# new: not sent, or not yet. kept: the target has other bytes, which --missing leaves alone.
Status = Literal["new", "published", "present", "kept"]


@dataclass
class Upload:
    artifact: Artifact
    place: str
    status: Status = "new"


@dataclass
class UploadPlan:
    target: Target
    items: Sequence[Upload]
    refusals: list[Refusal] = field(default_factory=list)

    def refuse(self, error: GpuwheelError) -> None:
        self.refusals.append(Refusal("target", error.message, error.fix))

    def send(self, sent: Callable[[Upload], None]) -> None:
        items = {item.artifact.path: item for item in self.items if item.status != "kept"}

        def note(artifact: Artifact) -> None:
            if (item := items[artifact.path]).status != "published":
                item.status = "published"
                sent(item)

        try:
            self.target.send([item.artifact for item in items.values()], note)
        except OSError as error:
            if not error.filename:
                raise
            fix = ""
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                fix = "Free some space there, and run the same command again."
            raise GpuwheelError(f"{error.strerror}: {error.filename}", fix) from None
        for item in items.values():
            if item.status == "new":  # another publisher was first, with the same bytes
                item.status = "present"


def prepare(
    assignment: Assignment, emit: Emit, *, missing: bool, dry_run: bool, is_held: bool
) -> UploadPlan:
    """Changes nothing. A dry run goes on without a target that it cannot read, since it has no credentials.

    What a held target has is no reason to fail: between releases, every build has a version that is published.
    """
    target, dry_run = assignment.destination.target, dry_run or is_held
    items: dict[str, Upload] = {}
    upload_plan = UploadPlan(target, [])
    for artifact in assignment.artifacts:
        place = target.place(artifact)
        if (
            first := items.setdefault(place, Upload(artifact, place)).artifact
        ).sha256 != artifact.sha256:
            upload_plan.refuse(
                GpuwheelError(
                    f"{first.path} and {artifact.path} differ, and both would be {place}",
                    "Publish one of them.",
                )
            )
    upload_plan.items = list(items.values())
    if not dry_run:
        target.require_access()
    try:
        for conflict in _compare(upload_plan, missing=missing):
            if is_held:
                emit(Notice(conflict.message, warning=True))
            else:
                upload_plan.refuse(conflict)
    except GpuwheelError as error:
        if not dry_run or isinstance(error, UsageError):
            raise
        emit(Notice(f"not compared with what {target.title} has: {error.message}", warning=True))
    return upload_plan


def _compare(upload_plan: UploadPlan, *, missing: bool) -> Iterator[GpuwheelError]:
    target = upload_plan.target
    for item in upload_plan.items:
        artifact, held = item.artifact, target.stored_sha256(item.artifact)
        if held == artifact.sha256:
            item.status = "present"
        elif held and missing and _is_listed(target, artifact):
            item.status = "kept"
        elif held:
            yield other_bytes(artifact.name, target.title, held, artifact.sha256)
    yield from target.obstacles(
        [item.artifact for item in upload_plan.items if item.status == "new"]
    )


def _is_listed(target: Target, artifact: Artifact) -> bool:
    """As opposed to left by a killed run, where no installer finds it."""
    recorded_wheel = artifact.recorded_wheel
    listing = target.listing(
        recorded_wheel.wheel.name.distribution, recorded_wheel.cell, recorded_wheel.values()
    )
    return artifact.name in listing.names
