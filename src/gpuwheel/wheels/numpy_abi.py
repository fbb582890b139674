"""Tells which NumPy a binary was built against, from the strings that NumPy's headers leave."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Literal

from packaging.specifiers import SpecifierSet

from gpuwheel.core.versions import Release
from gpuwheel.wheels.linkage import Linkage
from gpuwheel.wheels.view import View

_IMPORTS_C_API = b"_API is not PyCapsule object"  # import_array() and import_umath() have this.
_NUMPY_2_MODULE = b"numpy._core._multiarray_umath\0"
_NUMPY_1_MODULES = (b"numpy.core._multiarray_umath\0", b"numpy.core.multiarray\0")
_STATES_TARGET = b"module was compiled against NumPy C-API version 0x%x (NumPy "
_PYBIND11 = b"pybind11 numpy support requires numpy"
_PYBIND11_KNOWS_NUMPY_2 = b"NumpyVersion\0"  # pybind11 has this from 2.12 on.
_PYBIND11_REFUSES_NUMPY_2 = b"PYBIND11_NUMPY_1_ONLY"
# Before version 3, Cython does not call import_array(), but it checks the sizes of NumPy's types.
_CYTHON_TYPES = (b"flatiter\0", b"broadcast\0", b"size changed, may indicate binary incompat")


@dataclass(frozen=True)
class NumpyUse:
    """How a binary depends on NumPy's ABI."""

    through: Literal["c-api", "pybind11"]
    major: int | None  # It is None if the file does not show it.
    target: Release | None = None  # This is NPY_TARGET_VERSION, which only newer headers record.

    @property
    def specifier(self) -> SpecifierSet:
        """The versions that it works with, as far as the file shows."""
        if self.major == 1:
            return SpecifierSet("<2")
        return SpecifierSet(f">={self.target}" if self.target else "")

    @property
    def reason(self) -> str:
        """Why it depends on NumPy, as the rest of a sentence that starts with the file's name."""
        if self.through == "pybind11":
            return "uses a pybind11 that supports only NumPy 1"
        if self.major == 1:
            return "is built against NumPy 1"
        if self.target:
            return f"is built for NumPy {self.target} or newer"
        return "uses NumPy's C API"


def read_numpy_use(view: View, linkage: Linkage) -> NumpyUse | None:
    """Return how a binary depends on NumPy, or None if it works with any NumPy or without one."""
    if not any(symbol.name == "PyImport_ImportModule" for symbol in linkage.imports):
        return None
    constants = linkage.constants or range(view.size)

    def has(text: bytes) -> bool:
        return view.find(text, constants.start, constants.stop) >= 0

    has_c_api = has(_IMPORTS_C_API)
    if has_c_api and not has(_NUMPY_2_MODULE) and any(map(has, _NUMPY_1_MODULES)):
        return NumpyUse("c-api", 1)
    if has(_PYBIND11) and (has(_PYBIND11_REFUSES_NUMPY_2) or not has(_PYBIND11_KNOWS_NUMPY_2)):
        return NumpyUse("pybind11", 1)
    if has_c_api and has(_NUMPY_2_MODULE):
        return NumpyUse("c-api", 2, _newest_target(view, constants))
    if all(map(has, _CYTHON_TYPES)):
        return NumpyUse("c-api", None)
    return None


def _newest_target(view: View, constants: range) -> Release | None:
    """Return the newest NPY_TARGET_VERSION in a binary. Each source file may have its own."""
    targets = []
    position = view.find(_STATES_TARGET, constants.start, constants.stop)
    while position >= 0:
        position += len(_STATES_TARGET)
        match = re.match(rb"\d\.\d\d?(?=\))", view.head(8, position))
        if match:
            targets.append(Release.parse(match[0].decode()))
        position = view.find(_STATES_TARGET, position, constants.stop)
    return max(targets, default=None)


def numpy_versions(allowed: SpecifierSet) -> list[Release]:
    """Return the versions that `allowed` admits, out of all past ones and those soon to come."""
    versions = []
    for major, minors in ((1, range(7, 27)), (2, range(40))):
        for minor, patch in product(minors, range(10)):
            version = Release((major, minor, patch))
            if str(version) in allowed:
                versions.append(version)
    return versions
