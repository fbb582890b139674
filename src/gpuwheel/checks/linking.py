"""Rules about what a wheel's binaries are linked to."""

import re
from collections.abc import Iterator

from gpuwheel.checks.rule import Subject, rule
from gpuwheel.core.libraries import cuda_library_of, is_torch_library


@rule("absolute-rpath", "error", fix="Keep only RPATH entries that start with $ORIGIN.")
def absolute_rpath(subject: Subject) -> Iterator[str]:
    """A binary looks for libraries in a folder of the build machine, or in the current folder."""
    for binary in subject.binaries:
        for entry in binary.elf.rpath if binary.elf else ():
            if not entry.startswith(("$ORIGIN", "${ORIGIN}")):
                yield f"{binary.path} has the RPATH entry {entry!r}"


@rule(
    "bundled-runtime",
    "error",
    fix="Keep the project from copying it into the wheel; the user's own copy must be the only one.",
)
def bundled_runtime(subject: Subject) -> Iterator[str]:
    """The wheel holds a library of torch or of the GPU driver."""
    for binary in subject.binaries:
        library = cuda_library_of(binary.path.name)
        is_torch_itself = subject.name.distribution == "torch"
        if (library and not library.pypi) or (is_torch_library(binary.path.name) and not is_torch_itself):
            yield f"the wheel bundles {binary.path}"


@rule("false-abi3", "error", fix="Build for Python's limited API, or set `abi3 = false`.")
def false_abi3(subject: Subject) -> Iterator[str]:
    """A wheel that stands for several Pythons is tied to one."""
    if subject.name.abi == "abi3":
        for binary in subject.binaries:
            if re.search(r"\.cpython-3\d+", binary.path.name):
                yield f"the wheel is tagged abi3, but {binary.path} is for one Python"
    elif subject.promises.abi3 and subject.name.abi != "none":
        yield f"the wheel is meant for several Pythons, but the project tagged it {subject.name.abi}"


@rule("false-stable-abi", "error", fix="Use only torch/csrc/stable, or set `stable-abi = false`.")
def false_stable_abi(subject: Subject) -> Iterator[str]:
    """A wheel that stands for several torch versions imports torch's C++ symbols."""
    for binary in subject.binaries if subject.promises.stable_abi else ():
        if symbols := binary.torch_cxx_imports:
            yield f"{binary.path} imports {len(symbols)} of torch's C++ symbols, such as {symbols[0]}"
