"""Fetches the tools of a cell, so that no download falls into a measured time."""

from dataclasses import dataclass

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.hosts.local import LocalHost
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import Cuda, HostCompiler, Interpreter
from gpuwheel.toolchain.torch.install import TorchInstall, TorchSupplier

STORE = ToolStore(tools_dir(), LocalHost())
CUDA_WITHOUT_TORCH = "13.0"


@dataclass(frozen=True)
class Tools:
    """The tools that gpuwheel gives a cell."""

    gcc: HostCompiler
    cuda: Cuda
    python: Interpreter
    torch: TorchInstall | None


def fetch_tools(python: str, torch: str | None) -> Tools:
    cell = _cell(python, torch)
    toolchain = Provisioned(STORE, cell.platform)
    gcc = toolchain.host_compiler(compat.cuda_facts(cell.toolkit).gcc)
    interpreter = toolchain.python(cell.python)
    install = None
    if torch:
        install = TorchSupplier(STORE, interpreter, gcc, print).provide(cell, None, full=False)
    return Tools(gcc, toolchain.cuda(cell.toolkit, ()), interpreter, install)


def _cell(python: str, torch: str | None) -> Cell:
    if torch is None:
        version = Release.parse(CUDA_WITHOUT_TORCH)
        cuda = Accelerator("cuda", version)
        return Cell(Python.parse(python), None, cuda, None, Platform.current(), version, None)
    version = compat.torch_facts(Torch.parse(torch)).pypi_cuda
    cuda = Accelerator("cuda", version)
    return Cell(
        Python.parse(python), Torch.parse(torch), cuda, None, Platform.current(), version, cuda
    )
