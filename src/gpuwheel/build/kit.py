"""Gathers the tools of one cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuwheel.build.run import Run
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.events import Notice, StageStarted
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.template import cell_values
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.system import System
from gpuwheel.toolchain.tools import Cuda, HostCompiler, Interpreter, Toolchain
from gpuwheel.toolchain.torch import TorchInstall, TorchSupplier


@dataclass(frozen=True)
class Kit:
    store: ToolStore
    compiler: HostCompiler
    cuda: Cuda | None
    python: Interpreter
    torch: TorchInstall | None

    @property
    def pins(self) -> dict[str, Sequence[str]]:
        tools = {"gcc": self.compiler, "cuda": self.cuda, "python": self.python, "torch": self.torch}
        return {name: tool.pins for name, tool in tools.items() if tool}


def gather(run: Run, cell: Cell, settings: CellSettings, locked: Mapping[str, Sequence[str]]) -> Kit:
    if cell.rocm:
        raise GpuwheelError("gpuwheel plans ROCm cells, but cannot build them", "Leave them out with --only '*-cu*'.")

    def announce(title: str) -> None:
        run.emit(StageStarted(cell.id, f"fetching {title}"))

    store = ToolStore(run.resources.tools, run.host, announce, locked)
    provisioned = Provisioned(store, cell.platform, settings.cuda_mirror)
    toolchain: Toolchain = System(provisioned) if settings.tools == "system" else provisioned
    facts = compat.cuda_facts(cell.toolkit or compat.cuda_series()[-1])
    assert facts is not None
    cuda = toolchain.cuda(cell.toolkit, settings.cuda_libraries) if cell.toolkit else None
    compiler = toolchain.host_compiler(settings.gcc or facts.gcc)
    python = toolchain.python(cell.python)
    torch = None
    if cell.torch:
        supplier = TorchSupplier(store, python, compiler, lambda text: run.emit(Notice(text, cell.id)))
        index = settings.torch_index.render(cell_values(cell)) if settings.torch_index else None
        torch = supplier.provide(cell, index, full=settings.torch_environment == "full")
    return Kit(store, compiler, cuda, python, torch)
