"""Writes the text of a project's first settings."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpuwheel.core import compat
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.init.traits import Traits
from gpuwheel.matrix.serving import holds_for_matrix
from gpuwheel.settings.model import Settings
from gpuwheel.sources.project import allows_python

_FIRST_TORCH_FOR_CXX20 = Release((2, 14))
_FETCHED_ROCM = "6.3"


def draft(traits: Traits, given: Settings, source: str | None, table: str) -> str:
    """Return the settings as TOML.

    `given` has what the flags say. `table` starts each heading, and is `tool.gpuwheel.` or empty.
    """
    lines = []
    if table:
        lines.append(f"[{table.removesuffix('.')}]")
    lines.append(f"# For a {traits.backend} project. `gpuwheel plan` lists the wheels.")
    if source:
        lines.append(_line("source", source))

    torches: Sequence[Torch] = given.torch
    if not torches and traits.torch is not None:
        torches = _torches(traits, traits.torch, given)
    lines += _python_lines(traits, given, torches, is_remote=bool(source))
    if torches:
        lines += _torch_lines(traits, given, torches)
    lines += _gpu_lines(traits, given, has_torch=bool(torches))
    lines += _input_lines(traits)

    if traits.tests:
        lines += ["", f"[[{table}suites]] # what `gpuwheel test` runs, on a GPU"]
        lines.append(_line("name", "tests"))
        lines.append(_line("command", f"pytest {traits.tests}"))
        lines.append(_line("requires", traits.test_requires))
    if not source and (traits.has_submodules or traits.versions_by_git):
        lines += ["", f"[{table}ci] # for `gpuwheel ci github`"]
        if traits.has_submodules:
            lines.append("submodules = true")
        if traits.versions_by_git:
            lines.append("full-history = true # the version comes from git")
    return "".join(f"{line}\n" for line in lines)


def _line(key: str, value: str | bool | Iterable[object], comment: str = "") -> str:
    """Return one line of TOML. For text, lists and booleans, that is the same as JSON."""
    if not isinstance(value, str | bool):
        value = [str(item) for item in value]
    line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
    if comment:
        line += f" # {comment}"
    return line


def _python_lines(
    traits: Traits, given: Settings, torches: Sequence[Torch], *, is_remote: bool
) -> Iterator[str]:
    pythons = given.python or _pythons(traits, torches)
    kind = "wheel" if traits.is_abi_none else "abi3 wheel"
    comment = ""
    if traits.abi3:
        comment = f"one {kind} serves them all, so only the oldest is built"
    if isinstance(traits.abi3, Python) and traits.abi3 > min(pythons):
        comment = f"one {kind} serves all from {traits.abi3} on"
    yield _line("python", pythons, comment)
    # `plan` does not read a remote source, and a setup.py may grow beyond what it can follow.
    if traits.abi3 and (traits.abi3_is_in_setup_py or is_remote):
        value = True if traits.abi3 is True else str(traits.abi3)
        yield _line("abi3", value, "as the project says")


def _torch_lines(traits: Traits, given: Settings, torches: Sequence[Torch]) -> Iterator[str]:
    comment = ""
    allows_newer = not traits.torch or f"{_FIRST_TORCH_FOR_CXX20}.0" in traits.torch
    if traits.forces_cxx17 and allows_newer and not given.torch:
        comment = f"from {_FIRST_TORCH_FOR_CXX20} on it needs C++20, and setup.py asks for less"
    names = [f"{torch}+{torch.build}".removesuffix("+") for torch in torches]
    yield _line("torch", names, comment)
    if _is_stable(traits, replace(given, torch=tuple(torches))):
        comment = "only torch's stable headers are used, so the oldest torch is built"
        yield _line("stable-abi", True, comment)


def _gpu_lines(traits: Traits, given: Settings, *, has_torch: bool) -> Iterator[str]:
    """Yield the lines for `cuda`, `rocm` and `archs`. Those that are optional are comments."""
    archs = given.archs.every if given.archs else ()
    asks_for_amd = any(arch.gfx for arch in archs)
    asks_for_nvidia = not all(arch.gfx for arch in archs)
    has_only_hip = traits.has_hip and not traits.has_cuda and not given.cuda
    is_amd = bool(given.rocm) or (not has_torch and (has_only_hip or asks_for_amd))

    cudas: Sequence[Release] = given.cuda or ()
    if not cudas and not has_torch and (asks_for_nvidia or not is_amd):
        cudas = _usual_cudas()
    if cudas:
        yield _line("cuda", cudas)
    elif has_torch and not is_amd:
        others = _line("cuda", _usual_cudas())
        yield f"# Each torch gets the CUDA of its build on PyPI. For others: {others}"

    if is_amd:
        yield _line("rocm", given.rocm or [_FETCHED_ROCM])
    elif traits.has_hip and not has_torch:  # torch's headers need more than the fetched ROCm has
        yield "# " + _line("rocm", [_FETCHED_ROCM], "it has HIP code too")

    if given.archs:
        yield _line("archs", str(given.archs).split(";"))
    else:
        example = ["gfx90a", "gfx942"] if is_amd and not cudas else ["8.0", "9.0+PTX"]
        comment = "fewer GPUs build faster; the default has the common ones"
        yield "# " + _line("archs", example, comment)


def _input_lines(traits: Traits) -> Iterator[str]:
    if traits.libraries:
        yield _line("cuda-libraries", traits.libraries)
    if traits.undeclared:
        comment = "setup.py imports these without declaring them"
        yield _line("build-requires", traits.undeclared, comment)


def _is_stable(traits: Traits, given: Settings) -> bool:
    return traits.stable_abi is not None and holds_for_matrix(traits.stable_abi, given)


def _this_platform() -> Platform:
    return Platform.current() or Platform.LINUX_X86_64


def _pythons_of(torch: Torch) -> frozenset[Python]:
    facts = compat.torch_facts(torch)
    if facts is None:
        return frozenset()
    return facts.pythons[_this_platform()]


def _suits(release: Release, traits: Traits, given: Settings) -> bool:
    """Whether this torch has one of the project's Pythons, and a toolkit that was asked for."""
    facts = compat.torch_facts(Torch(False, release))
    if facts is None:
        return False
    asked = {("cuda", version.series) for version in given.cuda or ()}
    asked |= {("rocm", version.series) for version in given.rocm}
    builds = facts.builds[_this_platform()]
    built = {(build.kind, build.version.series) for build in builds if build.version}
    if asked and asked.isdisjoint(built):
        return False
    pythons = facts.pythons[_this_platform()]
    if given.python:
        pythons &= set(given.python)
    return any(allows_python(traits.requires_python, python) for python in pythons)


def _torches(traits: Traits, allowed: SpecifierSet, given: Settings) -> list[Torch]:
    """Return the two newest torches that the project allows.

    For a project on the stable ABI that limits its torch, return the oldest and the newest.
    """
    stable_abi = traits.stable_abi if _is_stable(traits, given) else None
    fitting = {}  # the newest fitting patch release of each series
    for release in compat.torch_releases():
        if traits.forces_cxx17 and release >= _FIRST_TORCH_FOR_CXX20:
            continue
        if stable_abi and release < stable_abi.oldest:
            continue
        if str(release) in allowed and _suits(release, traits, given):
            fitting[release.series] = release
    if not fitting:
        wanted = f"the project's torch{allowed} and Python"
        if given.cuda or given.rocm:
            wanted += ", and that toolkit"
        raise UsageError(f"no torch that gpuwheel knows suits {wanted}", "Pass --torch.")

    newest = {release.series: release for release in compat.torch_releases()}
    torches = []
    for series, release in fitting.items():
        # A bare series means its newest patch release.
        torches.append(Torch(False, series if release == newest[series] else release))
    if stable_abi and allowed:
        return sorted({torches[0], torches[-1]})
    return torches[-2:]


def _pythons(traits: Traits, torches: Sequence[Torch]) -> list[Python]:
    """Return the Pythons that the project allows and that its torches have.

    For a project without torch, the newest torch shows which Pythons are still maintained.
    """
    usual: set[Python] = set()
    for torch in torches or [Torch(False, compat.torch_releases()[-1])]:
        usual |= _pythons_of(torch)
    for candidates in (usual, compat.known_pythons()):
        with_gil = [python for python in candidates if not python.free_threaded]
        found = [python for python in with_gil if allows_python(traits.requires_python, python)]
        if found:
            return sorted(found)
    raise UsageError(
        f"the project requires Python {traits.requires_python}, and gpuwheel knows none such",
        "Pass --python.",
    )


def _usual_cudas() -> list[Release]:
    """Return one CUDA of each of the last two major versions: the one most used by PyPI's torch."""
    by_major: dict[int, list[Release]] = defaultdict(list)
    for release in compat.torch_releases()[-12:]:
        facts = compat.torch_facts(Torch(False, release))
        if facts:
            by_major[facts.pypi_cuda.major].append(facts.pypi_cuda)
    return [statistics.mode(by_major[major]) for major in sorted(by_major)[-2:]]
