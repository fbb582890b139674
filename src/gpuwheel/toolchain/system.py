"""The toolchain that is installed on the machine."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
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
from gpuwheel.toolchain.tools import BINUTILS, CondaPackages, Cuda, HostCompiler, Interpreter, Rocm

_OR_PROVISION = 'or set toolchain = "provisioned" to let gpuwheel fetch one.'
_PRINT_VERSION_AND_INCLUDE = (
    "import platform, sysconfig; print(platform.python_version(), sysconfig.get_path('include'))"
)


@dataclass(frozen=True)
class System:
    """A `Toolchain` that finds the machine's compilers."""

    fallback: Provisioned  # It supplies conda packages, and a Python that the machine lacks.

    is_provisioned = False

    def host_compiler(self, gcc: int) -> HostCompiler:
        cc = self._find_compiler("CC", "gcc")
        cxx = self._find_compiler("CXX", "g++")
        binutils = {}
        for name in BINUTILS:
            path = shutil.which(name)
            if path:
                binutils[name] = Path(path)
        pinned = [cc, cxx]
        if "as" in binutils:
            pinned.append(binutils["as"])
        pins = [self._output_of(program, "--version").splitlines()[0] for program in pinned]
        return HostCompiler(cc, cxx, binutils, pins)

    def cuda(self, version: Release, libraries: Sequence[str]) -> Cuda:
        rejected = []
        for nvcc in _installed_nvccs(version):
            release = re.search(r"V(\d+\.\d+\.\d+)", self._output_of(nvcc, "--version"))
            if not release:
                rejected.append(f"{nvcc} is not an nvcc")
            elif Release.parse(release[1]).series != version.series:
                rejected.append(f"{nvcc} is {release[1]}")
            else:
                return self._cuda_of(nvcc, version, f"nvcc {release[1]}")
        remedy = _OR_PROVISION
        if rejected:
            remedy = f"let `toolkit` name the installed version, {remedy}"
        raise self._not_installed(f"CUDA {version.series}", "CUDA_HOME", remedy, rejected)

    def _cuda_of(self, nvcc: str, version: Release, pin: str) -> Cuda:
        """Return the toolkit that `nvcc` belongs to."""
        # nvcc knows where it is installed, even when the file on PATH is only a wrapper script.
        dry_run = self.fallback.store.host.run(Command([nvcc, "--dryrun", "-c", "probe.cu"]))
        here = re.search(r"(?m)^#\$ _HERE_=(.*)$", dry_run.output)
        bin_folder = Path(here[1]) if here else Path(nvcc).resolve().parent
        root = bin_folder.resolve().parent

        runtime_name = "libcudart.so"
        if self.fallback.platform is Platform.WIN_AMD64:
            runtime_name = "cudart.lib"
        places = [root, *root.glob("targets/*"), Path("/usr")]
        header = _first_match(places, "include/cuda_runtime.h")
        runtime = _first_match(places, f"lib*/**/{runtime_name}")
        if header is None or runtime is None:
            raise GpuwheelError(
                f"the CUDA at {root} lacks the runtime's headers or library",
                f"Install them, {_OR_PROVISION}",
            )
        pins = [pin]
        return Cuda(version, root, header.parent, runtime.parent, pins, pins, is_provisioned=False)

    def rocm(self, version: Release, compiler: HostCompiler) -> Rocm:
        rejected = []
        for hipcc in _installed_hipccs(version):
            # With no target, hipcc would look for a GPU.
            printed = self._output_of(hipcc, "--version", "--offload-arch=gfx900")
            root = _rocm_root(hipcc)
            release = _rocm_release(root, printed)
            clang_folder = re.search(r"(?m)^InstalledDir: (.+)", printed)
            if not (root and release and clang_folder):
                rejected.append(f"{hipcc} is not a whole ROCm")
                continue
            if Release.parse(release).series != version.series:
                rejected.append(f"{hipcc} is {release}")
                continue
            clang = root / "llvm" / "bin" / "clang++"
            if not clang.exists():
                clang = Path(clang_folder[1], "clang++")
            llvm = Path(clang_folder[1]).resolve().parent
            versions = [line for line in printed.splitlines() if " version" in line]
            return Rocm(root, hipcc, clang, llvm, [f"ROCm {release}", *versions])
        remedy = "or name an `image` that has it."
        raise self._not_installed(f"ROCm {version.series}", "ROCM_PATH", remedy, rejected)

    def python(self, version: Python) -> Interpreter:
        arguments = ["python", "find", "--system", python_request(version)]
        try:
            executable = self.fallback.store.uv.run(arguments, "finding Python").strip()
        except CommandError:
            return self.fallback.python(version)
        printed = self._output_of(executable, "-I", "-c", _PRINT_VERSION_AND_INCLUDE)
        release, _, include = printed.strip().partition(" ")
        if not Path(include, "Python.h").is_file():
            return self.fallback.python(version)
        return Interpreter(version, Path(executable), Path(include), [f"python {release}"])

    def conda_packages(self, specs: Sequence[str], python: Python) -> CondaPackages:
        return self.fallback.conda_packages(specs, python)

    def _find_compiler(self, variable: str, default: str) -> Path:
        name = os.environ.get(variable) or default
        path = shutil.which(name)
        if path is None:
            raise self._not_installed(f"the compiler {name}", variable, _OR_PROVISION)
        return Path(path).absolute()

    def _not_installed(
        self, tool: str, variable: str, remedy: str, rejected: Sequence[str] = ()
    ) -> GpuwheelError:
        """Return the error for a missing tool. It names any image, as the machine may have it."""
        message = f"{tool} is not installed"
        host = self.fallback.store.host
        if isinstance(host, ImageHost):
            message += f" in the image {host.image}"
            variable = f"the image's {variable}"
        if rejected:
            message += f"; {rejected[0]}"
        return GpuwheelError(message, f"Point {variable} at it, {remedy}")

    def _output_of(self, *argv: str | Path) -> str:
        return run_checked(self.fallback.store.host, Command(argv), f"running {argv[0]}")


def _installed_nvccs(version: Release) -> list[str]:
    """Return the machine's nvcc programs, starting with those that the user's variables name."""
    # On Windows, NVIDIA's installer sets a variable for each release.
    release_variable = f"CUDA_PATH_V{version.series}".replace(".", "_")
    homes = _values_of("CUDA_HOME", "CUDA_PATH", release_variable)
    candidates = [f"{home}/bin/nvcc{SYSTEM.program_suffix}" for home in homes]
    candidates += ["nvcc", f"/usr/local/cuda-{version.series}/bin/nvcc", "/usr/local/cuda/bin/nvcc"]
    return _existing_programs(candidates)


def _installed_hipccs(version: Release) -> list[Path]:
    """Return the machine's hipcc programs, starting with those that the user's variables name."""
    candidates = [f"{home}/bin/hipcc" for home in _values_of("ROCM_PATH", "ROCM_HOME", "HIP_PATH")]
    candidates.append("hipcc")
    for home in sorted(Path("/opt").glob(f"rocm-{version.series}*"), reverse=True):
        candidates.append(f"{home}/bin/hipcc")
    candidates.append("/opt/rocm/bin/hipcc")
    return [Path(hipcc).resolve() for hipcc in _existing_programs(candidates)]


def _values_of(*variables: str) -> list[str]:
    return [os.environ[name] for name in variables if os.environ.get(name)]


def _existing_programs(candidates: Iterable[str]) -> list[str]:
    return [path for path in map(shutil.which, candidates) if path]


def _first_match(folders: Iterable[Path], glob: str) -> Path | None:
    for folder in folders:
        for path in folder.glob(glob):
            return path
    return None


def _rocm_root(hipcc: Path) -> Path | None:
    for folder in hipcc.parents:
        if (folder / "include" / "hip").is_dir():
            return folder
    return None


def _rocm_release(root: Path | None, printed: str) -> str | None:
    """Return the release of ROCm, given what `hipcc --version` printed.

    AMD's packages record it in a file. Those of a Linux distribution tell only HIP's version, whose
    first two parts are the same.
    """
    if root and (root / ".info" / "version").is_file():
        text = (root / ".info" / "version").read_text()
    else:
        text = printed.partition("HIP version:")[2]
    match = re.search(r"\d+\.\d+", text)
    return match[0] if match else None
