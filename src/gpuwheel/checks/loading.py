"""Whether a binary can be loaded"""

import re
from collections.abc import Iterator

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.wheels.linkage import Linkage, is_relative

_NEAR_2_GIB = int(0.9 * 2**31)
_MODULE_SUFFIX = re.compile(r"\.(abi3|cpython-\w+-(x86_64|aarch64)-linux-gnu)\.so$")


@rule("error", fix="Link with `-z noexecstack`.")
def executable_stack(checked: WheelUnderCheck) -> Iterator[str]:
    """A library asks for an executable stack, so glibc 2.41 and newer refuse to load it."""
    faults = []
    for binary in checked.binaries:
        if ".so" in binary.path.name and binary.elf and binary.elf.executable_stack:
            faults.append(("asks for an executable stack", binary.path))
    yield from grouped(faults)


@rule("error", fix="Strip before patchelf, never after it, and use patchelf 0.17 or newer.")
def damaged_elf(checked: WheelUnderCheck) -> Iterator[str]:
    """strip or patchelf has damaged a binary so that the loader refuses it, or a file that is named
    like an extension module is not a library.
    """
    for member in checked.wheel.members:
        name = member.info.filename
        if not member.binary and _MODULE_SUFFIX.search(name):
            size = member.info.file_size
            yield f"{name} is named like a module, but is not a library ({size} bytes)"
    for binary in checked.binaries:
        if binary.elf:
            for damage in _damage_to(binary.elf):
                yield f"{binary.path} {damage}"


def _damage_to(elf: Linkage) -> Iterator[str]:
    if elf.misaligned_segments:
        yield f"has {elf.misaligned_segments} segments whose address and offset disagree"

    # A file may take symbol versions from a library that it loads only indirectly, such as the
    # loader itself. That is a fault only if it links the same library under a new name.
    stems = {name.partition(".")[0].partition("-")[0] for name in elf.needed}
    renamed = []
    for _, library in elf.versions:
        if library not in elf.needed and library.partition(".")[0] in stems:
            renamed.append(library)
    if renamed:
        yield f"needs symbol versions of {some(renamed)}, but loads it under another name"

    for name in elf.needed:
        if not name or not name.isprintable() or "$ORIGIN:" in name:
            yield f"needs a library named {name!r}"
            break


@rule("warning", fix="Keep only RPATH entries that start with $ORIGIN.")
def absolute_rpath(checked: WheelUnderCheck) -> Iterator[str]:
    """An RPATH names a folder of the build machine. On a user's machine, that folder may hold the
    wrong libraries.
    """
    faults = []
    for binary in checked.binaries:
        if not binary.elf:
            continue
        absolute = [entry for entry in binary.elf.rpath if entry.startswith("/")]
        if absolute:
            faults.append((f"the RPATH has {some(absolute)}", binary.path))
    yield from grouped(faults)


@rule(
    "warning",
    fix="Keep only RPATH entries that start with $ORIGIN. "
    "An unset variable often leaves an empty one.",
)
def empty_rpath(checked: WheelUnderCheck) -> Iterator[str]:
    """An RPATH entry is empty or relative, so libraries load from the user's current folder."""
    faults = []
    for binary in checked.binaries:
        if not binary.elf:
            continue
        for entry in binary.elf.rpath:
            if not entry.startswith("/") and not is_relative(entry):
                faults.append((f"the RPATH has the entry {entry!r}", binary.path))
    yield from grouped(faults)


@rule(
    "error",
    fix="Compile without -march=native or -march=x86-64-v3, and choose such code at run time.",
)
def newer_processor(checked: WheelUnderCheck) -> Iterator[str]:
    """A module declares that it needs x86-64-v3 or newer, which some processors lack. Most
    compilers do not record this, so the rule can miss it.
    """
    faults = []
    for binary in checked.entries:
        if binary.elf and binary.elf.x86_level > 2:
            faults.append((f"needs an x86-64-v{binary.elf.x86_level} processor", binary.path))
    yield from grouped(faults)


@rule(
    "warning",
    fix="Pass -Xfatbin=-compress-all, build for fewer architectures, or split the library.",
)
def large_library(checked: WheelUnderCheck) -> Iterator[str]:
    """A library is close to 2 GiB. Beyond that size, linking it fails."""
    faults = []
    for binary in checked.binaries:
        if binary.elf and binary.size > _NEAR_2_GIB:
            faults.append((f"{binary.size / 2**30:.2f} GiB", binary.path))
    yield from grouped(faults)
