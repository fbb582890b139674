"""What became of each cell of `build --part`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from gpuwheel.build.parts import CompiledPart
from gpuwheel.matrix.shards import Shard
from gpuwheel.pipeline.build_report import BuildReport

COMPILED = "compiled"  # This is the result of a cell whose share is in the cache.


@dataclass(frozen=True, kw_only=True)
class PartReport(BuildReport):
    """The result of a build that delivers no wheel. A cell that succeeds is in `compiled`."""

    part: Shard
    compiled: Sequence[CompiledPart]

    @property
    def results(self) -> dict[str, str]:
        return super().results | {each.cell.id: COMPILED for each in self.compiled}

    @classmethod
    def of(cls, report: BuildReport, part: Shard, compiled: Sequence[CompiledPart]) -> Self:
        """Add the `compiled` cells to a report that takes them for unfinished."""
        by_cell = {each.cell: each for each in compiled}
        unfinished = [cell for cell in report.unfinished if cell not in by_cell]
        in_order = [by_cell[cell] for cell in report.cells if cell in by_cell]
        return cls(**vars(replace(report, unfinished=unfinished)), part=part, compiled=in_order)
