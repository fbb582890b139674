"""Works out which versions of torch a build serves, and the requirement that admits just those."""

from collections.abc import Collection, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.ledger.recorded_wheel import RecordedWheel

_Version = tuple[int, int, int]

# Specifiers are compared by trying these versions. torch has never had more than two patches.
_PATCHES = range(10)
_MINORS = range(100)
_MAJORS = range(1, 5)
_VERSIONS = [(major, minor, patch) for major in _MAJORS for minor in _MINORS for patch in _PATCHES]


def served_torches(recorded: RecordedWheel) -> SpecifierSet:
    """Return the torches that the wheel requires, as far as its binaries allow them.

    `requires` may have replaced the wheel's own requirement by a looser one.
    """
    cell = recorded.cell
    assert cell.torch
    checked = WheelUnderCheck(recorded.wheel)
    required = SpecifierSet()
    for requirement in recorded.wheel.requirements:
        if canonicalize_name(requirement.name) == "torch" and checked.applies(requirement):
            required &= requirement.specifier
    versions = _admitted([required])

    built_for = [torch.release.parts[:2] for torch in (cell.torch, *cell.also_torches)]
    if not checked.uses_only_stable_abi:
        versions = [version for version in versions if version[:2] in built_for]
    elif versions[:1] == _VERSIONS[:1]:
        versions = [version for version in versions if version[:2] >= built_for[0]]
    if not versions:
        raise CannotCombine(
            f"{recorded.path.name} requires torch{required}, which admits no release that it fits",
            'Leave the label out of the requirement, as in requires = ["torch=={torch}.*"].',
        )
    return _specifier(versions, may_skip_series=False)


def torch_specifier(served: Sequence[SpecifierSet]) -> SpecifierSet:
    """Return the specifier that admits each torch that one of `served` admits, and no other."""
    return _specifier(_admitted(served), may_skip_series=True)


def _admitted(specifiers: Collection[SpecifierSet]) -> list[_Version]:
    versions = []
    for version in _VERSIONS:
        if any(_text(version) in specifier for specifier in specifiers):
            versions.append(version)
    return versions


def _specifier(versions: Sequence[_Version], *, may_skip_series: bool) -> SpecifierSet:
    first, last = versions[0], versions[-1]
    parts = []
    if first != _VERSIONS[0]:
        parts.append(f">={_text(first)}")
    series = {version[:2] for version in versions}
    admitted = set(versions)
    for version in _VERSIONS:
        if first < version < last and version not in admitted:
            if may_skip_series and version[:2] not in series:
                parts.append(f"!={_text(version[:2])}.*")
            else:
                parts.append(f"!={_text(version)}")
    if last != _VERSIONS[-1]:
        following = _VERSIONS[_VERSIONS.index(last) + 1]
        parts.append("<" + _text(following if following[2] else following[:2]))
    return SpecifierSet(",".join(parts))


def _text(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
