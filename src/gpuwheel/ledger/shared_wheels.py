"""Works out which wheels a torch's sub-index lists besides its own.

`cu130-torch2.11/` also lists the wheels of `cu130/` that work beside torch 2.11, so that one
address serves a whole environment. The catalogue has each wheel once, and this follows from it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from gpuwheel.core.versions import Torch

if TYPE_CHECKING:
    from gpuwheel.ledger.catalogue import IndexEntry

# A default name may end with these. A wheel that is built without them works there too.
_ABI_AND_VENDOR = re.compile(r"(-cxx11abi(true|false))?(-vendor)?$")
_LABEL_WITH_TORCH = re.compile(r"\+.*(torch|pt\d)")


@dataclass(frozen=True)
class TorchVariant:
    """A variant whose name has the version of a torch."""

    name: str
    torch: Torch
    first_wheel: IndexEntry
    names_without_torch: frozenset[str]  # A wheel that names no torch is in one of these.


def torch_variants(wheels: Sequence[IndexEntry]) -> dict[str, TorchVariant]:
    """Return the variants that are for one torch, by name."""
    first_wheels: dict[str, IndexEntry] = {}
    for entry in wheels:
        if entry.torches:
            first_wheels.setdefault(entry.variant, entry)
    variants = {}
    for name, entry in first_wheels.items():
        torch = _parse(entry.torches[0])
        if torch is None:
            continue
        names_without_torch = _without_torch(name, torch)
        if names_without_torch:
            variants[name] = TorchVariant(name, torch, entry, names_without_torch)
    return variants


def shared_wheels(wheels: Sequence[IndexEntry]) -> dict[str, list[IndexEntry]]:
    """Return, for each VARIANT/PROJECT, the wheels of other variants that its page lists."""
    variants = torch_variants(wheels)
    by_plain_name = defaultdict(list)
    for variant in variants.values():
        for name in variant.names_without_torch:
            by_plain_name[name].append(variant)

    listed = {entry.path for entry in wheels}
    shared = defaultdict(list)
    for entry in wheels:
        own = variants.get(entry.variant)
        if own is None:
            takers = [each for each in by_plain_name[entry.variant] if _works_in(entry, each)]
        else:
            takers = _also_built_for(entry, own, by_plain_name)
        for variant in takers:
            folder = f"{variant.name}/{entry.project}"
            path = f"{folder}/{entry.file}"
            if path not in listed:  # Installers could not choose between two files of one name.
                listed.add(path)
                shared[folder].append(entry)
    return dict(shared)


def _works_in(entry: IndexEntry, variant: TorchVariant) -> bool:
    """Whether a wheel of a variant without torch works beside the torch of `variant`."""
    if entry.accelerator != variant.first_wheel.accelerator:
        return False
    if not entry.torches:
        return True
    if _LABEL_WITH_TORCH.search(entry.version):  # The setting `variant` has put it there.
        return False
    # It uses the stable ABI, which every later torch keeps.
    built_with = _parse(entry.torches[0])
    if built_with is None:
        return False
    if built_with.nightly or variant.torch.nightly:
        return variant.torch.nightly
    if variant.torch.release.series == built_with.release.series:
        # A series stands for its newest patch, which the wheel may require.
        return variant.torch.release in (built_with.release, built_with.release.series)
    return variant.torch.release > built_with.release


def _also_built_for(
    entry: IndexEntry, own: TorchVariant, by_plain_name: dict[str, list[TorchVariant]]
) -> list[TorchVariant]:
    """Return the variants of the further torches that the wheel's record names."""
    takers = []
    for torch in entry.torches[1:]:
        for name in own.names_without_torch:
            for variant in by_plain_name[name]:
                is_same_gpu = variant.first_wheel.accelerator == entry.accelerator
                if is_same_gpu and variant.torch == _parse(torch):
                    takers.append(variant)
    return takers


def _without_torch(name: str, torch: Torch) -> frozenset[str]:
    """Return what the name would be for a wheel without torch, or nothing if it has no torch.

    A default name loses `-torch2.11`, and one from the setting `variant` only loses `2.11`.
    """
    spellings = [str(torch)]
    if torch.release.parts:
        spellings.append(str(torch.release.series))
    if torch.nightly:
        spellings.append("nightly")
    version = rf"(?<![0-9.])({'|'.join(map(re.escape, spellings))})(?![0-9])"
    # The word torch goes first, since a folder above may be called nightly too.
    match = re.search(rf"(?<=torch){version}", name) or re.search(version, name)
    if not match:
        return frozenset()
    before, after = name[: match.start()], name[match.end() :]
    names = set()
    for start in (before, re.sub(r"-?torch$", "", before)):
        plain = re.sub(r"/+", "/", start + after).strip("/")
        names.update([plain, plain.removesuffix("-vendor"), _ABI_AND_VENDOR.sub("", plain)])
    return frozenset(names)


@cache
def _parse(text: str) -> Torch | None:
    try:
        return Torch.parse(text)
    except ValueError:
        return None
