"""Fits the GPU targets of one nvcc call to those that the cell asked for.

A file's own targets are deliberate: a kernel may exist for sm_90a alone. So targets are only
dropped, never added or changed, unless the project names none of its own or the user forces them.
If the user has asked for none, only those that the toolkit cannot compile for are dropped.
A target that NVIDIA has retired is the exception: newer ones take its place, since nvcc would fail.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from gpuwheel.compiler.server.call import Argument, flags_of, last_value, values_of
from gpuwheel.core.arch import Arch, Targets

_TARGET_FLAGS = ("-gencode", "-arch", "-code")
# These values of -arch leave the choice of targets to nvcc.
_AUTOMATIC_TARGETS = ("native", "all", "all-major")
_ONE_TARGET_ONLY = {"-ptx", "-cubin", "-optix-ir", "-ltoir", "-E", "-M", "-MM"}
_GENCODE = re.compile(r"[\"']?arch=(\w+),\s*code=(.+)")


@dataclass(frozen=True, order=True)
class _Code:
    """Machine code or PTX for `arch`, compiled through the virtual architecture `virtual`."""

    arch: Arch
    is_ptx: bool
    virtual: Arch

    def argument(self) -> Argument:
        kind = "compute" if self.is_ptx else "sm"
        value = f"arch=compute_{self.virtual},code={kind}_{self.arch}"
        return Argument("-gencode", value, (f"-gencode={value}",))

    def __str__(self) -> str:
        if self.is_ptx:
            return f"PTX {self.arch}"
        return self.arch.long_name


@dataclass(frozen=True)
class ArchPolicy:
    """The targets that a cell wants, and how far a project's own targets may be changed."""

    wanted: Targets
    force: bool = False
    # This is set only if `wanted` is a default. It lists what the toolkit can compile for, and the
    # project may keep all of that.
    allowed: Collection[Arch] = ()
    # This always lists what the toolkit can compile for, if that is known.
    supported: Collection[Arch] = ()

    def apply(self, arguments: Sequence[Argument]) -> tuple[list[Argument], str]:
        """Return the new arguments, and a sentence about the change if users should hear of it."""
        codes, change = self._new_codes(arguments)
        replacement = self._without_retired(arguments, codes)
        if replacement:
            codes, change = replacement
        if not codes:
            return list(arguments), ""
        others = [argument for argument in arguments if argument.flag not in _TARGET_FLAGS]
        return others + [code.argument() for code in codes], change

    def _new_codes(self, arguments: Sequence[Argument]) -> tuple[list[_Code], str]:
        """Return what to compile and the sentence about it. No codes means no change."""
        flags = flags_of(arguments)
        wanted = _codes_for(self.wanted)
        takes_one_target = bool(flags & _ONE_TARGET_ONLY)
        if "-dlto" in flags or not wanted:  # nvcc does not take -dlto together with -gencode.
            return [], ""
        for value in values_of(arguments, "-arch"):
            if value in _AUTOMATIC_TARGETS:
                codes = wanted[:1] if takes_one_target else wanted
                return codes, f"replaced the target `{value}` with {_names(codes)}"
        try:
            given = _given_codes(arguments)
        except ValueError:  # The call has lto_90, or a spelling that nvcc will complain about.
            return [], ""
        if takes_one_target or set(given) == set(wanted):
            return [], ""
        if not given or set(given) in self._as_told_to_the_build():
            return wanted, ""
        if self.force:
            return wanted, f"replaced the project's targets {_names(given)} with {_names(wanted)}"
        return self._drop_unwanted(given)

    def _without_retired(
        self, arguments: Sequence[Argument], chosen: Sequence[_Code]
    ) -> tuple[list[_Code], str] | None:
        """Return other codes and the sentence about them, if nvcc would refuse one as too old.

        `chosen` is the result of `_new_codes`.
        """
        flags = flags_of(arguments)
        try:
            codes = chosen or _given_codes(arguments)
        except ValueError:
            return None
        retired = [code for code in codes if self._is_retired(code.virtual)]
        wanted = _codes_for(self.wanted)
        # A cubin is for one GPU, which the project will know it by.
        if not retired or not wanted or flags & {"-dlto", "-cubin"}:
            return None
        kept = [code for code in codes if code not in retired]
        if flags & _ONE_TARGET_ONLY:  # PTX for the oldest GPU serves all later ones.
            oldest = min(self.supported)
            added = [_Code(oldest, is_ptx=True, virtual=oldest)]
        elif kept or any(code.arch in self.supported for code in retired):
            added = [code for code in wanted if _serves(retired, code) and not _serves(kept, code)]
        else:
            added = wanted
        if not kept and not added:
            added = wanted
        names = _names(retired)
        change = f"dropped targets that this toolkit lacks: {names}"
        if added:
            change = f"replaced targets that this toolkit lacks, {names}, with {_names(added)}"
        return sorted({*kept, *added}), change

    def _is_retired(self, arch: Arch) -> bool:
        return bool(self.supported) and arch.number < min(self.supported).number

    def _drop_unwanted(self, given: Sequence[_Code]) -> tuple[list[_Code], str]:
        if self.allowed:
            kept = [code for code in given if self._is_allowed(code)]
            why = "that this toolkit lacks"
        else:
            kept = self._needed(given)
            why = "that were not asked for"
        dropped = set(given) - set(kept)
        if not kept or not dropped:
            return [], ""
        return kept, f"dropped targets {why}: {_names(dropped)}"

    def _is_allowed(self, code: _Code) -> bool:
        return code.arch in self.allowed and code.virtual in self.allowed

    def _as_told_to_the_build(self) -> list[set[_Code]]:
        """Return the forms in which a build system repeats the targets that gpuwheel gave it.

        torch is told the list without the `f` suffix. CMake is told plain numbers, for each of
        which it adds PTX.
        """
        for_torch = self.wanted.without_family_suffix()
        for_cmake = Targets.of(self.wanted.every, self.wanted.every)
        return [set(_codes_for(for_torch)), set(_codes_for(for_cmake))]

    def _needed(self, given: Sequence[_Code]) -> list[_Code]:
        """Return those of the `given` codes that serve some wanted target best."""
        needed = set()
        for gpu in self.wanted.archs:
            usable = _machine_code_for(gpu, given) or _ptx_for(gpu, given)
            needed |= _best_for(gpu, usable)
        for gpu in self.wanted.ptx:
            needed |= _best_for(gpu, _ptx_for(gpu, given))
        return [code for code in given if code in needed]


def _machine_code_for(gpu: Arch, codes: Sequence[_Code]) -> list[_Code]:
    return [code for code in codes if not code.is_ptx and code.arch.runs_on(gpu)]


def _ptx_for(gpu: Arch, codes: Sequence[_Code]) -> list[_Code]:
    return [code for code in codes if code.is_ptx and code.arch.jits_on(gpu)]


def _serves(codes: Sequence[_Code], wanted: _Code) -> bool:
    """Whether `codes` reach the GPUs that the code `wanted` is for."""
    if _ptx_for(wanted.arch, codes):
        return True
    return not wanted.is_ptx and bool(_machine_code_for(wanted.arch, codes))


def _best_for(gpu: Arch, usable: Sequence[_Code]) -> set[_Code]:
    """Return the codes for exactly `gpu`, or else those for the newest architecture."""
    if not usable:
        return set()
    exact = {code for code in usable if code.arch == gpu}
    if exact:
        return exact
    newest = max(code.arch.number for code in usable)
    return {code for code in usable if code.arch.number == newest}


def _codes_for(targets: Targets) -> list[_Code]:
    machine_code = [_Code(arch, is_ptx=False, virtual=arch) for arch in targets.archs]
    ptx = [_Code(arch, is_ptx=True, virtual=arch) for arch in targets.ptx]
    return sorted(machine_code + ptx)


def _names(codes: Iterable[_Code]) -> str:
    return ", ".join(map(str, sorted(set(codes))))


def _given_codes(arguments: Sequence[Argument]) -> list[_Code]:
    """Return what the call's own flags ask for. Raise ValueError if they cannot be read."""
    codes = []
    for value in values_of(arguments, "-gencode"):
        match = _GENCODE.fullmatch(value)
        if not match:
            raise ValueError(value)
        codes += _parse_codes(match[1], match[2])

    arch = last_value(arguments, "-arch", default="")
    if not arch:
        return codes
    code_list = ",".join(values_of(arguments, "-code"))
    if code_list:
        return codes + _parse_codes(arch, code_list)
    # Without -code, -arch=sm_90 means machine code and PTX. sm_90a also adds plain PTX for 90.
    virtual = arch.replace("sm_", "compute_")
    codes += _parse_codes(arch, f"{arch},{virtual}")
    if arch.startswith("sm_") and arch.endswith(("a", "f")):
        codes += _parse_codes(arch[:-1], virtual[:-1])
    return codes


def _parse_codes(virtual: str, code_list: str) -> list[_Code]:
    """Read a pair such as "compute_90" and "[sm_90,compute_90]"."""
    codes = []
    for name in re.findall(r"\w+", code_list):
        codes.append(_Code(Arch.parse(name), name.startswith("compute_"), Arch.parse(virtual)))
    return codes
