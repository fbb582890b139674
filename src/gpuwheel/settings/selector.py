"""Selectors: a table of axis to value, list, glob or version range, which picks cells."""

import re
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
    tag_prefixes: tuple[str, ...] = ()  # as in cp312 and cu128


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
        return _glob(axis, text)
    return axis.exact(text)


def _glob(axis: _Axis, glob: str) -> Test:
    @cache
    def matches(value: str) -> bool:
        spellings = [value, *(prefix + value.replace(".", "") for prefix in axis.tag_prefixes)]
        return any(fnmatchcase(text, glob) for text in spellings) or f"{value}.*" == glob  # 2.9.* includes 2.9

    return lambda cell: (value := axis.value(cell)) is not None and matches(str(value))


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


def _toolkit_axis(value: Callable[[Cell], Release | None], parse: Callable[[str], Release], *tags: str) -> _Axis:
    def exact(text: str) -> Test:
        wanted = Release.parse(text) if text.isdigit() and len(text) < 3 else parse(text).series
        return lambda cell: (version := value(cell)) is not None and version.within(wanted)

    return _Axis(value, exact, value, tags)


def _platform(text: str) -> Test:
    platform = Platform.parse(text)
    return lambda cell: cell.platform is platform


def _yes_or_no(text: str) -> Test:
    raise ValueError(f"expected true or false, not {text!r}")


def _accelerator(text: str) -> Test:
    if not re.fullmatch(r"cuda|rocm|cpu|cu[0-9]{3,}|rocm[0-9]+\.[0-9]+", text):
        raise ValueError(f"{text!r} is not an accelerator such as cu128, rocm7.1, cuda, rocm or cpu")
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
