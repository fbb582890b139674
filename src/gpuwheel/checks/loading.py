"""Whether a binary can be loaded"""

import re
from collections.abc import Iterator

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.wheels.linkage import is_relative

_NEAR_2_GIB = int(0.9 * 2**31)


@rule("error", fix="Link with `-z noexecstack`.")
def executable_stack(checked: WheelUnderCheck) -> Iterator[str]:
    """A library asks for an executable stack. From 2.41 on, glibc refuses to load it."""
    libraries = (binary for binary in checked.binaries if ".so" in binary.path.name)
    yield from grouped(
        ("asks for an executable stack", b.path)
        for b in libraries
        if b.elf and b.elf.executable_stack
    )


@rule("error", fix="Strip before patchelf, never after it, and use patchelf 0.17 or newer.")
def damaged_elf(checked: WheelUnderCheck) -> Iterator[str]:
    """strip or patchelf has left a binary that the loader refuses, or a module is no binary at all."""
    for member in checked.wheel.members:
        if not member.binary and re.search(
            r"\.(abi3|cpython-\w+-(x86_64|aarch64)-linux-gnu)\.so$", member.info.filename
        ):
            yield f"{member.info.filename} is named like a module, but is not a library ({member.info.file_size} bytes)"
    for binary in checked.binaries:
        if elf := binary.elf:
            if elf.misaligned_segments:
                yield f"{binary.path} has {elf.misaligned_segments} segments whose address and offset disagree"
            # What a needed library brings, such as the loader itself, is there as well.
            stems = {name.partition(".")[0].partition("-")[0] for name in elf.needed}
            stale = [
                lib
                for _, lib in elf.versions
                if lib not in elf.needed and lib.partition(".")[0] in stems
            ]
            if stale:
                yield f"{binary.path} needs symbol versions of {some(stale)}, but loads it under another name"
            if garbled := [
                name
                for name in elf.needed
                if not name or not name.isprintable() or "$ORIGIN:" in name
            ]:
                yield f"{binary.path} needs a library named {garbled[0]!r}"


@rule("warning", fix="Keep only RPATH entries that start with $ORIGIN.")
def absolute_rpath(checked: WheelUnderCheck) -> Iterator[str]:
    """A binary looks for libraries in a folder of the build machine, where it may find the wrong ones."""
    entries = (
        (b, [entry for entry in b.elf.rpath if entry.startswith("/")])
        for b in checked.binaries
        if b.elf
    )
    yield from grouped(
        (f"the RPATH has {some(found)}", binary.path) for binary, found in entries if found
    )


@rule(
    "warning",
    fix="Keep only RPATH entries that start with $ORIGIN. An unset variable often leaves an empty one.",
)
def empty_rpath(checked: WheelUnderCheck) -> Iterator[str]:
    """An RPATH entry is empty or relative, so that libraries are loaded from the user's current folder."""
    entries = (
        (binary, entry) for binary in checked.binaries if binary.elf for entry in binary.elf.rpath
    )
    yield from grouped(
        (f"the RPATH has the entry {entry!r}", binary.path)
        for binary, entry in entries
        if not entry.startswith("/") and not is_relative(entry)
    )


@rule(
    "error",
    fix="Compile without -march=native or -march=x86-64-v3, and choose such code at run time.",
)
def newer_processor(checked: WheelUnderCheck) -> Iterator[str]:
    """A module declares that it needs more than any x86-64 processor has. Most compilers do not record this."""
    needs = ((binary, binary.elf.x86_level) for binary in checked.entries if binary.elf)
    yield from grouped(
        (f"needs an x86-64-v{level} processor", binary.path) for binary, level in needs if level > 2
    )


@rule(
    "warning",
    fix="Pass -Xfatbin=-compress-all, build for fewer architectures, or split the library.",
)
def large_library(checked: WheelUnderCheck) -> Iterator[str]:
    """A library is near 2 GiB, beyond which it can no longer be linked."""
    yield from grouped(
        (f"{b.size / 2**30:.2f} GiB", b.path)
        for b in checked.binaries
        if b.elf and b.size > _NEAR_2_GIB
    )
