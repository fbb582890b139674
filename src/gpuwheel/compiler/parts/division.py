"""Divides a cell's files among parts that have no contact with each other.

Every part must arrive at the same division, so it rests on the source and the cell alone. The
remembered cost of a step would be a better guide, but each machine remembers something else.
"""

from collections.abc import Iterable
from dataclasses import dataclass

# Costs are rough on purpose, so that similar files count as equal and stay in order of name.
_COST_OF_HEADERS = 4
_HOST_BYTES_PER_UNIT = 25_000
_DEVICE_BYTES_PER_UNIT = 10_000


@dataclass(frozen=True)
class ListedFile:
    """A file that the build compiles, by its stable path, and the object that it becomes."""

    source: str
    name: str  # This is a digest of the source's and the object's stable paths.
    cost: int


def estimate_cost(size: int, gpu_targets: int) -> int:
    """Estimate the cost of a source file, which is compiled for the host and for each target."""
    host = _COST_OF_HEADERS + size // _HOST_BYTES_PER_UNIT
    device = _COST_OF_HEADERS + size // _DEVICE_BYTES_PER_UNIT
    return host + gpu_targets * device


def divide(files: Iterable[ListedFile], count: int) -> list[list[ListedFile]]:
    """Return `count` shares. The dearest file goes first, each to the part with the least work.

    Files with like names, such as the variants of one kernel, tend to cost the same. So files of
    equal estimate are dealt like cards, in order of name. Each round starts one part further on,
    or one part would get the same variant of every kernel.
    """
    shares: list[list[ListedFile]] = [[] for _ in range(count)]
    loads = [0] * count
    ordered = sorted(files, key=lambda file: (-file.cost, file.source, file.name))
    for position, file in enumerate(ordered):
        first = (position + position // count) % count
        in_turn = [*range(first, count), *range(first)]
        part = min(in_turn, key=loads.__getitem__)
        shares[part].append(file)
        loads[part] += file.cost
    return shares
