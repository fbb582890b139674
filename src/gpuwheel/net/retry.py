"""Tries again, after a pause that grows, what may succeed the next time."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from gpuwheel.core.errors import GpuwheelError

_T = TypeVar("_T")

ATTEMPTS = 6
FIRST_PAUSE = 1.0
_LONGEST_WAIT = 900
_RACES = 40


class TransientError(GpuwheelError):
    """A failure of the network or the service, not of the request. `wait` is what the service asked for."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message, "Run the same command again: it goes on where this one stopped.")
        self.wait = wait


class WriteConflict(TransientError):
    """Another publisher wrote first."""


def with_retries(action: Callable[[], _T]) -> _T:
    growing = tenacity.wait_exponential(FIRST_PAUSE) + tenacity.wait_random(0, FIRST_PAUSE)

    def pause(state: tenacity.RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        return max(growing(state), error.wait if isinstance(error, TransientError) else 0)

    worth_it = tenacity.retry_if_exception(
        lambda error: isinstance(error, TransientError) and error.wait <= _LONGEST_WAIT
    )
    stop = tenacity.stop_after_attempt(ATTEMPTS)
    return tenacity.Retrying(retry=worth_it, wait=pause, stop=stop, reraise=True)(action)


def retry_on_conflict(action: Callable[[], _T]) -> _T:
    """Repeat a read and a conditional write. Each lost race is one that another has won, so all get through."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(WriteConflict),
        wait=tenacity.wait_random_exponential(0.02, max=2),
        stop=tenacity.stop_after_attempt(_RACES),
        reraise=True,
    )(action)
