"""The error that tells a test that could not run from one that failed."""

from gpuwheel.core.errors import GpuwheelError


class NotRun(GpuwheelError):
    """The test cannot take place here, which says nothing about the wheel."""
