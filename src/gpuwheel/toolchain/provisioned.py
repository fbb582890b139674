"""The toolchain that gpuwheel fetches."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.cell import Platform
from gpuwheel.core.versions import Python, Release
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.cuda.toolkit import provision_cuda
from gpuwheel.toolchain.gcc import provision_gcc
from gpuwheel.toolchain.rocm import provision_rocm
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import Cuda, HostCompiler, Interpreter, Rocm


def python_spec(version: Python) -> str:
    return f"python {version.release}.* " + (
        f"*_{version.tag}" if version.minor >= 13 else "*_cpython"
    )


@dataclass(frozen=True)
class Provisioned:
    store: ToolStore
    platform: Platform
    cuda_mirror: str | None = None

    def host_compiler(self, gcc: int) -> HostCompiler:
        return provision_gcc(self.store, self.platform, gcc)

    def cuda(self, version: Release, libraries: Sequence[str]) -> Cuda:
        return provision_cuda(self.store, self.platform, version, libraries, self.cuda_mirror)

    def rocm(self, version: Release, compiler: HostCompiler) -> Rocm:
        return provision_rocm(self.store, version, compiler)

    def python(self, version: Python) -> Interpreter:
        specs = self.store.locked.get("python") or [python_spec(version)]
        python = self.store.provide(
            f"Python {version}", specs, lambda folder: install_packages(self.store, folder, specs)
        )
        if self.platform is Platform.WIN_AMD64:
            return Interpreter(
                version, python.folder / "python.exe", python.folder / "include", python.pins
            )
        include = next(python.folder.glob("include/python3*"))
        return Interpreter(
            version, python.folder / "bin" / f"python{version.release}", include, python.pins
        )
