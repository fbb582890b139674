"""The text of a project's first settings."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.init.traits import Traits
from gpuwheel.matrix.serving import holds_for_matrix
from gpuwheel.settings.model import Settings
from gpuwheel.sources.project import allows_python

_FIRST_TORCH_FOR_CXX20 = Release((2, 14))
_FETCHED_ROCM = "6.3"


def draft(traits: Traits, given: Settings, source: str | None, table: str) -> str:
    """`given` has what the flags say. `table` starts each heading: `tool.gpuwheel.`, or nothing."""
    lines = [f"[{table[:-1]}]"] * bool(table) + [
        f"# For a {traits.backend} project. `gpuwheel plan` lists the wheels."
    ]
    lines += [_line("source", source)] if source else []
    lines += [*_axes(traits, given, is_remote=bool(source)), *_inputs(traits)]
    if traits.tests:
        lines += [
            "",
            f"[[{table}suites]] # what `gpuwheel test` runs, on a GPU",
            _line("name", "tests"),
        ]
        lines += [
            _line("command", f"pytest {traits.tests}"),
            _line("requires", traits.test_requires),
        ]
    if not source and (traits.has_submodules or traits.versions_by_git):
        lines += ["", f"[{table}ci] # for `gpuwheel ci github`"]
        lines += ["submodules = true"] * traits.has_submodules
        lines += ["full-history = true # the version comes from git"] * traits.versions_by_git
    return "".join(f"{line}\n" for line in lines)


def _line(key: str, value: str | bool | Iterable[object], comment: str = "") -> str:
    """What JSON makes of text, lists and booleans is TOML too."""
    plain = value if isinstance(value, str | bool) else list(map(str, value))
    return f"{key} = {json.dumps(plain, ensure_ascii=False)}" + f" # {comment}" * bool(comment)


def _axes(traits: Traits, given: Settings, *, is_remote: bool) -> Iterator[str]:
    torches = given.torch or (
        _torches(traits, traits.torch, given) if traits.torch is not None else ()
    )
    built = ""
    if traits.abi3:
        kind = "wheel" if traits.is_abi_none else "abi3 wheel"
        built = f"one {kind} serves them all, so only the oldest is built"
    yield _line("python", given.python or _pythons(traits, torches), built)
    # `plan` does not read a remote source, and a setup.py may grow beyond what it can follow.
    if traits.abi3 and (traits.abi3_is_in_setup_py or is_remote):
        yield _line("abi3", traits.abi3 is True or str(traits.abi3), "as the project says")
    if torches:
        allows_newer = not traits.torch or f"{_FIRST_TORCH_FOR_CXX20}.0" in traits.torch
        is_capped = traits.forces_cxx17 and allows_newer and not given.torch
        why = (
            f"from {_FIRST_TORCH_FOR_CXX20} on it needs C++20, and setup.py asks for less"
            * is_capped
        )
        yield _line("torch", (f"{torch}+{torch.build}".rstrip("+") for torch in torches), why)
    if torches and _is_stable(traits, replace(given, torch=tuple(torches))):
        yield _line(
            "stable-abi", True, "only torch's stable headers are used, so the oldest torch is built"
        )
    is_only_hip = traits.has_hip and not traits.has_cuda and not given.cuda and not torches
    is_amd = bool(given.rocm) or is_only_hip or (_asks_for_amd(given) and not torches)
    asks_for_nvidia = given.archs and not all(arch.gfx for arch in given.archs.every)
    cudas = given.cuda or (() if torches or (is_amd and not asks_for_nvidia) else _usual_cudas())
    if cudas:
        yield _line("cuda", cudas)
    elif torches and not is_amd:
        yield "# Each torch gets the CUDA of its build on PyPI. For others: " + _line(
            "cuda", _usual_cudas()
        )
    if is_amd:
        yield _line("rocm", given.rocm or [_FETCHED_ROCM])
    elif traits.has_hip and not torches:  # torch's headers need more than the ROCm that is fetched
        yield "# " + _line("rocm", [_FETCHED_ROCM], "it has HIP code too")
    if given.archs:
        yield _line("archs", str(given.archs).split(";"))
    else:
        example = ["gfx90a", "gfx942"] if is_amd and not cudas else ["8.0", "9.0+PTX"]
        yield "# " + _line(
            "archs", example, "fewer GPUs build faster; the default has the common ones"
        )


def _is_stable(traits: Traits, given: Settings) -> bool:
    return traits.stable_abi is not None and holds_for_matrix(traits.stable_abi, given)


def _asks_for_amd(given: Settings) -> bool:
    return bool(given.archs and any(arch.gfx for arch in given.archs.every))


def _inputs(traits: Traits) -> Iterator[str]:
    if traits.libraries:
        yield _line("cuda-libraries", traits.libraries)
    if traits.undeclared:
        yield _line(
            "build-requires", traits.undeclared, "setup.py imports these without declaring them"
        )


def _pythons_of(torch: Torch) -> set[Python]:
    facts = compat.torch_facts(torch)
    return set(facts.pythons[Platform.current() or Platform.LINUX_X86_64]) if facts else set()


def _suits(release: Release, traits: Traits, given: Settings) -> bool:
    """Whether it has one of the project's Pythons, and one of the toolkits that were asked for."""
    facts, platform = (
        compat.torch_facts(Torch(False, release)),
        Platform.current() or Platform.LINUX_X86_64,
    )
    asked = {Accelerator("cuda", version.series) for version in given.cuda or ()}
    asked |= {Accelerator("rocm", version.series) for version in given.rocm or ()}
    built = {
        Accelerator(b.kind, b.version.series)
        for b in (facts.builds[platform] if facts else ())
        if b.version
    }
    pythons = (
        python
        for python in _pythons_of(Torch(False, release))
        if python in (given.python or [python])
    )
    return bool(not asked or asked & built) and any(
        allows_python(traits.requires_python, p) for p in pythons
    )


def _torches(traits: Traits, allowed: SpecifierSet, given: Settings) -> list[Torch]:
    """The two newest that it allows; of a stable ABI's, the oldest and the newest."""
    stable_abi = traits.stable_abi if _is_stable(traits, given) else None
    fitting = {
        release.series: release
        for release in compat.torch_releases()
        if str(release) in allowed
        and not (traits.forces_cxx17 and release >= _FIRST_TORCH_FOR_CXX20)
        if not (stable_abi and release < stable_abi.oldest) and _suits(release, traits, given)
    }
    if not fitting:
        wanted = f"the project's torch{allowed} and Python" + ", and that toolkit" * bool(
            given.cuda or given.rocm
        )
        raise UsageError(f"no torch that gpuwheel knows suits {wanted}", "Pass --torch.")
    newest = {release.series: release for release in compat.torch_releases()}
    torches = [
        Torch(False, series if release == newest[series] else release)
        for series, release in fitting.items()
    ]
    return sorted({torches[0], torches[-1]}) if stable_abi and allowed else torches[-2:]


def _pythons(traits: Traits, torches: Sequence[Torch]) -> list[Python]:
    """Those that its torches have. Without torch, the newest torch stands for what is still maintained."""
    usual = set.union(*map(_pythons_of, torches or [Torch(False, compat.torch_releases()[-1])]))
    for candidates in (usual, compat.known_pythons()):
        if found := sorted(
            p
            for p in candidates
            if not p.free_threaded and allows_python(traits.requires_python, p)
        ):
            return found
    raise UsageError(
        f"the project requires Python {traits.requires_python}, and gpuwheel knows none such",
        "Pass --python.",
    )


def _usual_cudas() -> list[Release]:
    """For each of the last two major versions, the one that the most torches on PyPI have had."""
    used = [
        facts.pypi_cuda
        for release in compat.torch_releases()[-12:]
        if (facts := compat.torch_facts(Torch(False, release)))
    ]
    majors = sorted({cuda.major for cuda in used})[-2:]
    return [max((cuda for cuda in used if cuda.major == major), key=used.count) for major in majors]
