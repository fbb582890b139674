"""Chooses the toolkit, torch build and GPU targets of a combination, or finds that it has none.

Here `matrix` is the settings of the whole matrix, and `settings` those of one cell, after its
overrides.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwheel.core import compat
from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.compat import CudaFacts, TorchFacts
from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Release
from gpuwheel.settings.model import CellSettings, Settings

_OWN_INDEX = "; if `torch-index` has it, set that in an override that selects both"


@dataclass(frozen=True)
class Skipped:
    """A combination that is not built, and the reason."""

    cell: Cell
    reason: str
    is_deliberate: bool = False  # the settings or flags skip it, although it could be built


@dataclass(frozen=True)
class _Tools:
    """What all Pythons of a combination have in common."""

    toolkit: Release | None = None
    torch_build: Accelerator | None = None
    guesses: tuple[str, ...] = ()
    impossible: str = ""
    never_built: str = ""  # as far as the data knows


class _Impossible(Exception):
    """The combination cannot exist, for the reason in the message."""


class _NeverBuilt(Exception):
    """The data has no such build of torch, although the user's own index may."""


def choose_tools(
    row: Sequence[Cell], matrix: Settings, guesses: dict[str, None]
) -> Iterator[Cell | Skipped]:
    """Fill in the toolkit and torch's build of each cell, or say why it cannot be built.

    The cells of `row` differ only in Python. Each warning about a guess is added to `guesses`.
    """
    torch = row[0].torch
    installed, facts = None, None
    if torch and matrix.matched and matrix.matched.torch:
        installed = matrix.matched.torch  # --match names it, so it exists whatever the data says
    elif torch:
        facts = _with_named_build(compat.torch_facts(torch), row[0], matrix)
    previous = None
    for cell in row:
        settings = matrix.for_cell(cell)
        if settings is not previous:  # cells with the same overrides share one object
            tools = _tools(cell, facts, settings)
            previous = settings
        if tools.impossible:
            yield Skipped(cell, tools.impossible)
            continue
        lacking = _lacking(cell, facts, tools)
        refused = [axis for axis in lacking if not _has_own_index(cell, axis, matrix)]
        if refused:
            advice = _OWN_INDEX if settings.torch_index else ""
            yield Skipped(cell, lacking[refused[0]] + advice)
            continue
        guesses.update(dict.fromkeys(tools.guesses))
        for reason in lacking.values():
            guesses[f"by gpuwheel's data, {reason}; trying `torch-index` for it"] = None
        build = installed.build if installed else tools.torch_build
        is_vendors = installed is not None and installed.is_vendors
        resolved = replace(cell, toolkit=tools.toolkit, torch_build=build, vendor_torch=is_vendors)
        if build and build != cell.accelerator:
            yield _with_toolkit_for_build(cell, resolved, matrix)
        else:
            yield resolved


def _with_named_build(facts: TorchFacts | None, cell: Cell, matrix: Settings) -> TorchFacts | None:
    """Take the user's word for a build of a new torch, as in 2.17+cu130."""
    if not (facts and cell.torch and facts.certainty == "found"):
        return facts
    if replace(cell.torch, build=str(cell.accelerator)) not in matrix.torch:
        return facts
    return replace(facts, builds={cell.platform: (cell.accelerator,)})


def _lacking(cell: Cell, facts: TorchFacts | None, tools: _Tools) -> dict[str, str]:
    """Return each axis for whose value the data has no build of this torch, with the reason."""
    reasons = {}
    if tools.never_built:
        reasons["accelerator"] = tools.never_built
    if facts and not _has_python(facts, cell):
        reasons["python"] = (
            f"torch {cell.torch} has no build for Python {cell.python}{_where(cell)}"
        )
    return reasons


def _has_own_index(cell: Cell, axis: str, matrix: Settings) -> bool:
    """Whether `torch-index` is meant for this very combination, which PyTorch never built.

    An index for a whole matrix is usually a mirror, which has no more than PyTorch built. So the
    index counts only if the settings single out this torch, this value of `axis` and this platform:
    the matrix has no other value, or the override that sets the index selects by that axis.
    """
    if not matrix.for_cell(cell).torch_index:
        return False
    selected: Collection[str] = ()
    for override in matrix.overrides:
        if "torch_index" in override.layer.values and override.select.matches(cell):
            selected = override.select.axes
    if "id" in selected:
        return True
    accelerators = len(matrix.cuda or ()) + len(matrix.rocm) + int(matrix.cpu)
    selects_accelerator = any(name in selected for name in ("cuda", "rocm", "accelerator"))
    singles_out = {
        "torch": len(matrix.torch) == 1 or "torch" in selected,
        "python": len(matrix.python) <= 1 or "python" in selected,
        "accelerator": accelerators <= 1 or selects_accelerator,
    }
    # The other platforms lack some of the builds that this one has.
    is_main = cell.platform is Platform.LINUX_X86_64
    has_platform = is_main or len(matrix.platforms) <= 1 or "platform" in selected
    return singles_out["torch"] and singles_out[axis] and has_platform


def _with_toolkit_for_build(written: Cell, resolved: Cell, matrix: Settings) -> Cell:
    """Choose the toolkit again, since an override may select by torch's build."""
    settings = matrix.for_cell(replace(written, torch_build=resolved.torch_build))
    if not written.cuda:
        return resolved
    return replace(resolved, toolkit=settings.toolkit or written.toolkit or written.cuda)


def _tools(cell: Cell, facts: TorchFacts | None, settings: CellSettings) -> _Tools:
    notes: list[str] = []
    try:
        toolkit = _toolkit(cell, settings, notes)
        torch_build = _torch_build(cell, facts, settings, notes) if facts else None
    except _Impossible as reason:
        return _Tools(impossible=str(reason))
    except _NeverBuilt as reason:
        return _Tools(toolkit, cell.accelerator, tuple(notes), never_built=str(reason))
    return _Tools(toolkit, torch_build, tuple(notes))


def _has_python(facts: TorchFacts, cell: Cell) -> bool:
    pythons = facts.pythons[cell.platform]
    return cell.python in pythons or (facts.certainty == "guess" and cell.python > max(pythons))


def _where(cell: Cell) -> str:
    return "" if cell.platform is Platform.LINUX_X86_64 else f" on {cell.platform}"


def _toolkit(cell: Cell, settings: CellSettings, notes: list[str]) -> Release | None:
    if cell.cxx11_abi is False and cell.platform is Platform.WIN_AMD64:
        raise _Impossible("the old C++ ABI exists only on Linux")
    if cell.rocm and cell.platform is not Platform.LINUX_X86_64:
        raise _Impossible(f"ROCm wheels are built for {Platform.LINUX_X86_64} only")
    if not cell.cuda:
        return cell.toolkit
    toolkit = settings.toolkit or cell.toolkit or cell.cuda
    facts = compat.cuda_facts(toolkit)
    known = compat.cuda_series()
    if facts is None:
        raise _Impossible(f"CUDA {toolkit} is too old; the oldest is {known[0]}")
    if not facts.known:
        notes.append(f"CUDA {toolkit} is newer than gpuwheel's data; trying it like {known[-1]}")
    return toolkit


def _torch_build(
    cell: Cell, facts: TorchFacts, settings: CellSettings, notes: list[str]
) -> Accelerator:
    """Choose the build of torch that the cell compiles against, such as cu128."""
    torch = f"torch {cell.torch}"
    if facts.certainty == "guess" and not (cell.torch and cell.torch.nightly):
        newest = compat.torch_releases()[-1].series
        notes.append(f"{torch} is newer than gpuwheel's data; trying it like {newest}")
    elif facts.certainty == "found":
        found = f"the package index has it for CUDA {facts.pypi_cuda}"
        notes.append(f"{torch} is newer than gpuwheel's data; {found}")
    elif facts.certainty != "guess" and facts.release not in compat.torch_releases():
        notes.append(f"{torch} is not in gpuwheel's data; trying it like {facts.release.series}")

    kind, wanted = cell.accelerator.kind, cell.accelerator.version
    if wanted is None:
        return cell.accelerator
    if kind == "cuda" and isinstance(settings.torch_cuda, Release):
        return Accelerator(kind, settings.torch_cuda)
    builds = facts.builds[cell.platform]
    built = [build.version for build in builds if build.kind == kind and build.version]
    exact = [version for version in built if version.within(wanted)]
    if exact:
        return Accelerator(kind, exact[-1])
    same_major = [version for version in built if version.major == wanted.major]
    if same_major and kind == "cuda" and settings.torch_cuda == "nearest":
        nearest = min(sorted(same_major), key=lambda each: abs(each.parts[1] - wanted.parts[1]))
        return Accelerator(kind, nearest)

    # A guess that is wrong would fail every scheduled release from then on.
    if facts.certainty == "found":
        raise _NeverBuilt(
            f"only the build of {torch} for CUDA {facts.pypi_cuda} is known; "
            f'to try this one, add "{cell.torch}+{cell.accelerator}" to `torch`'
        )

    # Where the data is incomplete, PyTorch may have added the build since.
    if kind == "cuda" and facts.certainty == "partial" and wanted in compat.new_cudas():
        may_be_new = False  # That CUDA has come with a later torch.
    elif built:
        may_be_new = wanted > max(built)
    else:  # A new kind of build comes to Linux x86-64 first.
        may_be_new = cell.platform is Platform.LINUX_X86_64
    title = cell.accelerator.title
    if (facts.certainty != "full" and may_be_new) or (facts.certainty == "guess" and same_major):
        notes.append(f"gpuwheel's data has no build of {torch} for {title}; trying it")
        return cell.accelerator
    reason = f"PyTorch never built {torch} for {title}{_where(cell)}"
    if built:
        reason += f" (only for {', '.join(map(str, built))})"
    raise _NeverBuilt(reason)


def with_targets(cells: Sequence[Cell], matrix: Settings, problems: list[UsageError]) -> list[Cell]:
    """Give each cell its GPU targets. What its toolkit cannot compile is added to `problems`."""
    chosen: dict[object, Targets] = {}
    result = []
    for cell in cells:
        settings = matrix.for_cell(cell)  # one object for all cells with the same overrides
        key = (id(settings), cell.accelerator, cell.toolkit, cell.torch_build)
        if key not in chosen:
            chosen[key] = _targets(cell, settings, problems)
        result.append(replace(cell, targets=chosen[key]))
    return result


def _targets(cell: Cell, settings: CellSettings, problems: list[UsageError]) -> Targets:
    if cell.accelerator.kind == "cpu":
        return Targets()
    facts = compat.cuda_facts(cell.toolkit) if cell.cuda and cell.toolkit else None
    place = settings.where("archs")
    if settings.archs is None:
        targets = facts.default_targets if facts else compat.default_rocm_targets()
    else:
        targets = settings.archs.for_vendor(amd=cell.rocm is not None)
        if not targets:
            example = "gfx942" if cell.rocm else "9.0"
            message = f"no architecture is for {cell.accelerator.title}{place}"
            problems.append(UsageError(message, f"Add one such as {example}."))
    if not (facts and cell.toolkit and cell.cuda):
        return targets
    problems += _major_version_conflicts(cell, cell.toolkit, settings)
    for arch in targets.every:
        if facts.known and arch not in facts.archs:
            message = f"CUDA {cell.toolkit.series} cannot compile for {arch.long_name}{place}"
            problems.append(UsageError(message, _advice(arch, cell.toolkit, facts, targets)))
    return targets


def _major_version_conflicts(
    cell: Cell, toolkit: Release, settings: CellSettings
) -> Iterator[UsageError]:
    """Yield an error if the label or torch has another major version of CUDA than the toolkit."""
    torchs_cuda = cell.torch_build.version if cell.torch_build else None
    for name, version in (("the label", cell.cuda), ("torch", torchs_cuda)):
        if version and version.major != toolkit.major:
            place = settings.where("toolkit" if version is cell.cuda else "torch_cuda")
            yield UsageError(
                f"toolkit {toolkit} cannot build a cell in which {name} has CUDA {version}{place}",
                "The major versions must agree. "
                "Keep the setting to those cells with [[overrides]].",
            )


def _advice(arch: Arch, toolkit: Release, facts: CudaFacts, targets: Targets) -> str:
    """Write an override that takes `arch` away from the toolkits that cannot compile for it."""
    able = compat.toolkits_for(arch)
    if not able:
        return f"No toolkit that gpuwheel knows has {arch.long_name}."
    if toolkit < able[0]:
        need, select = f"{able[0]} or newer", f"<{able[0]}"
    else:
        need, select = f"{able[-1]} or older", f">{able[-1]}"
    possible = Targets.of(facts.archs & set(targets.archs), facts.archs & set(targets.ptx))
    words = ", ".join(f'"{word}"' for word in str(possible or facts.default_targets).split(";"))
    return (
        f"{arch.long_name} needs CUDA {need}. Keep it to those cells:\n"
        f'  [[overrides]]\n  select = {{ cuda = "{select}" }}\n  archs = [{words}]'
    )
