"""Divides a matrix among machines, so that cells which share compile work stay together."""

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import for_pypi

_FIRST_CELL = 10  # times the work of each further one, which compiles little more than its bindings

Group = list[Cell]


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ValueError(f"expected I/N with I from 1 to N, such as 1/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def pick(self, cells: Sequence[Cell], settings: Settings) -> set[Cell]:
        """Each platform is divided by itself, since a machine builds for only one."""
        divisions = (divide(pools, self.count) for pools in pools_of(cells, settings).values())
        return {
            cell
            for shards in divisions
            for shard in shards[self.number - 1 : self.number]
            for cell in shard
        }


def pools_of(cells: Sequence[Cell], settings: Settings) -> dict[Platform, list[list[Group]]]:
    """For each platform, and in it for each kind of runner, the groups of cells that share compile work."""
    found: dict[Platform, dict[object, dict[object, Group]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    # By toolkit first, so that neighbours can still share ptxas.
    for cell in sorted(cells, key=lambda cell: (str(cell.accelerator), str(cell.toolkit))):
        own = settings.for_cell(cell)
        torch = None if own.reuse == "torch" else cell.torch
        key = (cell.accelerator, cell.toolkit, cell.cxx11_abi, torch)
        found[cell.platform][own.runs_on].setdefault(key, []).append(cell)
    return {
        platform: [list(pool.values()) for pool in pools.values()]
        for platform, pools in found.items()
    }


def divide(pools: Sequence[Sequence[Group]], count: int) -> list[Group]:
    """At most `count` shards, none of them empty. With one for each pool or more, none mixes runners."""
    if count < len(pools):
        pools = [[group for pool in pools for group in pool]]
    shares = apportion([(weight(pool), 1, len(pool)) for pool in pools], count)
    return [
        shard for pool, share in zip(pools, shares, strict=True) for shard in _deal(pool, share)
    ]


def weight(groups: Sequence[Group]) -> int:
    return sum(
        (1 + max(len(cell.targets.every) for cell in group)) * (_FIRST_CELL + len(group) - 1)
        for group in groups
    )


def apportion(claims: Sequence[tuple[int, int, int]], seats: int) -> list[int]:
    """Each claim is a weight, the fewest seats and the most. A seat goes where one has the most to carry."""
    shares = [fewest for _, fewest, _ in claims]
    for _ in range(seats - sum(shares)):
        if not (
            wanting := [index for index, claim in enumerate(claims) if shares[index] < claim[2]]
        ):
            break
        shares[max(wanting, key=lambda index: claims[index][0] / shares[index])] += 1
    return shares


def _deal(groups: Sequence[Group], count: int) -> list[Group]:
    """The heaviest first, each to the lightest shard. Equal neighbours are dealt in runs, to stay together."""
    by_weight = defaultdict(list)
    for group in groups:
        by_weight[weight([group])].append(group)
    shards: list[Group] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for work, equals in sorted(by_weight.items(), reverse=True):
        takers = [heapq.heapreplace(loads, (loads[0][0] + work, loads[0][1]))[1] for _ in equals]
        for index, group in zip(sorted(takers), equals, strict=True):
            shards[index] += group
    return shards


def sdist_maker(cells: Sequence[Cell], settings: Settings) -> Cell | None:
    """The one cell whose shard makes the sdist. Two files of one name can be mixed up as folders are merged."""
    able = (cell for cell in cells if for_pypi(cell, settings.publish, with_sdist=True))
    return min(able, key=lambda cell: list(Platform).index(cell.platform), default=None)
