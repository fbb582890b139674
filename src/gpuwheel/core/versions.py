"""Versions of Python, torch and the toolkits, parsed from the ways that people write them."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self


@dataclass(frozen=True, order=True)
class Release:
    """A dotted number such as 12.8 or 2.5.1."""

    parts: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4})*", text):
            raise ValueError(f"{text!r} is not a version number")
        return cls(tuple(map(int, text.split("."))))

    @property
    def major(self) -> int:
        return self.parts[0]

    @property
    def series(self) -> "Release":
        """The first two numbers, such as 12.8 for 12.8.1."""
        return Release(self.parts[:2])

    def within(self, prefix: "Release") -> bool:
        """Whether this is `prefix` or a more exact form of it: 12.8.1 is within 12.8 and 12."""
        return self.parts[: len(prefix.parts)] == prefix.parts

    @cached_property
    def _text(self) -> str:  # a plan prints each of a few versions thousands of times
        return ".".join(map(str, self.parts))

    def __str__(self) -> str:
        return self._text


def parse_cuda(text: str) -> Release:
    """Read 12.8, 12.8.1, 128 or cu128."""
    bare = re.sub(r"^(cuda|cu)[-=\s]*", "", text.strip().lower())
    bare = re.sub(r"^([0-9]{2})([0-9])$", r"\1.\2", bare)
    if not re.fullmatch(r"[0-9]{2}(\.[0-9]+){1,2}", bare):
        raise ValueError(f"{text!r} is not a CUDA version such as 12.8")
    return Release.parse(bare)


def parse_rocm(text: str) -> Release:
    """Read 7.1, 6.2.4 or rocm7.1."""
    bare = re.sub(r"^rocm[-=\s]*", "", text.strip().lower())
    if not re.fullmatch(r"[0-9]+(\.[0-9]+){1,2}", bare):
        raise ValueError(f"{text!r} is not a ROCm version such as 7.1")
    return Release.parse(bare)


@dataclass(frozen=True, order=True)
class Python:
    """A CPython 3 series."""

    minor: int
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read 3.12, 3.14t, 312, cp312 or python3.12."""
        pattern = r"(?:cpython|python|cp|py)?-?3\.?([0-9]{1,2})(?:\.[0-9]+)?(t?)"
        match = re.fullmatch(pattern, text.strip().lower())
        if not match:
            raise ValueError(f"{text!r} is not a Python version such as 3.12 or 3.14t")
        if match[2] and int(match[1]) < 13:
            raise ValueError(f"{text!r} does not exist: free-threaded Python starts at 3.13t")
        return cls(int(match[1]), bool(match[2]))

    @property
    def release(self) -> Release:
        return Release((3, self.minor))

    @cached_property
    def tag(self) -> str:
        return "cp" + str(self).replace(".", "")

    def __str__(self) -> str:
        return f"3.{self.minor}{'t' if self.free_threaded else ''}"


@dataclass(frozen=True, order=True)
class Torch:
    """A torch as it was asked for: 2.11, 2.5.1, the newest nightly, or the nightly of one date."""

    nightly: bool
    release: Release  # empty for the newest nightly
    date: str = ""
    build: str = ""  # the cu128 of 2.8.0+cu128; only the settings have it, and no cell

    @classmethod
    def parse(cls, text: str) -> Self:
        bare = re.sub(r"^(py)?torch[-=\s]*|^==\s*|^v|\+[a-z0-9.]+$|\.\*$", "", text.strip().lower())
        if bare == "nightly":
            return cls(True, Release(()))
        dated = re.fullmatch(r"([0-9]+\.[0-9]+)(?:\.0)?\.dev([0-9]{8})", bare)
        if dated:
            return cls(True, Release.parse(f"{dated[1]}.0"), dated[2])
        if re.fullmatch(r"[0-9]+(\.[0-9]+){1,2}", bare):
            return cls(False, Release.parse(bare))
        raise ValueError(
            f"{text!r} is not a torch version such as 2.11, 2.5.1, >=2.9, latest, nightly "
            "or 2.17.0.dev20261201"
        )

    def __str__(self) -> str:
        if not self.release.parts:
            return "nightly"
        if self.nightly:
            return f"{self.release}.dev{self.date}"
        return str(self.release)


_Parts = tuple[int, ...]
_COMPARISONS: dict[str, Callable[[_Parts, _Parts], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
    "~=": lambda version, bound: version >= bound and version[:-1] == bound[:-1],
}


@dataclass(frozen=True)
class Range:
    """Bounds such as `>=2.9,<2.12`.

    Unlike PEP 440, a bound is compared at its own precision, as people mean it in a matrix:
    `<=2.9` includes 2.9.1, and `>12` starts at 13.
    """

    bounds: tuple[tuple[str, Release], ...]

    @staticmethod
    def is_one(text: str) -> bool:
        """Whether `text` starts like a range, and not like a single version."""
        return text.lstrip().startswith(tuple(_COMPARISONS))

    @classmethod
    def parse(cls, text: str) -> Self:
        words = re.split(r",|(?<=[0-9*])\s*(?=[<>!=~])", text)  # people also leave the comma out
        bounds = []
        for word in words:
            clause = re.fullmatch(r"\s*([<>]=?|[=!~]=)\s*([0-9.]+?)(\.\*)?\s*", word)
            if not clause:
                raise ValueError(f"{text!r} is not a version range such as >=2.9,<2.12")
            bounds.append((clause[1], Release.parse(clause[2])))
        return cls(tuple(bounds))

    def __contains__(self, version: Release) -> bool:
        padded = (*version.parts, 0, 0, 0)
        for sign, bound in self.bounds:
            if not _COMPARISONS[sign](padded[: len(bound.parts)], bound.parts):
                return False
        return True
