"""Gathers the tools of one cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuwheel.build.run import Run
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.events import Notice, StageStarted
from gpuwheel.core.libraries import LATEST, separate_names
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.template import cell_values
from gpuwheel.toolchain.conda.packages import (
    EnvironmentFile,
    provision_packages,
    read_environment_file,
)
from gpuwheel.toolchain.msvc import find_msvc
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.python.borrowed import borrow_python, borrow_torch
from gpuwheel.toolchain.store import Installed, ToolStore
from gpuwheel.toolchain.system import System
from gpuwheel.toolchain.tools import Cuda, HostCompiler, Interpreter, Rocm, Toolchain
from gpuwheel.toolchain.torch.install import TorchInstall, TorchSupplier


@dataclass(frozen=True)
class CellTools:
    store: ToolStore
    compiler: HostCompiler
    cuda: Cuda | None
    rocm: Rocm | None
    python: Interpreter
    torch: TorchInstall | None
    packages: Installed | None
    requirements: Sequence[str]  # for pip, from the environment file

    @cached_property
    def torch_libraries(self) -> set[str]:
        """Their file names. They include its libgomp, which an extension must share with it."""
        files = "*.dll" if self.compiler.family == "msvc" else "*.so*"
        return (
            {path.name for path in self.torch.site.glob(f"torch/lib/{files}")}
            if self.torch
            else set()
        )

    @property
    def pins(self) -> dict[str, Sequence[str]]:
        tools: dict[str, Any] = {
            self.compiler.family: self.compiler,
            "cuda": self.cuda,
            "rocm": self.rocm,
        }
        tools |= {"python": self.python, "torch": self.torch, "conda": self.packages}
        return {name: tool.pins for name, tool in tools.items() if tool}


def resolve_tools(
    run: Run, cell: Cell, settings: CellSettings, locked: Mapping[str, Sequence[str]]
) -> CellTools:
    def announce(title: str) -> None:
        run.machine.emit(StageStarted(cell.id, f"fetching {title}"))

    store = ToolStore(run.machine.resources.tools, run.machine.host, announce, locked)
    provisioned = Provisioned(store, cell.platform, settings.cuda_mirror)
    toolchain: Toolchain = System(provisioned) if settings.tools == "system" else provisioned
    facts = compat.cuda_facts((cell.cuda and cell.toolkit) or compat.cuda_series()[-1])
    assert facts is not None
    toolkit = cell.toolkit if cell.cuda else None
    msvc = (
        find_msvc(store, toolkit) if cell.platform is Platform.WIN_AMD64 else None
    )  # before any download
    installed_cuda = None
    if toolkit and settings.tools == "system":  # likewise
        installed_cuda = toolchain.cuda(toolkit, settings.cuda_libraries)
    matched = run.project.settings.matched
    torch = (
        borrow_torch(store, matched, matched.torch)
        if cell.torch and matched and matched.torch
        else None
    )
    compiler = msvc or toolchain.host_compiler(settings.gcc or facts.gcc)
    rocm = toolchain.rocm(cell.rocm, compiler) if cell.rocm else None
    borrowed = (
        borrow_python(matched, sees_system_headers=compiler.root is None) if matched else None
    )
    python = borrowed or toolchain.python(cell.python)
    if cell.torch and not torch:
        supplier = TorchSupplier(
            store, python, compiler, lambda text: run.machine.emit(Notice(text, cell.id))
        )
        index = settings.torch_index.render(cell_values(cell)) if settings.torch_index else None
        torch = supplier.provide(cell, index, full=settings.torch_environment == "full")
    cuda = installed_cuda
    if toolkit and not cuda:
        cuda = toolchain.cuda(toolkit, _libraries(settings, torch))
    file = _environment_file(run, cell, settings)
    specs = [*file.specs, *(spec.render(cell_values(cell)) for spec in settings.conda_packages)]
    packages = provision_packages(store, specs, cell.python) if specs else None
    return CellTools(store, compiler, cuda, rocm, python, torch, packages, file.requirements)


def _libraries(settings: CellSettings, torch: TorchInstall | None) -> list[str]:
    """Return the libraries to fetch with the toolkit."""
    if torch is None:
        return list(settings.cuda_libraries)
    libraries = [*settings.cuda_libraries, *torch.libraries_without_headers]
    # torch brings its own, so the version that is linked does not become a requirement.
    return [name + LATEST if name in separate_names() else name for name in libraries]


def _environment_file(run: Run, cell: Cell, settings: CellSettings) -> EnvironmentFile:
    if not (name := settings.conda_file):
        return EnvironmentFile()
    file = read_environment_file(
        run.project.snapshot.folder / name, f"{name}{settings.where('conda_file')}"
    )
    if file.other_channels:
        run.machine.emit(
            Notice(
                f"taking the packages of {name} from conda-forge, not {', '.join(file.other_channels)}",
                cell.id,
            )
        )
    return file
