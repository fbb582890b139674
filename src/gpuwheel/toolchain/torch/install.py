"""Fetches exactly the torch that a cell builds against."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import ClassVar

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, last_line, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_tree
from gpuwheel.net.uv import as_pins
from gpuwheel.toolchain.python.venv import Venv
from gpuwheel.toolchain.store import GB, ToolStore
from gpuwheel.toolchain.tools import HostCompiler, Interpreter, Tool
from gpuwheel.toolchain.torch import slim
from gpuwheel.toolchain.torch.header_times import set_header_times
from gpuwheel.toolchain.torch.index import TorchIndex, index_url, torch_requirement
from gpuwheel.wheels.torch_abi import read_torch_version

# Raise this when the contents of a torch's folder change. The other tools then stay.
_LAYOUT_VERSION = 2
_LIBRARY_HEADERS = {"cublas": "cublas_v2.h", "cusolver": "cusolverDn.h", "cusparse": "cusparse.h"}


@dataclass(frozen=True)
class TorchInstall(Tool):
    """A torch to build against, in a folder that cells share."""

    name: ClassVar[str] = "torch"

    folder: Path
    pins: Sequence[str]  # These cover all that torch requires, even what a slim install leaves out.

    @property
    def site(self) -> Path:
        return self.folder / "site"

    @property
    def include(self) -> Path:
        """The folder with the headers of NVIDIA's libraries, which torch's own headers include."""
        return self.folder / "include"

    @property
    def libraries_without_headers(self) -> list[str]:
        """The NVIDIA libraries whose headers torch needs, but did not bring.

        The headers are in the packages that torch requires. Some builds of torch bundle the
        libraries instead, without headers.
        """
        if not (self.site / "torch/include/ATen/cuda").is_dir():
            return []
        return [
            name for name, file in _LIBRARY_HEADERS.items() if not (self.include / file).exists()
        ]

    @property
    def stubs(self) -> list[Path]:
        return sorted(self.folder.glob("stubs/*.so*"))

    @property
    def packages(self) -> dict[str, str]:
        return dict(pin.split("==") for pin in self.pins)

    @property
    def version(self) -> Version:
        return Version(self.packages["torch"])

    def search_variables(self) -> dict[str, str]:
        return {"CPLUS_INCLUDE_PATH": str(self.include)}


@dataclass(frozen=True)
class TorchSupplier:
    """Installs torches for one Python. `compiler` builds the stubs of a slim install."""

    store: ToolStore
    python: Interpreter
    compiler: HostCompiler
    warn: Callable[[str], None]

    def provide(self, cell: Cell, index: str | None, *, full: bool) -> TorchInstall:
        """Return the cell's torch. Unless `full` is set, NVIDIA's libraries are only stubs."""
        torch, build = cell.torch, cell.torch_build
        facts = compat.torch_facts(torch) if torch else None
        assert torch is not None and build is not None and facts is not None  # noqa: PT018
        wanted = self.store.locked.get("torch") or [torch_requirement(torch)]

        def install(folder: Path) -> list[str]:
            uv = self.store.uv
            url = index_url(uv, torch, build, cell.platform, index, cell.python)
            source = TorchIndex(uv, url, cell.platform, ["--python", self.python.executable])
            versions = uv.pins(wanted, source.options)
            self._install(folder, versions, source, build, full=full)
            return as_pins(versions)

        # When this changes, the index is asked again: daily, or after a new patch release.
        newest = date.today() if torch.nightly and not torch.date else facts.release
        request = [_LAYOUT_VERSION, wanted, build, index, cell.platform, full, newest]
        size = (7 if full else 2) * GB
        installed = self.store.provide(torch_title(cell), request, install, size, is_held=True)
        return TorchInstall(installed.folder, installed.pins)

    def _install(
        self,
        folder: Path,
        versions: Mapping[str, str],
        source: TorchIndex,
        build: Accelerator,
        *,
        full: bool,
    ) -> None:
        torch = TorchInstall(folder, ())
        large = {name: version for name, version in versions.items() if slim.is_left_out(name)}
        needed = {name: version for name, version in versions.items() if name not in large}
        self.store.uv.install_into(torch.site, as_pins(needed), source.options)
        _check_build(torch.site, build)
        set_header_times(torch.site / "torch" / "include")
        torch.include.mkdir()
        if large:
            if not full and self._try_slim(torch, large, source):
                return
            self.store.uv.install_into(torch.site, as_pins(large), source.options)
            slim.copy_headers(torch.site, torch.include)
        self._check_import(torch)

    def _try_slim(self, torch: TorchInstall, large: Mapping[str, str], source: TorchIndex) -> bool:
        """Put headers and stubs in place of the `large` packages, and return whether that works."""
        libraries = {name: version for name, version in large.items() if slim.is_library(name)}
        stubs = torch.folder / "stubs"
        try:
            slim.fetch_headers(source.wheels(libraries), torch.include)
            slim.write_stubs(self.store.host, self.compiler, torch.site / "torch" / "lib", stubs)
            self._check_import(torch)
        except GpuwheelError as error:
            warning = f"fetching all of torch's libraries, because {error.message}"
            if isinstance(error, CommandError) and last_line(error.output):
                warning += f": {last_line(error.output)}"
            self.warn(warning)
            remove_tree(stubs)
            return False
        return True

    def _check_import(self, torch: TorchInstall) -> None:
        with tempfile.TemporaryDirectory(prefix="gpuwheel-probe-") as scratch:
            folder = Path(scratch)
            venv = Venv.create(self.store.uv, folder, self.python, torch.site, torch.stubs)
            command = Command([venv.python, "-c", "import torch"], folder, SYSTEM.essentials())
            run_checked(self.store.host, command, "importing torch")


def torch_title(cell: Cell) -> str:
    """Return the title under which the store keeps the cell's torch."""
    return f"torch {cell.torch} {cell.torch_build} {cell.python.tag}"


def _check_build(site: Path, build: Accelerator) -> None:
    _, actual = read_torch_version(site)
    series = build.version.series if build.version else None
    if actual != Accelerator(build.kind, series):
        raise GpuwheelError(
            f"the torch that was fetched is built for {actual.title}, not for {build.title}",
            "Set `cuda` to that version, or `torch-index` to an index that has the right build.",
        )
