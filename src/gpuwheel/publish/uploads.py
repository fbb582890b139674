"""Compares each shipment with what its target has, and then sends it."""

import errno
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.publish.artifact import Parcel, Target, other_bytes
from gpuwheel.publish.assignment import Shipment
from gpuwheel.publish.gates import Refusal

# new: not sent, or not yet. kept: the target has other bytes, which --missing leaves alone.
Status = Literal["new", "published", "present", "kept"]


@dataclass
class Consignment:
    parcel: Parcel
    place: str
    status: Status = "new"


@dataclass
class Delivery:
    target: Target
    items: Sequence[Consignment]
    refusals: list[Refusal] = field(default_factory=list)

    def refuse(self, error: GpuwheelError) -> None:
        self.refusals.append(Refusal("target", error.message, error.fix))

    def send(self, sent: Callable[[Consignment], None]) -> None:
        items = {item.parcel.path: item for item in self.items if item.status != "kept"}

        def note(parcel: Parcel) -> None:
            if (item := items[parcel.path]).status != "published":
                item.status = "published"
                sent(item)

        try:
            self.target.send([item.parcel for item in items.values()], note)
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


def prepare(shipment: Shipment, emit: Emit, *, missing: bool, dry_run: bool, is_held: bool) -> Delivery:
    """Changes nothing. A dry run goes on without a target that it cannot read, since it has no credentials.

    What a held target has is no reason to fail: between releases, every build has a version that is published.
    """
    target, dry_run = shipment.destination.target, dry_run or is_held
    items: dict[str, Consignment] = {}
    delivery = Delivery(target, [])
    for parcel in shipment.parcels:
        place = target.place(parcel)
        if (first := items.setdefault(place, Consignment(parcel, place)).parcel).sha256 != parcel.sha256:
            delivery.refuse(
                GpuwheelError(
                    f"{first.path} and {parcel.path} differ, and both would be {place}", "Publish one of them."
                )
            )
    delivery.items = list(items.values())
    if not dry_run:
        target.require_access()
    try:
        for conflict in _compare(delivery, missing=missing):
            if is_held:
                emit(Notice(conflict.message, warning=True))
            else:
                delivery.refuse(conflict)
    except GpuwheelError as error:
        if not dry_run or isinstance(error, UsageError):
            raise
        emit(Notice(f"not compared with what {target.title} has: {error.message}", warning=True))
    return delivery


def _compare(delivery: Delivery, *, missing: bool) -> Iterator[GpuwheelError]:
    target = delivery.target
    for item in delivery.items:
        parcel, held = item.parcel, target.held(item.parcel)
        if held == parcel.sha256:
            item.status = "present"
        elif held and missing and _is_listed(target, parcel):
            item.status = "kept"
        elif held:
            yield other_bytes(parcel.name, target.title, held, parcel.sha256)
    yield from target.obstacles([item.parcel for item in delivery.items if item.status == "new"])


def _is_listed(target: Target, parcel: Parcel) -> bool:
    """As opposed to left by a killed run, where no installer finds it."""
    dossier = parcel.dossier
    listing = target.names(dossier.wheel.name.distribution, dossier.cell, dossier.values())
    return parcel.name in listing.names
