"""Sets a cell up for work: its copy of the project, its environment, and launchers in place of compilers."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.build import shim, variables
from gpuwheel.build.cell_tools import CellTools
from gpuwheel.build.default_folders import redirect_default_folders
from gpuwheel.build.msvc import msvc_variables
from gpuwheel.build.run import Run
from gpuwheel.build.variables import search_path
from gpuwheel.build.workspace import Workspace
from gpuwheel.compiler.drivers import nvcc
from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.reuse.without_python import STAND_INS
from gpuwheel.compiler.server.session import Compilers, Session
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.files import digest_of
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.template import cell_values
from gpuwheel.toolchain.python.venv import Venv

# Where the user's value is added to gpuwheel's, and does not replace it.
_ADDED_TO = {
    "CMAKE_ARGS": " ",
    "NVCC_APPEND_FLAGS": " ",
    **dict.fromkeys(("PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH", "PYTHONPATH"), os.pathsep),
    **dict.fromkeys(
        ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"), ":"
    ),
    **dict.fromkeys(("LD_PRELOAD", "ASAN_OPTIONS"), ":"),
    **dict.fromkeys(("INCLUDE", "LIB"), ";"),
}
_BELOW_A_PREFIX = {
    **dict.fromkeys(("CONDA_PREFIX", "CMAKE_PREFIX_PATH"), ""),
    **dict.fromkeys(("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"), "include"),
    "LIBRARY_PATH": "lib",
    "PKG_CONFIG_PATH": "lib/pkgconfig",
}


@dataclass(frozen=True)
class BuildEnv:
    run: Run
    cell: Cell
    settings: CellSettings
    cell_tools: CellTools
    workspace: Workspace
    project: Path
    venv: Venv
    session: Session
    values: Mapping[str, str]  # for templates
    env: Mapping[str, str]


@contextmanager
def open_build_env(
    run: Run,
    cell: Cell,
    settings: CellSettings,
    cell_tools: CellTools,
    workspace: Workspace,
    source: Path,
) -> Iterator[BuildEnv]:
    """`source` is the top of the tree in which the work is done."""
    workspace.temporary.mkdir(parents=True, exist_ok=True)
    project = source / run.project.snapshot.subdirectory
    torch = cell_tools.torch
    venv = Venv.create(
        cell_tools.store.uv,
        workspace.venv,
        cell_tools.python,
        torch.site if torch else None,
        torch.stubs if torch else (),
    )
    shim.write_shim(workspace.shim, cell_tools.compiler, cell_tools.cuda, cell_tools.rocm)
    sites = (f"lib/python{cell.python}/site-packages", "Lib/site-packages")
    borrowed = (
        [folder for site in sites for folder in cell_tools.packages.folder.glob(site)]
        if cell_tools.packages
        else ()
    )
    (venv.site / "conda.pth").write_text(
        "".join(f"{folder}\n" for folder in borrowed), encoding="utf-8"
    )

    values = _template_values(run, cell, cell_tools, project, workspace.shim)
    temporary = run.machine.coordinator.short_path_to(workspace.temporary)
    env = _environment(run, cell, settings, cell_tools, workspace, temporary)
    if settings.tools == "provisioned" and cell_tools.compiler.family == "gcc":
        env |= redirect_default_folders(run.machine.host, cell_tools.compiler, workspace.shim)
    env |= variables.switches(cell, project, archs_were_asked_for=_has_asked_for_archs(settings))
    chosen = variables.passed(settings) | {
        name: text.render(values) for name, text in settings.environment.items()
    }
    env = laid_over(env, chosen)

    session = Session(
        cell.id,
        _compilers(run, cell, settings, cell_tools, workspace, source, venv, temporary),
        run.machine.emit,
    )
    with run.machine.coordinator.serving(session, workspace.shim / "bin"):
        yield BuildEnv(
            run, cell, settings, cell_tools, workspace, project, venv, session, values, env
        )


def laid_over(env: Mapping[str, str], chosen: Mapping[str, str]) -> dict[str, str]:
    added = {
        name: env[name] + _ADDED_TO[name] + chosen[name]
        for name in chosen.keys() & env.keys() & _ADDED_TO.keys()
    }
    return {**env, **chosen, **added}


def _template_values(
    run: Run, cell: Cell, cell_tools: CellTools, project: Path, home: Path
) -> dict[str, str]:
    values = cell_values(cell) | {"project": str(project)}
    values["cuda_home"] = str(home) if cell_tools.cuda else ""
    values["rocm_home"] = str(home) if cell_tools.rocm else ""
    if run.project.snapshot.ref:
        values["ref"] = run.project.snapshot.ref
    if version := run.project.version or run.project.metadata.version:
        values["version"] = str(version).partition("+")[0]
    if run.project.snapshot.commit:
        values["commit"] = run.project.snapshot.commit[:7]
    if cell_tools.torch and cell.torch and cell.torch.nightly:
        values["torch"] = cell_tools.torch.version.public
    return values


def _environment(
    run: Run,
    cell: Cell,
    settings: CellSettings,
    cell_tools: CellTools,
    workspace: Workspace,
    temporary: Path,
) -> dict[str, str]:
    env = variables.inherited(settings)
    home, path = workspace.shim, env.get("PATH", os.defpath)
    packages = [cell_tools.packages.folder] if cell_tools.packages else []
    is_own_cuda = settings.tools == "system" and cell_tools.cuda
    rest = [path] if is_own_cuda else shim.path_without_cuda(path, workspace.root / "path")
    env |= {
        "PATH": search_path(
            [home / "bin", workspace.venv / "bin", *(f / "bin" for f in packages), *rest]
        ),
        "VIRTUAL_ENV": str(workspace.venv),
        "TMPDIR": str(temporary),
        "CC": str(home / "bin" / "gcc"),
        "CXX": str(home / "bin" / "g++"),
        "NVCC_APPEND_FLAGS": nvcc.GUARD,
        "SOURCE_DATE_EPOCH": str(run.project.epoch),
        "GIT_CEILING_DIRECTORIES": str(workspace.root),
        "PYTHONNOUSERSITE": "1",
        **dict.fromkeys(
            ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(run.machine.resources.offered_jobs)
        ),
    }
    if cell_tools.cuda:
        env |= dict.fromkeys(
            ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", "CUDA_BIN_PATH"), str(home)
        )
        env |= {"CUDACXX": str(home / "bin" / "nvcc"), "CUDAHOSTCXX": env["CXX"]}
        env["LIBRARY_PATH"] = search_path([home / "lib64", home / "lib64" / "stubs"])
    if (
        cell_tools.cuda and not is_own_cuda
    ):  # for a plain find_library(cudnn), as where a system package has it
        env["CMAKE_PREFIX_PATH"] = str(home)
    if cell_tools.rocm:
        env |= dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(home))
        env |= {
            "HIPCXX": str(home / "bin" / "amdclang++"),
            "CMAKE_PREFIX_PATH": str(cell_tools.rocm.root),
        }
    if cell_tools.torch:
        env["CPLUS_INCLUDE_PATH"] = str(cell_tools.torch.include)
    for prefix in packages:
        env = laid_over(
            env, {name: str(prefix / folder) for name, folder in _BELOW_A_PREFIX.items()}
        )
    if cell_tools.compiler.family == "msvc":
        env |= msvc_variables(
            cell_tools.compiler,
            cell_tools.cuda,
            cell_tools.packages.folder if cell_tools.packages else None,
            workspace,
            rest,
        )
    if run.project.version:
        env["SETUPTOOLS_SCM_PRETEND_VERSION"] = str(run.project.version)
    return env


def _has_asked_for_archs(settings: CellSettings) -> bool:
    return settings.archs is not None or settings.force_archs


def _arch_policy(cell: Cell, settings: CellSettings) -> ArchPolicy:
    facts = compat.cuda_facts(cell.toolkit) if cell.cuda and cell.toolkit else None
    if facts and facts.known and not _has_asked_for_archs(settings):
        return ArchPolicy(cell.targets, allowed=facts.archs)
    return ArchPolicy(cell.targets, settings.force_archs)


def _compilers(
    run: Run,
    cell: Cell,
    settings: CellSettings,
    cell_tools: CellTools,
    workspace: Workspace,
    source: Path,
    venv: Venv,
    temporary: Path,
) -> Compilers:
    msvc = cell_tools.compiler.cxx if cell_tools.compiler.family == "msvc" else None
    programs = {} if msvc else {"gcc": cell_tools.compiler.cc, "g++": cell_tools.compiler.cxx}
    labels = {
        workspace.root: paths.WORK,
        workspace.temporary: paths.TEMPORARY,
        temporary: paths.TEMPORARY,
        source: paths.SOURCE,
        venv.site: paths.SITE,
        cell_tools.python.include: paths.PYTHON,
    }
    labels[STAND_INS] = paths.STAND_INS
    if cell_tools.compiler.root:
        labels[cell_tools.compiler.root] = paths.GCC
    if cell_tools.cuda:
        programs["nvcc"] = cell_tools.cuda.nvcc
    if cell_tools.cuda and cell_tools.cuda.root != Path("/usr"):
        # gcc reports a system header by the shorter of its two paths, so both need the same label.
        labels |= {cell_tools.cuda.root: paths.CUDA, workspace.shim: paths.CUDA}
        labels[workspace.shim / "include"] = (
            f"{paths.CUDA}/{os.path.relpath(cell_tools.cuda.include, cell_tools.cuda.root)}"
        )
    if cell_tools.rocm:
        programs |= {"hipcc": cell_tools.rocm.hipcc, "amdclang++": cell_tools.rocm.clang}
    if cell_tools.rocm and cell_tools.rocm.root != Path("/usr"):
        labels |= {
            cell_tools.rocm.root: paths.ROCM,
            workspace.shim: paths.ROCM,
            cell_tools.rocm.llvm: paths.CLANG,
        }
    if cell_tools.packages:
        labels[cell_tools.packages.folder] = paths.PACKAGES
    if cell_tools.torch:
        labels |= {cell_tools.torch.site: paths.SITE, cell_tools.torch.include: paths.NVIDIA}
        labels[(cell_tools.torch.site / "torch").resolve().parent] = (
            paths.SITE
        )  # where a borrowed one really is
    return Compilers(
        programs=programs,
        gcc_identity=digest_of(
            cell_tools.compiler.pins, *(cell_tools.rocm.pins if cell_tools.rocm else ())
        ),
        nvcc_identity=digest_of(cell_tools.cuda and cell_tools.cuda.compiler_pins),
        python_identity=digest_of(cell_tools.python.version.tag, cell_tools.python.pins),
        torch_identity=digest_of(cell_tools.torch and (cell_tools.torch.version, cell.torch_build)),
        is_provisioned=settings.tools == "provisioned",
        reuse=settings.reuse,
        paths=paths.PathMap(labels),
        archs=_arch_policy(cell, settings),
        project=run.project.metadata.name,
        temporary=workspace.temporary,
        cxx11_abi=cell.cxx11_abi,
        foreign_cuda=shim.machine_cuda(os.environ) if settings.tools == "provisioned" else None,
        cuda_home=workspace.shim,
        # Their libraries need a newer libstdc++ than the one that is linked against, and bring it along.
        linker_words=["--allow-shlib-undefined"]
        if cell_tools.compiler.root and (cell_tools.rocm or cell_tools.packages)
        else [],
        rocm_folders=(cell_tools.rocm.root, cell_tools.rocm.llvm) if cell_tools.rocm else (),
        msvc=msvc,
    )
