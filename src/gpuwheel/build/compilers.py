"""Describes a cell's tools to the `compiler` package, which does not import `toolchain`.

All of this goes into the keys of compile steps, so a change here empties every user's cache.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwheel.build.cell_tools import CellTools
from gpuwheel.build.recorded_steps import TRIMMING, may_take
from gpuwheel.build.run import Run
from gpuwheel.build.shim import machine_cuda
from gpuwheel.build.variables import asks_for_archs
from gpuwheel.build.workspace import Workspace
from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.preprocess.paths import PathMap
from gpuwheel.compiler.reuse.without_python import STAND_INS
from gpuwheel.compiler.server.session import Compilers
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.files import digest_of
from gpuwheel.settings.model import CellSettings
from gpuwheel.toolchain.python.venv import Venv


def describe_compilers(
    run: Run,
    cell: Cell,
    settings: CellSettings,
    cell_tools: CellTools,
    workspace: Workspace,
    placeholders: PathMap,
) -> Compilers:
    """Return the cell's real compilers, their identities, and what is enforced on their calls."""
    compiler, python = cell_tools.compiler, cell_tools.python
    cuda, rocm, torch = cell_tools.cuda, cell_tools.rocm, cell_tools.torch
    programs: dict[str, Path] = {}
    for tool in cell_tools.all:
        programs |= tool.compilers()
    linker_words = []
    if compiler.is_provisioned and (rocm or cell_tools.packages):
        # Their libraries need a newer libstdc++ than the one that is linked, and bring it along.
        linker_words.append("--allow-shlib-undefined")
    rocm_pins = rocm.pins if rocm else ()
    return Compilers(
        programs=programs,
        gcc_identity=digest_of(compiler.pins, *rocm_pins),
        nvcc_identity=digest_of(cuda.compiler_pins if cuda else None),
        python_identity=digest_of(python.version.tag, python.pins),
        torch_identity=digest_of((torch.version, cell.torch_build) if torch else None),
        is_provisioned=cell_tools.is_provisioned,
        reuse=settings.reuse,
        paths=placeholders,
        archs=_arch_policy(cell, settings),
        project=run.project.metadata.name,
        temporary=workspace.temporary,
        why_not_trimmed=_why_not_trimmed(settings, cell_tools.store.locked),
        cxx11_abi=cell.cxx11_abi,
        foreign_cuda=machine_cuda(os.environ) if cell_tools.is_provisioned else None,
        cuda_home=workspace.shim,
        linker_words=linker_words,
        rocm_folders=(rocm.root, rocm.llvm) if rocm else (),
        msvc=compiler.cl,
    )


def _why_not_trimmed(settings: CellSettings, locked: Mapping[str, Sequence[str]]) -> str | None:
    if not settings.trim_headers:
        return "`trim-headers` is off"
    if settings.reuse == "exact":
        return '`reuse` is "exact"'
    if not may_take(locked, TRIMMING):
        return "--locked repeats a build that did not trim them"
    return None


def path_map(
    cell_tools: CellTools, workspace: Workspace, source: Path, venv: Venv, short_temporary: Path
) -> PathMap:
    """Return the placeholder for each folder whose path differs between machines or runs.

    Where several folders have one placeholder, a compiler's messages show the first of them.
    """
    cuda, rocm, torch = cell_tools.cuda, cell_tools.rocm, cell_tools.torch
    placeholders = {
        workspace.root: paths.WORK,
        workspace.temporary: paths.TEMPORARY,
        short_temporary: paths.TEMPORARY,
        source: paths.SOURCE,
        venv.site: paths.SITE,
        cell_tools.python.include: paths.PYTHON,
        STAND_INS: paths.STAND_INS,
    }
    if cell_tools.compiler.root:
        placeholders[cell_tools.compiler.root] = paths.GCC
    if cuda and cuda.root != Path("/usr"):
        # gcc reports a system header by the shorter of its two paths, so both must give one name.
        include = os.path.relpath(cuda.include, cuda.root)
        placeholders[cuda.root] = paths.CUDA
        placeholders[workspace.shim] = paths.CUDA
        placeholders[workspace.shim / "include"] = f"{paths.CUDA}/{include}"
    if rocm and rocm.root != Path("/usr"):
        placeholders[rocm.root] = paths.ROCM
        placeholders[workspace.shim] = paths.ROCM
        placeholders[rocm.llvm] = paths.CLANG
    if cell_tools.packages:
        placeholders[cell_tools.packages.folder] = paths.PACKAGES
    if torch:
        placeholders[torch.site] = paths.SITE
        placeholders[torch.include] = paths.NVIDIA
        # A borrowed torch is a link into another environment.
        placeholders[(torch.site / "torch").resolve().parent] = paths.SITE
    return PathMap(placeholders)


def _arch_policy(cell: Cell, settings: CellSettings) -> ArchPolicy:
    facts = compat.cuda_facts(cell.toolkit) if cell.cuda and cell.toolkit else None
    if not facts:
        return ArchPolicy(cell.targets, settings.force_archs)
    if facts.known and not asks_for_archs(settings):
        return ArchPolicy(cell.targets, allowed=facts.archs, supported=facts.archs)
    # A toolkit that is newer than the data has retired at least what the last known one has.
    return ArchPolicy(cell.targets, settings.force_archs, supported=facts.archs)
