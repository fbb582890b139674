"""The toolchain that gpuwheel downloads."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.cell import Platform
from gpuwheel.core.versions import Python, Release
from gpuwheel.toolchain.conda.packages import provision_packages
from gpuwheel.toolchain.cuda.toolkit import provision_cuda
from gpuwheel.toolchain.gcc import provision_gcc
from gpuwheel.toolchain.python.interpreter import provision_python
from gpuwheel.toolchain.rocm import provision_rocm
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import CondaPackages, Cuda, HostCompiler, Interpreter, Rocm


@dataclass(frozen=True)
class Provisioned:
    """A `Toolchain` that downloads each tool into the store when it is first needed."""

    store: ToolStore
    platform: Platform
    cuda_mirror: str | None = None

    is_provisioned = True

    def host_compiler(self, gcc: int) -> HostCompiler:
        return provision_gcc(self.store, self.platform, gcc)

    def cuda(self, version: Release, libraries: Sequence[str]) -> Cuda:
        return provision_cuda(self.store, self.platform, version, libraries, self.cuda_mirror)

    def rocm(self, version: Release, compiler: HostCompiler) -> Rocm:
        return provision_rocm(self.store, version, compiler)

    def python(self, version: Python) -> Interpreter:
        return provision_python(self.store, self.platform, version)

    def conda_packages(self, specs: Sequence[str], python: Python) -> CondaPackages:
        return provision_packages(self.store, specs, python)
