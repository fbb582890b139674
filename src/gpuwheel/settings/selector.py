"""Selectors, which pick cells by a value, a list, a glob or a version range for each axis."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, partial

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.versions import Python, Range, Release, Torch, parse_cuda, parse_rocm

# A test says whether a cell has one value of a selector.
Test = Callable[[Cell], bool]

TORCH_BUILD = re.compile(r"cpu|cu1[0-9]{2}|rocm[0-9]+(\.[0-9]+){1,2}")


@dataclass(frozen=True)
class Selector:
    """A selector matches a cell if, on every axis that it names, one of its values does."""

    axes: Mapping[str, Sequence[Test]]

    def matches(self, cell: Cell) -> bool:
        # This runs for every combination, and all(any(...)) would take twice as long.
        for tests in self.axes.values():
            for test in tests:
                if test(cell):
                    break
            else:
                return False
        return True

    def takes_wheel_of(self, cell: Cell) -> bool:
        """Whether it matches any Python and torch that the cell's wheel is meant for."""
        return any(map(self.matches, stands_for(cell)))


def stands_for(cell: Cell) -> list[Cell]:
    """Return the cell with each pair of Python and torch that its wheel is meant for."""
    built = replace(cell, also_pythons=(), also_torches=())
    cells = []
    for python in (cell.python, *cell.also_pythons):
        for torch in (cell.torch, *cell.also_torches):
            candidate = replace(built, python=python, torch=torch)
            if candidate == built or _exists(candidate):
                cells.append(candidate)
    return cells


def _exists(cell: Cell) -> bool:
    """Whether PyTorch built the cell's torch for its Python, as far as gpuwheel knows."""
    if not cell.torch:
        return True
    facts = compat.torch_facts(cell.torch)
    if facts is None or facts.certainty == "guess":
        return True
    return cell.python in facts.pythons[cell.platform]


@dataclass(frozen=True)
class _Axis:
    """How selectors read one axis of a cell."""

    # This returns the cell's value, or None if the cell lacks the axis.
    value: Callable[[Cell], object]
    # This parses a selector's value that is neither a range nor a glob.
    exact: Callable[[str], Test]
    # This returns the version that a range is compared with.
    version: Callable[[Cell], Release | None] | None = None
    # With these, a glob also matches the value's tag, such as cp312 or cu128.
    tag_prefixes: tuple[str, ...] = ()
    # This returns the value with its patch, which a glob also matches.
    patch: Callable[[Cell], Release | None] | None = None


def parse_test(axis_name: str, pattern: str | bool) -> Test:
    """Read one value of a selector. `true` and `false` ask whether a cell has the axis at all."""
    axis = AXES[axis_name]
    text = str(pattern).strip().lower()
    if text in ("true", "false"):
        return lambda cell: bool(axis.value(cell)) == (text == "true")
    if axis_name == "torch" and "+" in text:
        return _torch_with_build(text)
    if axis.version and Range.is_one(text):
        return _range(axis.version, text)
    if _is_glob(text):
        return _glob(axis, text)
    return axis.exact(text)


def _range(version_of: Callable[[Cell], Release | None], text: str) -> Test:
    allows = cache(partial(_is_in_range, Range.parse(text)))

    def test(cell: Cell) -> bool:
        version = version_of(cell)
        return version is not None and allows(version)

    return test


def _is_in_range(allowed: Range, version: Release) -> bool:
    """Whether the version is in the range.

    A version that names no patch counts as having the patch of any bound in its series.
    """
    for sign, bound in allowed.bounds:
        compared = bound if bound.series == version else version
        if compared not in Range(((sign, bound),)):
            return False
    return True


def _is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _glob(axis: _Axis, glob: str) -> Test:
    @cache
    def matches(value: str) -> bool:
        if glob == f"{value}.*":  # 2.9.* includes 2.9.
            return True
        tags = [prefix + value.replace(".", "") for prefix in axis.tag_prefixes]
        return any(fnmatchcase(spelling, glob) for spelling in (value, *tags))

    def test(cell: Cell) -> bool:
        value = axis.value(cell)
        if value is None:
            return False
        if matches(str(value)):
            return True
        return axis.patch is not None and matches(str(axis.patch(cell)))

    return test


def _python(text: str) -> Test:
    python = Python.parse(text)
    return lambda cell: cell.python == python


def _torch_release(cell: Cell) -> Release | None:
    if not cell.torch:
        return None
    facts = compat.torch_facts(cell.torch)
    return facts.release if facts else None


def _torch(text: str) -> Test:
    if text == "nightly":
        return lambda cell: bool(cell.torch and cell.torch.nightly)
    if text == "latest":
        text = str(compat.torch_releases()[-1].series)
    torch = Torch.parse(text)
    if torch.nightly:
        return lambda cell: cell.torch == torch

    def test(cell: Cell) -> bool:
        release = _torch_release(cell)
        if not (release and cell.torch):
            return False
        if cell.torch.nightly:  # A nightly belongs to its series, but is none of the releases.
            return release.series == torch.release
        return release.within(torch.release)

    return test


def _torch_with_build(text: str) -> Test:
    """Read 2.8.0+cu126, which means that one build of PyTorch's."""
    version, _, build = text.partition("+")
    if version.startswith("!") or not (_is_glob(build) or TORCH_BUILD.fullmatch(build)):
        raise ValueError(f"{text!r} is not one of PyTorch's builds, such as 2.8.0+cu128")
    has_version = parse_test("torch", version)
    named = None if _is_glob(build) else Accelerator.parse(build)

    def test(cell: Cell) -> bool:
        if cell.vendor_torch or not has_version(cell):
            return False
        own = cell.torch_build or cell.accelerator
        if named is None:
            return fnmatchcase(str(own), build)
        if own.kind == named.kind and own.version and named.version:
            return _agree(own.version, named.version)
        return own == named

    return test


def _agree(version: Release, wanted: Release) -> bool:
    """Whether `version` is within `wanted`. Without a patch, it agrees with any in its series."""
    return version.within(wanted) or version == wanted.series


def _toolkit_axis(
    value: Callable[[Cell], Release | None], parse: Callable[[str], Release], *tag_prefixes: str
) -> _Axis:
    """Return the axis of CUDA or ROCm. A cell's version has a patch if its toolkit names one."""

    def with_patch(cell: Cell) -> Release | None:
        version = value(cell)
        if version and cell.toolkit and cell.toolkit.within(version):
            return cell.toolkit
        return version

    def exact(text: str) -> Test:
        is_major_version = text.isdigit() and len(text) < 3  # 12 is one, and 128 means 12.8.
        wanted = Release.parse(text) if is_major_version else parse(text)

        def test(cell: Cell) -> bool:
            version = with_patch(cell)
            return version is not None and _agree(version, wanted)

        return test

    return _Axis(value, exact, version=with_patch, tag_prefixes=tag_prefixes, patch=with_patch)


def _platform(text: str) -> Test:
    platform = Platform.parse(text)
    return lambda cell: cell.platform is platform


def _id(text: str) -> Test:
    return lambda cell: cell.id == text


def _yes_or_no(text: str) -> Test:
    """Refuse any value, on an axis that takes only `true` and `false`."""
    raise ValueError(f"expected true or false, not {text!r}")


def _accelerator(text: str) -> Test:
    if not re.fullmatch(r"cuda|rocm|cpu|cu[0-9]{3,}|rocm[0-9]+\.[0-9]+", text):
        raise ValueError(
            f"{text!r} is not an accelerator such as cu128, rocm7.1, cuda, rocm or cpu"
        )
    return lambda cell: text in (cell.accelerator.kind, str(cell.accelerator))


AXES = {
    "python": _Axis(lambda cell: cell.python, _python, lambda cell: cell.python.release, ("cp",)),
    "torch": _Axis(lambda cell: cell.torch, _torch, _torch_release),
    "cuda": _toolkit_axis(lambda cell: cell.cuda, parse_cuda, "cu"),
    "rocm": _toolkit_axis(lambda cell: cell.rocm, parse_rocm),
    "cpu": _Axis(lambda cell: cell.accelerator.kind == "cpu", _yes_or_no),
    "accelerator": _Axis(lambda cell: cell.accelerator, _accelerator),
    "cxx11-abi": _Axis(compat.cxx11_abi, _yes_or_no),
    "platform": _Axis(lambda cell: cell.platform, _platform),
    "id": _Axis(lambda cell: cell.id, _id),
}
