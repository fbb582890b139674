"""Python and platform tags"""

import re
from collections.abc import Iterator

from gpuwheel.checks import manylinux
from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle

_ONE_PYTHON = re.compile(r"(.*)\.(?:cpython-|cp)(3\d+t?)m?-[\w-]+\.(?:so|pyd)")


@rule(
    "error",
    fix="Build against an older glibc and libstdc++, as `gpuwheel build` does, or use a newer tag.",
)
def false_manylinux(checked: WheelUnderCheck) -> Iterator[str]:
    """A binary needs a newer glibc or libstdc++ than the manylinux tag allows."""
    platform = checked.wheel.name.platform
    if (glibc := manylinux.oldest_glibc(platform)) is None:
        return
    for family in ("GLIBC", "GLIBCXX", "CXXABI", "GCC"):
        beyond = [
            (needed, allowed, binary.path, binary.elf)
            for binary in checked.binaries
            if binary.elf
            and platform.endswith(binary.elf.machine)
            and (needed := binary.elf.newest(family))
            if (allowed := manylinux.newest_allowed(glibc, binary.elf.machine, family))
            and needed > allowed
        ]
        if beyond:
            needed, allowed, path, elf = max(beyond, key=lambda item: item[0])
            symbols = some(
                (
                    demangle(symbol.name)[:100]
                    for symbol in elf.imports
                    if symbol.version == f"{family}_{needed}"
                ),
                1,
            )
            yield (
                f"manylinux_{str(glibc).replace('.', '_')} allows {family} {allowed}, but {path} needs {needed}"
                + (f" (for {symbols})" if symbols else "")
                + (f"; {len(beyond)} files go beyond it" if len(beyond) > 1 else "")
            )


@rule("error", fix="Give the wheel the tag of the platform that its modules were built for.")
def false_platform(checked: WheelUnderCheck) -> Iterator[str]:
    """A module is for another processor or system than the tag says."""
    platform = checked.wheel.name.platform

    def fits(binary: Binary) -> bool:
        assert binary.linkage is not None
        return platform.endswith(binary.linkage.machine) and platform.startswith("win") != bool(
            binary.elf
        )

    if not any(map(fits, checked.entries)):  # some wheels hold a module for each platform
        yield from grouped(
            (f"for {b.linkage.machine}, not {platform}", b.path)
            for b in checked.entries
            if b.linkage
        )


def _modules_by_python(checked: WheelUnderCheck) -> dict[str, dict[str, Binary]]:
    """For each module that is named for one Python, its files by that Python."""
    modules: dict[str, dict[str, Binary]] = {}
    for binary in checked.binaries:
        if match := _ONE_PYTHON.fullmatch(str(binary.path)):
            modules.setdefault(match[1], {})[f"cp{match[2]}"] = binary
    for binary in checked.binaries:
        modules.pop(re.sub(r"(\.abi3)?\.(so|pyd)$", "", str(binary.path)), None)
    return modules


@rule("error", fix="Build for Python's limited API, or set `abi3 = false`.")
def false_abi3(checked: WheelUnderCheck) -> Iterator[str]:
    """A wheel that stands for several Pythons has a module for one."""
    name, cell = checked.wheel.name, checked.expectations.cell
    if name.abi == "abi3" or (name.abi == "none" and name.python.startswith("py")):
        # A wheel without an ABI may bring a file for each Python that it supports.
        modules = (
            files
            for files in _modules_by_python(checked).values()
            if name.abi == "abi3" or len(files) == 1
        )
        tied = (binary for files in modules for binary in files.values())
        yield from grouped(
            (f"for one Python, but the wheel is tagged {name.python}-{name.abi}", b.path)
            for b in tied
        )
    elif cell and cell.also_pythons and name.abi != "none":
        yield f"the wheel is meant for several Pythons, but the project tagged it {name.abi}"


@rule(
    "warning",
    fix="Define Py_LIMITED_API for the oldest Python in the tag, and test on the oldest and the newest.",
)
def unstable_python_api(checked: WheelUnderCheck) -> Iterator[str]:
    """An abi3 wheel imports functions that are not in the stable ABI of its oldest Python."""
    if checked.wheel.name.abi != "abi3" or not (oldest := checked.wheel.name.oldest_python):
        return
    import abi3info

    items = (*abi3info.FUNCTIONS.values(), *abi3info.DATAS.values())
    stable = {item.symbol.name for item in items if item.added.minor <= oldest.minor}
    stable |= {
        name for binary in checked.binaries if binary.linkage for name in binary.linkage.exports
    }
    for binary in checked.binaries:
        imports = binary.linkage.imports if binary.linkage else ()
        if others := [
            i.name for i in imports if re.match(r"_?Py[A-Z_]", i.name) and i.name not in stable
        ]:
            yield f"{binary.path} imports {some(others)}, outside the stable ABI of Python {oldest}"


@rule("error", fix="Remove old build products, and build with the Python that the tag names.")
def false_python_tag(checked: WheelUnderCheck) -> Iterator[str]:
    """A module is named for another Python than the tag, so that it cannot be imported."""
    if (abi := checked.wheel.name.abi.removesuffix("m")).startswith("cp"):
        for files in _modules_by_python(checked).values():
            if abi not in files:
                yield f"the wheel is tagged {abi}, but holds only {some(binary.path for binary in files.values())}"
