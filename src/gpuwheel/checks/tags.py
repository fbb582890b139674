"""Python and platform tags"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuwheel.checks import manylinux
from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.versions import Release
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle

_ONE_PYTHON = re.compile(r"(?P<module>.*)\.(?:cpython-|cp)(?P<python>3\d+t?)m?-[\w-]+\.(?:so|pyd)")
_PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")


class _TooNew(NamedTuple):
    """A binary that needs a newer symbol version than the manylinux tag allows."""

    binary: Binary
    needed: Release
    allowed: Release


@rule(
    "error",
    fix="Build against an older glibc and libstdc++, as `gpuwheel build` does, or use a newer tag.",
)
def false_manylinux(checked: WheelUnderCheck) -> Iterator[str]:
    """A binary needs a newer glibc or libstdc++ than the manylinux tag allows."""
    glibc = manylinux.oldest_glibc(checked.wheel.name.platform)
    if glibc is None:
        return
    tag = "manylinux_" + str(glibc).replace(".", "_")
    for family in ("GLIBC", "GLIBCXX", "CXXABI", "GCC"):
        too_new = _too_new(checked, glibc, family)
        if not too_new:
            continue
        binary, needed, allowed = max(too_new, key=lambda found: found.needed)
        message = f"{tag} allows {family} {allowed}, but {binary.path} needs {needed}"
        symbols = _imports_with_version(binary, f"{family}_{needed}")
        if symbols:
            message += f" (for {some(symbols, 1)})"
        if len(too_new) > 1:
            message += f"; {len(too_new)} files go beyond it"
        yield message


def _too_new(checked: WheelUnderCheck, glibc: Release, family: str) -> list[_TooNew]:
    found = []
    for binary in checked.binaries:
        if not binary.elf or not checked.wheel.name.platform.endswith(binary.elf.machine):
            continue
        needed = binary.elf.newest(family)
        allowed = manylinux.newest_allowed(glibc, binary.elf.machine, family)
        if needed and allowed and needed > allowed:
            found.append(_TooNew(binary, needed, allowed))
    return found


def _imports_with_version(binary: Binary, version: str) -> list[str]:
    assert binary.elf is not None
    imports = binary.elf.imports
    return [demangle(symbol.name)[:100] for symbol in imports if symbol.version == version]


@rule("error", fix="Give the wheel the tag of the platform that its modules were built for.")
def false_platform(checked: WheelUnderCheck) -> Iterator[str]:
    """The modules are for another processor or operating system than the platform tag says."""
    platform = checked.wheel.name.platform
    expected_format = "pe" if platform.startswith("win") else "elf"
    faults = []
    for binary in checked.entries:
        linkage = binary.linkage
        assert linkage is not None
        if platform.endswith(linkage.machine) and linkage.format == expected_format:
            return  # One is enough, since some wheels hold a module for each platform.
        faults.append((f"for {linkage.machine}, not {platform}", binary.path))
    yield from grouped(faults)


def _modules_by_python(checked: WheelUnderCheck) -> dict[str, dict[str, Binary]]:
    """Return the files of each module by the Python in their names, such as cp312.

    A module is left out if it also has a file that any Python can import.
    """
    modules: dict[str, dict[str, Binary]] = {}
    for binary in checked.binaries:
        match = _ONE_PYTHON.fullmatch(str(binary.path))
        if match:
            files = modules.setdefault(match["module"], {})
            files[f"cp{match['python']}"] = binary
    for binary in checked.binaries:
        without_suffix = re.sub(r"(\.abi3)?\.(so|pyd)$", "", str(binary.path))
        modules.pop(without_suffix, None)
    return modules


@rule("error", fix="Build for Python's limited API, or set `abi3 = false`.")
def false_abi3(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel is meant for several Python versions, but has a module that only one can import."""
    name = checked.wheel.name
    cell = checked.expectations.cell
    if name.abi == "abi3" or (name.abi == "none" and name.python.startswith("py")):
        fault = f"for one Python, but the wheel is tagged {name.python}-{name.abi}"
        faults = []
        for files in _modules_by_python(checked).values():
            # A wheel without an ABI tag may bring a file for each Python that it supports.
            if name.abi == "abi3" or len(files) == 1:
                faults += [(fault, binary.path) for binary in files.values()]
        yield from grouped(faults)
    elif cell and cell.also_pythons and name.abi != "none":
        yield f"the wheel is meant for several Pythons, but the project tagged it {name.abi}"


@rule(
    "warning",
    fix="Define Py_LIMITED_API for the oldest Python in the tag, "
    "and test on the oldest and the newest.",
)
def unstable_python_api(checked: WheelUnderCheck) -> Iterator[str]:
    """An abi3 wheel imports functions that are not in the stable ABI of its oldest Python."""
    oldest = checked.wheel.name.oldest_python
    if checked.wheel.name.abi != "abi3" or not oldest:
        return
    import abi3info

    items = (*abi3info.FUNCTIONS.values(), *abi3info.DATAS.values())
    allowed = {item.symbol.name for item in items if item.added.minor <= oldest.minor}
    for binary in checked.binaries:
        if binary.linkage:
            allowed |= binary.linkage.exports
    for binary in checked.binaries:
        if not binary.linkage:
            continue
        unstable = []
        for symbol in binary.linkage.imports:
            if _PYTHON_SYMBOL.match(symbol.name) and symbol.name not in allowed:
                unstable.append(symbol.name)
        if unstable:
            names = some(unstable)
            yield f"{binary.path} imports {names}, outside the stable ABI of Python {oldest}"


@rule("error", fix="Remove old build products, and build with the Python that the tag names.")
def false_python_tag(checked: WheelUnderCheck) -> Iterator[str]:
    """A module's file name is for another Python than the wheel's tag, so it cannot be imported."""
    abi = checked.wheel.name.abi.removesuffix("m")
    if not abi.startswith("cp"):
        return
    for files in _modules_by_python(checked).values():
        if abi not in files:
            paths = some(binary.path for binary in files.values())
            yield f"the wheel is tagged {abi}, but holds only {paths}"
