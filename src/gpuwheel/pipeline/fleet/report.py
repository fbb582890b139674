"""What became of each package of a fleet."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from gpuwheel.core.errors import GpuwheelError, OutOfTime
from gpuwheel.core.events import Emit
from gpuwheel.pipeline.failures import emit_error


class Report(Protocol):
    """The report of a command on a single project."""

    @property
    def exit_status(self) -> int: ...


_Report = TypeVar("_Report", bound=Report)


@dataclass
class PackageReport(Generic[_Report]):
    """One package's result. It has a `report`, an `error`, or a reason why it was `left_out`."""

    name: str
    version: str | None = None
    report: _Report | None = None
    error: GpuwheelError | None = None
    left_out: str = ""
    is_supporting: bool = False  # These cells were not asked for, but other packages need them.

    @property
    def exit_status(self) -> int:
        if self.error:
            return self.error.exit_status
        return self.report.exit_status if self.report else 0

    @contextmanager
    def catching(self, emit: Emit) -> Iterator[None]:
        """Let an error end only this package's work, and show it at once."""
        try:
            yield
            return
        except GpuwheelError as error:
            self.error = error
        except OSError as error:
            self.error = GpuwheelError(str(error))
        except Exception as error:
            message = f"this is a fault in gpuwheel: {type(error).__name__}: {error}"
            self.error = GpuwheelError(message, f"Please report it.\n{traceback.format_exc()}")
        emit_error(self.error, emit)


@dataclass(frozen=True)
class FleetReport(Generic[_Report]):
    """The result of a command on a fleet, in the order in which the packages were named."""

    packages: Sequence[PackageReport[_Report]]

    @property
    def reports(self) -> list[_Report]:
        """The reports of the packages that have one."""
        return [package.report for package in self.packages if package.report]

    @property
    def exit_status(self) -> int:
        """The status that calls for the next step: going on, then a failure, then bad input."""
        statuses = {package.exit_status for package in self.packages}
        for status in (OutOfTime.exit_status, GpuwheelError.exit_status):
            if status in statuses:
                return status
        return max(statuses, default=0)
