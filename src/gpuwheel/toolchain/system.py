"""The toolchain that is installed on the machine."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.versions import Python, Release
from gpuwheel.hosts.image import ImageHost
from gpuwheel.net.uv import python_request
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.tools import BINUTILS, Cuda, HostCompiler, Interpreter, Rocm

_OR_PROVISION = 'or set toolchain = "provisioned" to let gpuwheel fetch one.'


@dataclass(frozen=True)
class System:
    fallback: Provisioned  # for a Python that the machine lacks

    def host_compiler(self, gcc: int) -> HostCompiler:
        cc, cxx = self._program("CC", "gcc"), self._program("CXX", "g++")
        binutils = {name: Path(path) for name in BINUTILS if (path := shutil.which(name))}
        programs = filter(None, (cc, cxx, binutils.get("as")))
        return HostCompiler(
            cc, cxx, binutils, [self._ask(path, "--version").splitlines()[0] for path in programs]
        )

    def cuda(self, version: Release, libraries: Sequence[str]) -> Cuda:
        installers = f"CUDA_PATH_V{version.series}".replace(
            ".", "_"
        )  # on Windows, each release has its own
        homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", installers)))
        candidates = [f"{home}/bin/nvcc{SYSTEM.program_suffix}" for home in homes]
        candidates += [
            "nvcc",
            f"/usr/local/cuda-{version.series}/bin/nvcc",
            "/usr/local/cuda/bin/nvcc",
        ]
        others = []
        for nvcc in filter(None, map(shutil.which, candidates)):
            release = re.search(r"V(\d+\.\d+\.\d+)", self._ask(nvcc, "--version"))
            if release and Release.parse(release[1]).series == version.series:
                return self._layout(nvcc, version, f"nvcc {release[1]}")
            others.append(f"{nvcc} is {release[1] if release else 'not an nvcc'}")
        remedy = _OR_PROVISION
        if others:
            remedy = f"let `toolkit` name the installed version, {remedy}"
        raise self._not_installed(f"CUDA {version.series}", "CUDA_HOME", remedy, others)

    def _layout(self, nvcc: str, version: Release, pin: str) -> Cuda:
        """nvcc itself knows where it lives, even when what is on PATH is a script."""
        listing = self.fallback.store.host.run(Command([nvcc, "--dryrun", "-c", "probe.cu"])).output
        here = re.search(r"(?m)^#\$ _HERE_=(.*)$", listing)
        root = (Path(here[1]) if here else Path(nvcc).resolve().parent).resolve().parent
        places = (root, *root.glob("targets/*"), Path("/usr"))
        header = next(
            (path for place in places for path in place.glob("include/cuda_runtime.h")), None
        )
        name = "cudart.lib" if self.fallback.platform is Platform.WIN_AMD64 else "libcudart.so"
        runtimes = (path for place in places for path in place.glob(f"lib*/**/{name}"))
        if header is None or (runtime := next(runtimes, None)) is None:
            raise GpuwheelError(
                f"the CUDA at {root} lacks the runtime's headers or library",
                f"Mend it, {_OR_PROVISION}",
            )
        return Cuda(version, root, header.parent, runtime.parent, [pin], [pin])

    def rocm(self, version: Release, compiler: HostCompiler) -> Rocm:
        homes = filter(None, map(os.environ.get, ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")))
        installed = sorted(Path("/opt").glob(f"rocm-{version.series}*"), reverse=True)
        candidates = [*(f"{home}/bin/hipcc" for home in homes), "hipcc"]
        candidates += [f"{home}/bin/hipcc" for home in (*installed, "/opt/rocm")]
        others = []
        for hipcc in (Path(found).resolve() for found in map(shutil.which, candidates) if found):
            # With no target, hipcc would look for a GPU.
            printed = self._ask(hipcc, "--version", "--offload-arch=gfx900")
            root = next(
                (folder for folder in hipcc.parents if (folder / "include" / "hip").is_dir()), None
            )
            release, clang = (
                _rocm_release(root, printed),
                re.search(r"(?m)^InstalledDir: (.+)", printed),
            )
            if root and clang and release and Release.parse(release).series == version.series:
                llvm, own = Path(clang[1]).resolve().parent, root / "llvm" / "bin" / "clang++"
                pins = [
                    f"ROCm {release}",
                    *(line for line in printed.splitlines() if " version" in line),
                ]
                return Rocm(
                    root, hipcc, own if own.exists() else Path(clang[1], "clang++"), llvm, pins
                )
            others.append(
                f"{hipcc} is {release if release and root and clang else 'not a whole ROCm'}"
            )
        remedy = "or name an `image` that has it."
        raise self._not_installed(f"ROCm {version.series}", "ROCM_PATH", remedy, others)

    def python(self, version: Python) -> Interpreter:
        request = python_request(version)
        script = "import platform, sysconfig; print(platform.python_version(), sysconfig.get_path('include'))"
        try:
            found = self.fallback.store.uv.run(
                ["python", "find", "--system", request], "finding Python"
            ).strip()
        except CommandError:
            return self.fallback.python(version)
        release, _, include = self._ask(found, "-I", "-c", script).strip().partition(" ")
        if not Path(include, "Python.h").is_file():
            return self.fallback.python(version)
        return Interpreter(version, Path(found), Path(include), [f"python {release}"])

    def _program(self, variable: str, default: str) -> Path:
        name = os.environ.get(variable) or default
        path = shutil.which(name)
        if path is None:
            raise self._not_installed(f"the compiler {name}", variable, _OR_PROVISION)
        return Path(path).absolute()

    def _not_installed(
        self, tool: str, variable: str, remedy: str, others: Sequence[str] = ()
    ) -> GpuwheelError:
        """Say where it was looked for, since the machine may have a tool that its image lacks."""
        message = f"{tool} is not installed"
        host = self.fallback.store.host
        if isinstance(host, ImageHost):
            message += f" in the image {host.image}"
            variable = f"the image's {variable}"
        if others:
            message += f"; {others[0]}"
        return GpuwheelError(message, f"Point {variable} at it, {remedy}")

    def _ask(self, *argv: str | Path) -> str:
        return run_checked(self.fallback.store.host, Command(argv), f"running {argv[0]}")


def _rocm_release(root: Path | None, printed: str) -> str | None:
    """AMD's packages record it. A distribution's tell only HIP's version, which has the same first two parts."""
    file = root / ".info" / "version" if root else None
    text = file.read_text() if file and file.is_file() else printed.partition("HIP version:")[2]
    return match[0] if (match := re.search(r"\d+\.\d+", text)) else None
