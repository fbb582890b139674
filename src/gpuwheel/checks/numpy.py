"""NumPy"""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from gpuwheel.checks.rule import grouped, rule
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.versions import Release
from gpuwheel.wheels.numpy_abi import numpy_versions

# This is the first NumPy with wheels for each minor version of Python 3.
_FIRST_NUMPY = {8: "1.17", 9: "1.19", 10: "1.21", 11: "1.23", 12: "1.26", 13: "2.1", 14: "2.3"}
_FIRST_PYTHON_OF_NUMPY_2 = 9


@rule(
    "error",
    fix="Require only versions that it works with. To support both NumPy 1 and 2, "
    "build against numpy>=2 and pybind11>=2.12.",
)
def wrong_numpy(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel allows a NumPy version that none of its binaries that use NumPy can work with."""
    yield from _conflicts(checked, _useless_versions(checked))


@rule("warning", fix="Unless this file is optional, require a NumPy that it works with.")
def unproven_numpy(checked: WheelUnderCheck) -> Iterator[str]:
    """A binary uses NumPy and the wheel does not require it, or the wheel allows a NumPy version
    that only some of its binaries work with.
    """
    if checked.specifier_of("numpy") is not None:
        if not _useless_versions(checked):
            yield from _conflicts(checked, _installable_versions(checked))
    elif checked.wheel.name.distribution != "numpy":
        faults = []
        for binary in checked.binaries:
            if binary.numpy:
                wanted = f"numpy{binary.numpy.specifier}"
                text = f"{binary.numpy.reason}, but the wheel does not require {wanted}"
                faults.append((text, binary.path))
        yield from grouped(faults)


def _installable_versions(checked: WheelUnderCheck) -> list[Release]:
    """Return the versions that the wheel allows and that exist for its Pythons."""
    name = checked.wheel.name
    allowed = checked.specifier_of("numpy")
    if allowed is None or not any(binary.numpy for binary in checked.binaries):
        return []
    python = name.oldest_python
    if python and python.minor >= min(_FIRST_NUMPY):
        nearest_known = min(python.minor, max(_FIRST_NUMPY))
        allowed &= f">={_FIRST_NUMPY[nearest_known]}"
    if python and python.minor < _FIRST_PYTHON_OF_NUMPY_2 and name.abi.startswith("cp"):
        allowed &= "<2"
    return numpy_versions(allowed)


def _useless_versions(checked: WheelUnderCheck) -> list[Release]:
    """Return the installable versions that no binary with a known NumPy ABI works with."""
    uses = {binary.numpy for binary in checked.binaries if binary.numpy and binary.numpy.major}
    if not uses:
        return []
    usable: set[Release] = set()
    for use in uses:
        usable.update(numpy_versions(use.specifier))
    return [version for version in _installable_versions(checked) if version not in usable]


def _conflicts(checked: WheelUnderCheck, versions: list[Release]) -> Iterator[str]:
    """Yield a message for the binaries that do not work with one of `versions`."""
    required = checked.specifier_of("numpy") or SpecifierSet()
    texts = {}
    for use in {binary.numpy for binary in checked.binaries if binary.numpy}:
        usable = set(numpy_versions(use.specifier))
        unfit = [version for version in versions if version not in usable]
        if unfit:
            texts[use] = (
                f"{use.reason}, so it needs numpy{use.specifier}, "
                f"but the wheel requires numpy{required}, which allows {unfit[0].series}"
            )
    faults = []
    for binary in checked.binaries:
        if binary.numpy in texts:
            faults.append((texts[binary.numpy], binary.path))
    return grouped(faults)
