"""Fits the GPU targets of one nvcc call to those that the cell asked for.

A file's own targets are deliberate: a kernel may exist for sm_90a alone. So targets are only dropped,
never added or changed, unless the project names none of its own or the user forces them. Where the user
has asked for none, only those that the toolkit cannot compile for are dropped.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from gpuwheel.compiler.server.call import Argument
from gpuwheel.core.arch import Arch, Targets

_FLAGS = ("-gencode", "-arch", "-code")
_NO_CHOICE = ("native", "all", "all-major")
_ONE_TARGET_ONLY = {"-ptx", "-cubin", "-optix-ir", "-ltoir", "-E", "-M", "-MM"}


@dataclass(frozen=True, order=True)
class _Code:
    arch: Arch
    is_ptx: bool
    virtual: Arch

    def argument(self) -> Argument:
        value = f"arch=compute_{self.virtual},code={'compute' if self.is_ptx else 'sm'}_{self.arch}"
        return Argument("-gencode", value, (f"-gencode={value}",))

    def __str__(self) -> str:
        return f"PTX {self.arch}" if self.is_ptx else self.arch.long_name


@dataclass(frozen=True)
class ArchPolicy:
    wanted: Targets
    force: bool = False
    # Only where `wanted` is a default: what the toolkit compiles for, all of which the project may keep.
    allowed: Collection[Arch] = ()

    def apply(self, arguments: Sequence[Argument]) -> tuple[list[Argument], str]:
        """The new arguments, and a sentence about the change if the user should hear of it."""
        flags = {argument.flag for argument in arguments}
        rest = [argument for argument in arguments if argument.flag not in _FLAGS]
        wanted = _codes_for(self.wanted)
        is_single = bool(flags & _ONE_TARGET_ONLY)
        if "-dlto" in flags or not wanted:  # nvcc does not take -dlto with -gencode
            return list(arguments), ""
        if word := next(
            (a.value for a in arguments if a.flag == "-arch" and a.value in _NO_CHOICE), None
        ):
            codes = wanted[:1] if is_single else wanted
            return _with(rest, codes), f"replaced the target `{word}` with {_names(codes)}"
        try:
            given = _read(arguments)
        except ValueError:  # lto_90, or a spelling that nvcc will complain about
            return list(arguments), ""
        if is_single or set(given) == set(wanted):
            return list(arguments), ""
        if not given or set(given) in self._as_told_to_the_build():
            return _with(rest, wanted), ""
        if self.force:
            return _with(
                rest, wanted
            ), f"replaced the project's targets {_names(given)} with {_names(wanted)}"
        if self.allowed:
            kept = [
                code for code in given if code.arch in self.allowed and code.virtual in self.allowed
            ]
            why = "that this toolkit lacks"
        else:
            kept, why = self._needed(given), "that were not asked for"
        if not kept or set(kept) == set(given):
            return list(arguments), ""
        return _with(rest, kept), f"dropped targets {why}: {_names(set(given) - set(kept))}"

    def _as_told_to_the_build(self) -> list[set[_Code]]:
        """torch is told the list without the `f` suffix. CMake is told plain numbers, which add PTX to each."""
        for_cmake = Targets.of(self.wanted.every, self.wanted.every)
        return [set(_codes_for(self.wanted.without_family_suffix())), set(_codes_for(for_cmake))]

    def _needed(self, given: Sequence[_Code]) -> list[_Code]:
        """For each wanted target, the given code that serves it best."""
        sass, ptx = ([code for code in given if code.is_ptx == is_ptx] for is_ptx in (False, True))
        needed = set()
        for gpu in self.wanted.archs:
            fits = [c for c in sass if c.arch.runs_on(gpu)] or [
                c for c in ptx if c.arch.jits_on(gpu)
            ]
            needed |= _best(fits, gpu)
        for gpu in self.wanted.ptx:
            needed |= _best([code for code in ptx if code.arch.jits_on(gpu)], gpu)
        return [code for code in given if code in needed]


def _best(fits: Sequence[_Code], gpu: Arch) -> set[_Code]:
    exact = {code for code in fits if code.arch == gpu}
    return exact or {
        code for code in fits if code.arch.number == max(fit.arch.number for fit in fits)
    }


def _codes_for(targets: Targets) -> list[_Code]:
    return sorted(
        [*(_Code(a, False, a) for a in targets.archs), *(_Code(a, True, a) for a in targets.ptx)]
    )


def _with(arguments: Sequence[Argument], codes: Iterable[_Code]) -> list[Argument]:
    return [*arguments, *(code.argument() for code in codes)]


def _names(codes: Iterable[_Code]) -> str:
    return ", ".join(map(str, sorted(set(codes))))


def _read(arguments: Sequence[Argument]) -> list[_Code]:
    pairs = []
    for argument in (a for a in arguments if a.flag == "-gencode"):
        if not (match := re.fullmatch(r"[\"']?arch=(\w+),\s*code=(.+)", argument.value)):
            raise ValueError(argument.value)
        pairs.append((match[1], match[2]))
    if arch := next((a.value for a in reversed(arguments) if a.flag == "-arch"), None):
        codes = ",".join(a.value for a in arguments if a.flag == "-code")
        pairs.append((arch, codes or f"{arch},{arch.replace('sm_', 'compute_')}"))
        if not codes and arch.startswith("sm_") and arch.endswith(("a", "f")):
            pairs.append((arch[:-1], arch[:-1].replace("sm_", "compute_")))
    return [
        _Code(Arch.parse(code), code.startswith("compute_"), Arch.parse(virtual))
        for virtual, codes in pairs
        for code in re.findall(r"\w+", codes)
    ]
