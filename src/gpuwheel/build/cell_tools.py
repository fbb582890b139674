"""Gets the tools of one cell from the toolchain that its settings choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuwheel.build.run import Run
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.events import Notice, StageStarted
from gpuwheel.core.libraries import LATEST, separate_names
from gpuwheel.core.versions import Release
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.template import cell_values
from gpuwheel.toolchain.conda.packages import EnvironmentFile, read_environment_file
from gpuwheel.toolchain.msvc.toolchain import MsvcToolchain, find_msvc
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.python.borrowed import borrow_python, borrow_torch
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.system import System
from gpuwheel.toolchain.tools import (
    CondaPackages,
    Cuda,
    HostCompiler,
    Interpreter,
    Rocm,
    Tool,
    Toolchain,
)
from gpuwheel.toolchain.torch.install import TorchInstall, TorchSupplier


@dataclass(frozen=True)
class CellTools:
    """The tools that one cell builds with."""

    store: ToolStore
    compiler: HostCompiler
    cuda: Cuda | None
    rocm: Rocm | None
    python: Interpreter
    torch: TorchInstall | None
    packages: CondaPackages | None
    requirements: Sequence[str]  # These are from the `pip` list of the conda environment file.
    is_provisioned: bool  # It is false for toolchain = "system".

    @property
    def besides_compiler(self) -> list[Tool]:
        """The tools other than the host compiler, in the order in which builds search them."""
        tools = (self.cuda, self.rocm, self.python, self.torch, self.packages)
        return [tool for tool in tools if tool]

    @property
    def all(self) -> list[Tool]:
        return [self.compiler, *self.besides_compiler]

    @property
    def pins(self) -> dict[str, Sequence[str]]:
        """The pins of each tool, as a build record has them."""
        return {tool.name: tool.pins for tool in self.all}

    @cached_property
    def torch_libraries(self) -> set[str]:
        """The file names of torch's libraries. An extension must share them all, even libgomp."""
        if not self.torch:
            return set()
        files = self.torch.site.glob(f"torch/lib/{self.compiler.shared_library_glob}")
        return {file.name for file in files}


def resolve_tools(
    run: Run, cell: Cell, settings: CellSettings, locked: Mapping[str, Sequence[str]]
) -> CellTools:
    """Find or download the cell's tools. `locked` has the pins of a build to repeat."""

    def announce(title: str) -> None:
        run.machine.emit(StageStarted(cell.id, f"fetching {title}"))

    def warn(text: str) -> None:
        run.machine.emit(Notice(text, cell.id))

    store = ToolStore(run.machine.resources.tools, run.machine.host, announce, locked)
    toolkit = cell.toolkit if cell.cuda else None
    # What must be installed already is looked for first, so that its lack wastes no download.
    toolchain = _choose_toolchain(store, cell.platform, toolkit, settings)
    cuda = None
    if toolkit and not toolchain.is_provisioned:
        cuda = toolchain.cuda(toolkit, settings.cuda_libraries)

    compiler = toolchain.host_compiler(settings.gcc or _default_gcc(toolkit))
    rocm = toolchain.rocm(cell.rocm, compiler) if cell.rocm else None

    python, torch = None, None
    matched = run.project.settings.matched
    if matched:
        python = borrow_python(matched, sees_system_headers=not compiler.is_provisioned)
        if cell.torch and matched.torch:
            torch = borrow_torch(store, matched, matched.torch)
    if not python:
        python = toolchain.python(cell.python)
    if cell.torch and not torch:
        index = settings.torch_index.render(cell_values(cell)) if settings.torch_index else None
        supplier = TorchSupplier(store, python, compiler, warn)
        torch = supplier.provide(cell, index, full=settings.torch_environment == "full")

    # A toolkit is downloaded after torch, since it must supply the headers that torch lacks.
    if toolkit and not cuda:
        cuda = toolchain.cuda(toolkit, _cuda_libraries(settings, torch))

    file = _environment_file(run, cell, settings)
    specs = [*file.specs, *(spec.render(cell_values(cell)) for spec in settings.conda_packages)]
    packages = toolchain.conda_packages(specs, cell.python) if specs else None
    return CellTools(
        store=store,
        compiler=compiler,
        cuda=cuda,
        rocm=rocm,
        python=python,
        torch=torch,
        packages=packages,
        requirements=file.requirements,
        is_provisioned=toolchain.is_provisioned,
    )


def _choose_toolchain(
    store: ToolStore, platform: Platform, toolkit: Release | None, settings: CellSettings
) -> Toolchain:
    provisioned = Provisioned(store, platform, settings.cuda_mirror)
    toolchain: Toolchain = System(provisioned) if settings.tools == "system" else provisioned
    if platform is Platform.WIN_AMD64:
        return MsvcToolchain(toolchain, find_msvc(store, toolkit))
    return toolchain


def _default_gcc(toolkit: Release | None) -> int:
    """Return the gcc that suits a CUDA toolkit. Other cells take that of the newest CUDA."""
    facts = compat.cuda_facts(toolkit or compat.cuda_series()[-1])
    assert facts is not None
    return facts.gcc


def _cuda_libraries(settings: CellSettings, torch: TorchInstall | None) -> list[str]:
    """Return the libraries to fetch with the toolkit."""
    if torch is None:
        return list(settings.cuda_libraries)
    libraries = [*settings.cuda_libraries, *torch.libraries_without_headers]
    # torch brings its own, so the version that is linked does not become a requirement.
    return [name + LATEST if name in separate_names() else name for name in libraries]


def _environment_file(run: Run, cell: Cell, settings: CellSettings) -> EnvironmentFile:
    name = settings.conda_file
    if not name:
        return EnvironmentFile()
    shown = f"{name}{settings.where('conda_file')}"
    file = read_environment_file(run.project.snapshot.folder / name, shown)
    if file.other_channels:
        channels = ", ".join(file.other_channels)
        text = f"taking the packages of {name} from conda-forge, not {channels}"
        run.machine.emit(Notice(text, cell.id))
    return file
