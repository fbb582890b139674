"""Tells whether a line is reached, in languages whose conditions cannot all be worked out."""

import re
from collections.abc import Iterable

# This is the value of a condition. None means that only the build can tell.
Truth = bool | None

_AGAINST_CUDA = re.compile(r"(?:^|_)(?:NO|SKIP|DISABLE|WITHOUT)_CUDA(?:_BUILD)?$")
_OTHER_GPUS = re.compile(r"(?:^|_)(?:HIP|HIPCC|ROCM|MUSA)(?:_|$)")
_FOR_CUDA = re.compile(
    r"(?:^|_)(?:CUDA|CUDACC|CUDATOOLKIT|NVCC)"
    r"(?:_(?:FOUND|HOME|PATH|ROOT|COMPILER|AVAILABLE|ENABLED|SUPPORT))?_*$"
)
_NOT_THE_PRODUCT = re.compile(r"TEST|EXAMPLE|BENCH|SAMPLE|CLANG|STATIC")
_SYSTEMS = {"WIN32": False, "WIN64": False, "MSVC": False, "APPLE": False, "UNIX": True}


def in_a_cuda_build(name: str) -> Truth:
    """Return what a switch such as USE_CUDA or WIN32 must be, when CUDA is built on Linux."""
    name = name.upper()
    if _AGAINST_CUDA.search(name) or _OTHER_GPUS.search(name):
        return False
    if _FOR_CUDA.search(name) and not _NOT_THE_PRODUCT.search(name):
        return True
    return _SYSTEMS.get(name.strip("_"))


def negated(value: Truth) -> Truth:
    if value is None:
        return None
    return not value


def all_of(values: Iterable[Truth]) -> Truth:
    seen = set(values)
    if False in seen:
        return False
    if None in seen:
        return None
    return True


def any_of(values: Iterable[Truth]) -> Truth:
    return negated(all_of(map(negated, values)))


class Branches:
    """The `if` blocks that are open at one line of a file."""

    def __init__(self) -> None:
        # Each block has the conditions of its branches so far. The last is that of the open one.
        self._blocks: list[list[Truth]] = []

    @property
    def is_reached(self) -> Truth:
        conditions = []
        for *earlier, own in self._blocks:
            conditions += [own, *map(negated, earlier)]
        return all_of(conditions)

    def open(self, condition: Truth) -> None:
        self._blocks.append([condition])

    def otherwise(self, condition: Truth = True) -> None:
        """Go on to an `else` or an `elif`."""
        if self._blocks:
            self._blocks[-1].append(condition)

    def close(self) -> None:
        if self._blocks:
            self._blocks.pop()
