"""Selectors: a table of axis to value, list, glob or version range, which picks cells."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, partial

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.versions import Python, Range, Release, Torch, parse_cuda, parse_rocm

Test = Callable[[Cell], bool]

TORCH_BUILD = re.compile(r"cpu|cu1[0-9]{2}|rocm[0-9]+(\.[0-9]+){1,2}")


@dataclass(frozen=True)
class Selector:
    """Matches a cell when, on every axis that it names, any of the given values does."""

    axes: Mapping[str, Sequence[Test]]

    def matches(self, cell: Cell) -> bool:
        for tests in self.axes.values():  # all(any(...)) takes twice as long, for every combination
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
    pairs = [
        replace(built, python=python, torch=torch)
        for python in (cell.python, *cell.also_pythons)
        for torch in (cell.torch, *cell.also_torches)
    ]
    return [pair for pair in pairs if pair == built or _exists(pair)]


def _exists(cell: Cell) -> bool:
    facts = compat.torch_facts(cell.torch) if cell.torch else None
    if facts is None or facts.certainty == "guess":
        return True
    return cell.python in facts.pythons[cell.platform]


@dataclass(frozen=True)
class _Axis:
    value: Callable[[Cell], object]  # None where the cell lacks this axis
    exact: Callable[[str], Test]
    version: Callable[[Cell], Release | None] | None = None
    tag_prefixes: tuple[str, ...] = ()  # as in cp312 and cu128
    patch: Callable[[Cell], Release | None] | None = None  # the value with its patch, for globs


def parse_test(axis_name: str, pattern: str | bool) -> Test:
    """Read one value of a selector. `true` and `false` ask whether a cell has the axis at all."""
    axis = AXES[axis_name]
    text = str(pattern).strip().lower()
    if text in ("true", "false"):
        return lambda cell: bool(axis.value(cell)) == (text == "true")
    if axis_name == "torch" and "+" in text:
        return _torch_with_build(text)
    if Range.is_one(text) and (version_of := axis.version):
        allows = cache(partial(_is_in_range, Range.parse(text)))
        return lambda cell: (version := version_of(cell)) is not None and allows(version)
    if _is_glob(text):
        return _glob(axis, text)
    return axis.exact(text)


def _is_in_range(allowed: Range, version: Release) -> bool:
    """A version that names no patch counts as having the patch of a bound in its series."""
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
        spellings = [value, *(prefix + value.replace(".", "") for prefix in axis.tag_prefixes)]
        return (
            any(fnmatchcase(text, glob) for text in spellings) or f"{value}.*" == glob
        )  # 2.9.* includes 2.9

    def test(cell: Cell) -> bool:
        value = axis.value(cell)
        if value is None:
            return False
        return matches(str(value)) or bool(axis.patch and matches(str(axis.patch(cell))))

    return test


def _python(text: str) -> Test:
    python = Python.parse(text)
    return lambda cell: cell.python == python


def _torch_release(cell: Cell) -> Release | None:
    facts = compat.torch_facts(cell.torch) if cell.torch else None
    return facts.release if facts else None


def _torch(text: str) -> Test:
    if text == "nightly":
        return lambda cell: bool(cell.torch and cell.torch.nightly)
    torch = Torch.parse(str(compat.torch_releases()[-1].series) if text == "latest" else text)
    if torch.nightly:
        return lambda cell: cell.torch == torch

    def test(cell: Cell) -> bool:
        release = _torch_release(cell)
        if not (release and cell.torch):
            return False
        if cell.torch.nightly:  # it belongs to its series, but it is none of the releases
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
    value: Callable[[Cell], Release | None], parse: Callable[[str], Release], *tags: str
) -> _Axis:
    def with_patch(cell: Cell) -> Release | None:
        label = value(cell)
        if label and cell.toolkit and cell.toolkit.within(label):
            return cell.toolkit
        return label

    def exact(text: str) -> Test:
        wanted = Release.parse(text) if text.isdigit() and len(text) < 3 else parse(text)
        return lambda cell: (version := with_patch(cell)) is not None and _agree(version, wanted)

    return _Axis(value, exact, with_patch, tags, with_patch)


def _platform(text: str) -> Test:
    platform = Platform.parse(text)
    return lambda cell: cell.platform is platform


def _yes_or_no(text: str) -> Test:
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
    "id": _Axis(lambda cell: cell.id, lambda text: lambda cell: cell.id == text),
}
