"""Installing beside torch"""

from collections.abc import Iterator

from gpuwheel.checks.rule import rule
from gpuwheel.checks.wheel_under_check import WheelUnderCheck


@rule(
    "error",
    fix="Allow the version that torch brings. For one of NVIDIA's libraries, build with torch's "
    "CUDA and link that version or an older one, which `cuda-libraries` and `toolkit` choose.",
)
def clashing_requirements(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel's requirements conflict with those of the torch given with `--torch`."""
    yield from checked.expectations.clashes
