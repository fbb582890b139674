"""Fetches exactly the torch that a cell builds against."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, last_line, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.sources.tree import remove_tree
from gpuwheel.sources.uv import Package
from gpuwheel.toolchain import slim
from gpuwheel.toolchain.store import GB, ToolStore
from gpuwheel.toolchain.tools import HostCompiler, Interpreter
from gpuwheel.toolchain.torch_index import index_options, torch_requirement
from gpuwheel.toolchain.venv import Venv
from gpuwheel.wheels.torch_abi import read_torch_version


@dataclass(frozen=True)
class TorchInstall:
    folder: Path
    pins: Sequence[str]  # torch and all that it requires, left out or not

    @property
    def site(self) -> Path:
        return self.folder / "site"

    @property
    def include(self) -> Path:
        """The headers of NVIDIA's libraries, which torch's own headers include."""
        return self.folder / "include"

    @property
    def lacks_library_headers(self) -> bool:
        return (self.site / "torch/include/ATen/cuda").is_dir() and not (self.include / "cusparse.h").exists()

    @property
    def stubs(self) -> list[Path]:
        return sorted(self.folder.glob("stubs/*.so*"))

    @property
    def packages(self) -> dict[str, str]:
        return dict(pin.split("==") for pin in self.pins)

    @property
    def version(self) -> Version:
        return Version(self.packages["torch"])


@dataclass(frozen=True)
class TorchSupplier:
    store: ToolStore
    python: Interpreter
    compiler: HostCompiler
    warn: Callable[[str], None]

    def provide(self, cell: Cell, index: str | None, *, full: bool) -> TorchInstall:
        torch, build = cell.torch, cell.torch_build
        facts = compat.torch_facts(torch) if torch else None
        assert torch is not None and build is not None and facts is not None  # noqa: PT018
        wanted = self.store.locked.get("torch") or [torch_requirement(torch)]

        def install(folder: Path) -> list[str]:
            indexes = index_options(self.store.uv, torch, build, cell.platform, index)
            options: list[str | Path] = ["--python", self.python.executable, *indexes]
            packages = self.store.uv.resolve(wanted, options)
            self._install(folder, packages, options, build, full=full)
            return [package.pin for package in packages]

        newest = date.today() if torch.nightly and not torch.date else facts.release  # when to look again
        request = [wanted, build, index, cell.platform, full, newest]
        size = (7 if full else 2) * GB
        installed = self.store.provide(torch_title(cell), request, install, size, is_held=True)
        return TorchInstall(installed.folder, installed.pins)

    def _install(
        self,
        folder: Path,
        packages: list[Package],
        options: list[str | Path],
        build: Accelerator,
        *,
        full: bool,
    ) -> None:
        torch = TorchInstall(folder, ())
        rest = [package for package in packages if slim.is_left_out(package.name)]
        self.store.uv.install_into(torch.site, [p.pin for p in packages if p not in rest], options)
        _check_build(torch.site, build)
        torch.include.mkdir()
        if rest and not full:
            try:
                slim.fetch_headers([package for package in rest if slim.is_library(package.name)], torch.include)
                slim.write_stubs(self.store.host, self.compiler, torch.site / "torch" / "lib", folder / "stubs")
                return self._probe(torch)
            except GpuwheelError as error:
                detail = last_line(error.output) if isinstance(error, CommandError) else ""
                self.warn(f"fetching all of torch's libraries, because {error.message}" + (detail and f": {detail}"))
                remove_tree(folder / "stubs")
        if rest:
            self.store.uv.install_into(torch.site, [package.pin for package in rest], options)
            slim.copy_headers(torch.site, torch.include)
        return self._probe(torch)

    def _probe(self, torch: TorchInstall) -> None:
        with tempfile.TemporaryDirectory(prefix="gpuwheel-probe-") as folder:
            venv = Venv.create(self.store.uv, Path(folder), self.python, torch.site, torch.stubs)
            command = Command([venv.python, "-c", "import torch"], Path(folder), SYSTEM.essentials())
            run_checked(self.store.host, command, "importing torch")


def torch_title(cell: Cell) -> str:
    return f"torch {cell.torch} {cell.torch_build} {cell.python.tag}"


def _check_build(site: Path, build: Accelerator) -> None:
    _, actual = read_torch_version(site)
    if actual != Accelerator(build.kind, build.version and build.version.series):
        raise GpuwheelError(
            f"the torch that was fetched is built for {actual.title}, not for {build.title}",
            "Set `cuda` to that version, or `torch-index` to an index that has the right build.",
        )
