"""Every error that gpuwheel reports, each with its exit status."""

from collections.abc import Sequence

INTERRUPTED = 130  # The exit status after Ctrl-C.


class GpuwheelError(Exception):
    """A failure with a known cause (`message`) and, where there is one, a remedy (`fix`)."""

    exit_status = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(GpuwheelError):
    """The settings, arguments or input are bad, or there is nothing to do."""

    exit_status = 2


class SettingsError(UsageError):
    """The settings have several problems, which are reported together."""

    def __init__(self, problems: Sequence[UsageError]) -> None:
        self.problems = tuple({problem.message: problem for problem in problems}.values())
        super().__init__("\n".join(problem.message for problem in self.problems))


class CommandError(GpuwheelError):
    """A program that gpuwheel ran has failed. `logged` says whether a log has its output."""

    def __init__(self, message: str, output: str, *, logged: bool = False) -> None:
        super().__init__(message)
        self.output = output
        self.logged = logged


class OutOfTime(GpuwheelError):
    """The run stopped at its time limit, and another can go on from there."""

    exit_status = 75


class Cancelled(BaseException):
    """The run is stopping.

    Like KeyboardInterrupt, this passes through the handlers of ordinary failures.
    """
