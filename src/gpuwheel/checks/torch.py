"""torch"""

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.libraries import cuda_library_of, is_torch_library
from gpuwheel.core.units import count
from gpuwheel.core.versions import Release
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.torch_abi import ruling_out

_SYMBOLS_SHOWN = 20


def _users(checked: WheelUnderCheck) -> list[Binary]:
    """None in a wheel that brings its own torch."""
    has_own = any(is_torch_library(binary.path.name) for binary in checked.binaries)
    return [] if has_own else [binary for binary in checked.binaries if binary.uses_torch]


def _tied(checked: WheelUnderCheck) -> list[Binary]:
    return [binary for binary in _users(checked) if binary.torch_cxx_imports]


def _allowed_series(checked: WheelUnderCheck) -> list[Release]:
    """With those past the data that an open requirement allows."""
    specifier, newest = (
        checked.torch_specifier or SpecifierSet(),
        compat.torch_releases()[-1].series,
    )
    bounds = [
        Release.parse(match[0])
        for match in re.finditer(r"(?<![\d.])\d{1,2}\.\d{1,3}", str(specifier))
    ]
    near = {
        Release((start.major, start.parts[1] + step))
        for start in (newest, *bounds)
        for step in range(3)
    }
    future = {
        s for s in near if s > newest and any(f"{s}.{patch}" in specifier for patch in range(5))
    }
    return sorted({*(torch.release.series for torch in checked.torches), *future})


def missing_symbols(checked: WheelUnderCheck, binary: Binary) -> list[str]:
    """Those of torch's that neither the promised torch nor the wheel itself has."""
    if (torch := checked.expectations.torch) is None:
        return []
    offered = [
        *torch.exports.values(),
        *(other.linkage.exports for other in checked.binaries if other.linkage),
    ]
    return [
        symbol for symbol in binary.torch_imports if not any(symbol in names for names in offered)
    ]


@rule("error", fix="Require the torch that it was built with, as in `torch>=2.11.0,<2.12`.")
def missing_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """A binary uses torch, and the wheel does not require it."""
    if checked.torch_specifier is None:
        yield from grouped(
            ("uses torch, which the wheel does not require", b.path) for b in _users(checked)
        )


@rule("error", fix="Require the minor version that it was built with, as in `torch>=2.11.0,<2.12`.")
def loose_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """A binary imports torch's C++ symbols, which change with each minor version, and the wheel allows several."""
    if (
        checked.torch_specifier is None
        or checked.is_for_vendor_torch
        or len(series := _allowed_series(checked)) < 2
    ):
        return
    last = "any later one" if "99.0" in checked.torch_specifier else series[-1]
    if tied := _tied(checked):
        yield (
            f"the wheel requires torch{checked.torch_specifier}, which allows {series[0]} to {last}, "
            f"but {tied[0].path} imports {len(tied[0].torch_cxx_imports)} C++ symbols of one version"
        )


@rule(
    "warning",
    fix="Require only the oldest version, as in `torch>=2.10`, and set `stable-abi = true`.",
)
def tight_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel uses only torch's stable C symbols, and still allows one minor version."""
    is_stable = any(binary.torch_imports for binary in _users(checked)) and not _tied(checked)
    if is_stable and len(_allowed_series(checked)) == 1 and checked.torches:
        yield f"the wheel requires torch{checked.torch_specifier}, although it imports none of torch's C++ symbols"


@rule(
    "error",
    fix="Require the torch that it was built with, and put that torch's CUDA and C++ ABI into the label.",
)
def wrong_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel allows a torch that has the other C++ ABI, or that is known to lack a symbol that it imports."""
    faults = []
    for binary in _tied(checked):
        abi = binary.torch_cxx11_abi
        if others := [
            torch.release for torch in checked.torches if abi not in (None, torch.cxx11_abi)
        ]:
            ours, theirs = ("new", "old") if abi else ("old", "new")
            faults.append(
                (
                    f"built for the {ours} C++ ABI, but torch {others[0]} is allowed and has the {theirs}",
                    binary.path,
                )
            )
        elif lacking := [
            (t.release, s) for t in checked.torches if (s := ruling_out(binary, t.release))
        ]:
            faults.append(
                (
                    f"imports {demangle(lacking[0][1])}, but torch {lacking[0][0]} is allowed and lacks it",
                    binary.path,
                )
            )
    yield from grouped(faults)


@rule("error", fix="Use only torch/csrc/stable, or set `stable-abi = false`.")
def false_stable_abi(checked: WheelUnderCheck) -> Iterator[str]:
    """A wheel that is built once for several torch versions imports torch's C++ symbols."""
    for binary in _tied(checked) if checked.expectations.stable_abi else ():
        symbols = binary.torch_cxx_imports
        yield f"{binary.path} imports {len(symbols)} of torch's C++ symbols, such as {demangle(symbols[0])}"


@rule("error", fix="Take the wheel for this torch, or build one with `gpuwheel build --torch`.")
def unresolved_symbols(checked: WheelUnderCheck) -> Iterator[str]:
    """The torch of `--torch` lacks a symbol or a library that the wheel needs."""
    if (torch := checked.expectations.torch) is None:
        return
    for binary in _users(checked):
        if absent := [
            name for name in binary.needed if is_torch_library(name) and name not in torch.exports
        ]:
            yield f"{binary.path} needs {some(absent)}, which torch {torch.version} lacks"
            continue
        if missing := missing_symbols(checked, binary):
            heading = f"{binary.path} imports {count(len(missing), 'symbol')} that torch {torch.version} lacks:"
            more = (
                [f"and {len(missing) - _SYMBOLS_SHOWN} more"]
                if len(missing) > _SYMBOLS_SHOWN
                else []
            )
            yield "\n".join([heading, *sorted(map(demangle, missing[:_SYMBOLS_SHOWN])), *more])


@rule("error", fix="Take the wheel for this torch, or build one with `gpuwheel build --torch`.")
def other_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel's requirement rules out the torch of `--torch`, or that torch brings another CUDA."""
    if (torch := checked.expectations.torch) is None:
        return
    if checked.torch_specifier and not checked.torch_specifier.contains(
        torch.version, prereleases=True
    ):
        yield f"the wheel requires torch{checked.torch_specifier}, not {torch.version}"
    brings_own = any(r.name.lower().startswith(("nvidia", "cuda")) for r in checked.requirements)
    bundled = {binary.path.name for binary in checked.binaries}
    yield from grouped(
        (
            f"needs CUDA {binary.cuda_major}, but torch {torch.version} brings CUDA {torch.cuda_major}",
            binary.path,
        )
        for binary in _users(checked)
        if torch.cuda_major and binary.cuda_major not in (None, torch.cuda_major) and not brings_own
        if any(cuda_library_of(name) for name in binary.needed if name not in bundled)
    )
