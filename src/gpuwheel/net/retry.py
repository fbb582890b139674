"""Retries what may succeed the next time, with growing pauses."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from gpuwheel.core.errors import GpuwheelError

_T = TypeVar("_T")

ATTEMPTS = 6
FIRST_PAUSE = 1.0
_LONGEST_WAIT = 900
_CONFLICT_ATTEMPTS = 40


class TransientError(GpuwheelError):
    """The network or the service failed, and the request itself was fine.

    `wait` is how many seconds the service asked us to wait.
    """

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message, "Run the same command again: it goes on where this one stopped.")
        self.wait = wait


class WriteConflict(TransientError):
    """Another publisher wrote first."""


def with_retries(action: Callable[[], _T]) -> _T:
    """Call `action` again after each TransientError, unless the service asks for a long wait."""
    backoff = tenacity.wait_exponential(FIRST_PAUSE) + tenacity.wait_random(0, FIRST_PAUSE)

    def pause(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        if isinstance(error, TransientError):
            return max(backoff(state), error.wait)
        return backoff(state)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_worth_retrying),
        wait=pause,
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        reraise=True,
    )(action)


def _is_worth_retrying(error: BaseException) -> bool:
    return isinstance(error, TransientError) and error.wait <= _LONGEST_WAIT


def retry_on_conflict(action: Callable[[], _T]) -> _T:
    """Repeat `action`, which reads and then writes conditionally, after each WriteConflict.

    Each conflict means that another publisher has succeeded, so all of them finish in the end.
    """
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(WriteConflict),
        wait=tenacity.wait_random_exponential(0.02, max=2),
        stop=tenacity.stop_after_attempt(_CONFLICT_ATTEMPTS),
        reraise=True,
    )(action)
