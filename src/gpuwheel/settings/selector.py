"""Selectors: a table of axis to value, list, glob or version range, which picks cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from gpuwheel.core import compat
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.versions import Python, Range, Release, Torch, parse_cuda, parse_rocm

Test = Callable[[Cell], bool]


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


@dataclass(frozen=True)
class _Axis:
    value: Callable[[Cell], object]  # None where the cell lacks this axis
    exact: Callable[[str], Test]
    version: Callable[[Cell], Release | None] | None = None


def parse_test(axis_name: str, pattern: str | bool) -> Test:
    """Read one value of a selector. `true` and `false` ask whether a cell has the axis at all."""
    axis = AXES[axis_name]
    text = str(pattern).strip().lower()
    if text in ("true", "false"):
        return lambda cell: bool(axis.value(cell)) == (text == "true")
    if Range.is_one(text) and (version_of := axis.version):
        allows = cache(Range.parse(text).__contains__)
        return lambda cell: (version := version_of(cell)) is not None and allows(version)
    if any(sign in text for sign in "*?["):
        return lambda cell: (value := axis.value(cell)) is not None and fnmatchcase(str(value), text)
    return axis.exact(text)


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
    return lambda cell: (release := _torch_release(cell)) is not None and release.within(torch.release)


def _toolkit_axis(value: Callable[[Cell], Release | None], parse: Callable[[str], Release]) -> _Axis:
    def exact(text: str) -> Test:
        wanted = Release.parse(text) if text.isdigit() and len(text) < 3 else parse(text).series
        return lambda cell: (version := value(cell)) is not None and version.within(wanted)

    return _Axis(value, exact, value)


def _platform(text: str) -> Test:
    platform = Platform.parse(text)
    return lambda cell: cell.platform is platform


def _yes_or_no(text: str) -> Test:
    raise ValueError(f"expected true or false, not {text!r}")


def _text_axis(value: Callable[[Cell], str]) -> _Axis:
    return _Axis(value, lambda text: lambda cell: value(cell) == text)


AXES = {
    "python": _Axis(lambda cell: cell.python, _python, lambda cell: cell.python.release),
    "torch": _Axis(lambda cell: cell.torch, _torch, _torch_release),
    "cuda": _toolkit_axis(lambda cell: cell.cuda, parse_cuda),
    "rocm": _toolkit_axis(lambda cell: cell.rocm, parse_rocm),
    "cpu": _Axis(lambda cell: cell.accelerator.kind == "cpu", _yes_or_no),
    "accelerator": _text_axis(lambda cell: str(cell.accelerator)),
    "cxx11-abi": _Axis(compat.cxx11_abi, _yes_or_no),
    "platform": _Axis(lambda cell: cell.platform, _platform),
    "id": _text_axis(lambda cell: cell.id),
}
