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
_MAJOR_AND_MINOR = re.compile(r"(?<![\d.])\d{1,2}\.\d{1,3}")


def _torch_users(checked: WheelUnderCheck) -> list[Binary]:
    """Return the binaries that use the installed torch. A wheel that bundles torch has none."""
    if any(is_torch_library(binary.path.name) for binary in checked.binaries):
        return []
    return [binary for binary in checked.binaries if binary.uses_torch]


def _cxx_api_users(checked: WheelUnderCheck) -> list[Binary]:
    """Return the binaries that use torch's C++ API, which ties them to one minor version."""
    return [binary for binary in _torch_users(checked) if binary.torch_cxx_imports]


def future_series(specifier: SpecifierSet) -> set[Release]:
    """Return a sample of the minor versions of torch that are not yet released.

    They lie just after the newest known one, and at the specifier's bounds.
    """
    newest = compat.torch_releases()[-1].series
    bounds = map(Release.parse, _MAJOR_AND_MINOR.findall(str(specifier)))
    sample = set()
    for start in (newest, *bounds):
        for step in range(3):
            series = Release((start.major, start.parts[1] + step))
            if series > newest:
                sample.add(series)
    return sample


def _allowed_series(checked: WheelUnderCheck) -> list[Release]:
    """Return the minor versions of torch that the wheel allows, with some not yet released."""
    specifier = checked.torch_specifier or SpecifierSet()
    allowed = {torch.release.series for torch in checked.torches}
    for series in future_series(specifier):
        if any(f"{series}.{patch}" in specifier for patch in range(5)):
            allowed.add(series)
    return sorted(allowed)


def missing_symbols(checked: WheelUnderCheck, binary: Binary) -> list[str]:
    """Return the torch symbols of `binary` that neither the expected torch nor the wheel has."""
    torch = checked.expectations.torch
    if torch is None:
        return []
    offered = list(torch.exports.values())
    offered += [other.linkage.exports for other in checked.binaries if other.linkage]
    missing = []
    for symbol in binary.torch_imports:
        if not any(symbol in exports for exports in offered):
            missing.append(symbol)
    return missing


@rule("error", fix="Require the torch that it was built with, as in `torch>=2.11.0,<2.12`.")
def missing_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """A binary uses torch, but the wheel does not require torch."""
    if checked.torch_specifier is None:
        fault = "uses torch, which the wheel does not require"
        yield from grouped((fault, binary.path) for binary in _torch_users(checked))


@rule("error", fix="Require the minor version that it was built with, as in `torch>=2.11.0,<2.12`.")
def loose_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel allows several minor versions of torch, but a binary uses torch's C++ API, which
    changes with each of them.
    """
    specifier = checked.torch_specifier
    if specifier is None or checked.is_for_vendor_torch:
        return
    series = _allowed_series(checked)
    users = _cxx_api_users(checked)
    if len(series) < 2 or not users:
        return
    has_no_upper_bound = "99.0" in specifier
    last = "any later one" if has_no_upper_bound else series[-1]
    yield (
        f"the wheel requires torch{specifier}, which allows {series[0]} to {last}, "
        f"but {users[0].path} imports {len(users[0].torch_cxx_imports)} C++ symbols of one version"
    )


@rule(
    "warning",
    fix="Require only the oldest version, as in `torch>=2.10`, and set `stable-abi = true`.",
)
def tight_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel uses only torch's stable ABI, but allows only one minor version of torch."""
    imports_symbols = any(binary.torch_imports for binary in _torch_users(checked))
    is_stable = imports_symbols and not _cxx_api_users(checked)
    if is_stable and len(_allowed_series(checked)) == 1 and checked.torches:
        yield (
            f"the wheel requires torch{checked.torch_specifier}, "
            "although it imports none of torch's C++ symbols"
        )


@rule(
    "error",
    fix="Require the torch that it was built with, "
    "and put that torch's CUDA and C++ ABI into the label.",
)
def wrong_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel allows a torch that it cannot work with: that torch has the other C++ ABI, or is
    known to lack a symbol that the wheel needs.
    """
    faults = []
    for binary in _cxx_api_users(checked):
        fault = _allows_other_abi(checked, binary) or _allows_missing_symbol(checked, binary)
        if fault:
            faults.append((fault, binary.path))
    yield from grouped(faults)


def _allows_other_abi(checked: WheelUnderCheck, binary: Binary) -> str | None:
    for torch in checked.torches:
        if binary.torch_cxx11_abi not in (None, torch.cxx11_abi):
            ours, theirs = ("new", "old") if binary.torch_cxx11_abi else ("old", "new")
            return (
                f"built for the {ours} C++ ABI, "
                f"but torch {torch.release} is allowed and has the {theirs}"
            )
    return None


def _allows_missing_symbol(checked: WheelUnderCheck, binary: Binary) -> str | None:
    for torch in checked.torches:
        symbol = ruling_out(binary, torch.release)
        if symbol:
            return f"imports {demangle(symbol)}, but torch {torch.release} is allowed and lacks it"
    return None


@rule("error", fix="Use only torch/csrc/stable, or set `stable-abi = false`.")
def false_stable_abi(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel is built once for several torch versions, but uses torch's C++ API."""
    if not checked.expectations.stable_abi:
        return
    for binary in _cxx_api_users(checked):
        symbols = binary.torch_cxx_imports
        example = demangle(symbols[0])
        yield f"{binary.path} imports {len(symbols)} of torch's C++ symbols, such as {example}"


@rule("error", fix="Take the wheel for this torch, or build one with `gpuwheel build --torch`.")
def unresolved_symbols(checked: WheelUnderCheck) -> Iterator[str]:
    """The torch given with `--torch` lacks a symbol or a library that the wheel needs."""
    torch = checked.expectations.torch
    if torch is None:
        return
    for binary in _torch_users(checked):
        libraries = [name for name in binary.needed if is_torch_library(name)]
        absent = [name for name in libraries if name not in torch.exports]
        if absent:
            yield f"{binary.path} needs {some(absent)}, which torch {torch.version} lacks"
            continue
        missing = missing_symbols(checked, binary)
        if not missing:
            continue
        how_many = count(len(missing), "symbol")
        lines = [f"{binary.path} imports {how_many} that torch {torch.version} lacks:"]
        lines += sorted(map(demangle, missing[:_SYMBOLS_SHOWN]))
        if len(missing) > _SYMBOLS_SHOWN:
            lines.append(f"and {len(missing) - _SYMBOLS_SHOWN} more")
        yield "\n".join(lines)


@rule("error", fix="Take the wheel for this torch, or build one with `gpuwheel build --torch`.")
def other_torch(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel's requirement excludes the torch given with `--torch`, or that torch comes with
    another CUDA major version than the wheel needs.
    """
    torch = checked.expectations.torch
    if torch is None:
        return
    specifier = checked.torch_specifier
    if specifier and not specifier.contains(torch.version, prereleases=True):
        yield f"the wheel requires torch{specifier}, not {torch.version}"

    installs_own_cuda = any(name.startswith(("nvidia", "cuda")) for name in checked.required)
    if installs_own_cuda or not torch.cuda_major:
        return
    bundled = {binary.path.name for binary in checked.binaries}
    faults = []
    for binary in _torch_users(checked):
        uses_torchs_cuda = any(map(cuda_library_of, set(binary.needed) - bundled))
        if uses_torchs_cuda and binary.cuda_major not in (None, torch.cuda_major):
            fault = (
                f"needs CUDA {binary.cuda_major}, "
                f"but torch {torch.version} brings CUDA {torch.cuda_major}"
            )
            faults.append((fault, binary.path))
    yield from grouped(faults)
