"""Turns an error into the events that tell the user about it."""

from gpuwheel.core.errors import CommandError, GpuwheelError, SettingsError
from gpuwheel.core.events import Emit, Failure

_OUTPUT_LINES = 15


def emit_error(error: GpuwheelError, emit: Emit) -> None:
    """Emit a Failure for each problem that `error` holds."""
    if isinstance(error, SettingsError):
        for problem in error.problems:
            emit_error(problem, emit)
        return
    printed = ""
    if isinstance(error, CommandError):
        printed = "\n".join(error.output.strip().splitlines()[-_OUTPUT_LINES:])
    emit(Failure(error.message, printed or error.fix))
