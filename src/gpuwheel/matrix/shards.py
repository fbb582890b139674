"""Divides a matrix among machines, so that cells which share compile work stay together."""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import for_pypi

# A group's first cell is this many times the work of each other, which compiles only its bindings.
_FIRST_CELL = 10

Group = list[Cell]


@dataclass(frozen=True)
class Shard:
    """One of the parts that --shard I/N divides a matrix into."""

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
        """Return this shard's cells. Each platform is divided by itself, for its own machines."""
        picked: set[Cell] = set()
        for pools in pools_of(cells, settings).values():
            shards = divide(pools, self.count)
            if self.number <= len(shards):
                picked.update(shards[self.number - 1])
        return picked


def pools_of(cells: Sequence[Cell], settings: Settings) -> dict[Platform, list[list[Group]]]:
    """Return the pools of each platform.

    A pool holds the groups that need one kind of CI runner, and a group holds the cells that share
    their compile work.
    """
    groups: dict[tuple[Platform, tuple[str, ...]], dict[object, Group]] = defaultdict(dict)
    # They are sorted by toolkit, so that neighbouring groups can still share the work of ptxas.
    for cell in sorted(cells, key=lambda cell: (str(cell.accelerator), str(cell.toolkit))):
        own = settings.for_cell(cell)
        torch = None if own.reuse == "torch" else cell.torch
        key = (cell.accelerator, cell.toolkit, cell.cxx11_abi, torch)
        groups[cell.platform, own.runs_on].setdefault(key, []).append(cell)
    pools: dict[Platform, list[list[Group]]] = {}
    for (platform, _), pool in groups.items():
        pools.setdefault(platform, []).append(list(pool.values()))
    return pools


def divide(pools: Sequence[Sequence[Group]], count: int) -> list[Group]:
    """Return at most `count` shards, none of them empty.

    No shard mixes runners, unless there are fewer shards than pools.
    """
    if count < len(pools):
        pools = [list(itertools.chain.from_iterable(pools))]
    shares = apportion([(weight(pool), 1, len(pool)) for pool in pools], count)
    shards = []
    for pool, share in zip(pools, shares, strict=True):
        shards += _deal(pool, share)
    return shards


def weight(groups: Sequence[Group]) -> int:
    """Estimate the compile work of `groups`: one pass for the host, and one for each target."""
    total = 0
    for group in groups:
        passes = 1 + max(len(cell.targets.every) for cell in group)
        total += passes * (_FIRST_CELL + len(group) - 1)
    return total


def apportion(claims: Sequence[tuple[int, int, int]], seats: int) -> list[int]:
    """Share out a number of jobs, and return how many each claim gets.

    Each claim is its weight, the fewest jobs that it needs and the most that it can use. Each
    further job goes to the claim that has the most weight for each of its jobs.
    """
    shares = [fewest for _, fewest, _ in claims]
    for _ in range(seats - sum(shares)):
        loads = {}
        for index, (work, _, most) in enumerate(claims):
            if shares[index] < most:
                loads[index] = work / shares[index]
        if not loads:
            break
        shares[max(loads, key=lambda index: loads[index])] += 1
    return shares


def _deal(groups: Sequence[Group], count: int) -> list[Group]:
    """Give each group to the lightest of `count` shards, starting with the heaviest group.

    Groups of equal weight go out in their order, so that neighbours stay together.
    """
    by_weight = defaultdict(list)
    for group in groups:
        by_weight[weight([group])].append(group)
    shards: list[Group] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]  # a heap, with the lightest shard first
    for work, equals in sorted(by_weight.items(), reverse=True):
        takers = []
        for _ in equals:
            load, index = loads[0]
            heapq.heapreplace(loads, (load + work, index))
            takers.append(index)
        for index, group in zip(sorted(takers), equals, strict=True):
            shards[index] += group
    return shards


def sdist_maker(cells: Sequence[Cell], settings: Settings) -> Cell | None:
    """Return the one cell that also makes the sdist, or None if no target takes one.

    If several shards made it, their files would be mixed up as their folders are merged.
    """
    able = (cell for cell in cells if for_pypi(cell, settings.publish, with_sdist=True))
    return min(able, key=lambda cell: list(Platform).index(cell.platform), default=None)
