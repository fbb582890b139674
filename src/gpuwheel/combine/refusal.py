"""The error for wheels that cannot be combined."""

from gpuwheel.core.errors import GpuwheelError


class CannotCombine(GpuwheelError):
    """One wheel could not do what each of the labelled wheels does."""
