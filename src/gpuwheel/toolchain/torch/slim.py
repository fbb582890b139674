"""Replaces the gigabytes of NVIDIA libraries that torch requires with their headers and stubs."""

import importlib.metadata
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.net.http import open_remote
from gpuwheel.net.uv import Package
from gpuwheel.toolchain.tools import HostCompiler
from gpuwheel.wheels.elf import is_loadable, read_elf
from gpuwheel.wheels.linkage import Import

_STUBBED_LIBRARY = re.compile(r"lib(?!cuda\.|cudart)(cu|nv|nccl)")
_UNVERSIONED_SYMBOL = re.compile(r"p?nccl|nvshmem|nvtx|cusparseLt|cuFile|cupti|cudnn")


def is_library(package: str) -> bool:
    """Whether this is one of NVIDIA's libraries, other than the small CUDA runtime."""
    return package.startswith("nvidia-") and not package.startswith("nvidia-cuda-runtime")


def is_left_out(package: str) -> bool:
    """Whether a slim install leaves out this requirement of torch."""
    return is_library(package) or package in ("triton", "pytorch-triton")


def fetch_headers(packages: Sequence[Package], include: Path) -> None:
    """Read only the headers out of remote wheels, which takes megabytes instead of gigabytes."""

    def fetch(package: Package) -> None:
        try:
            with open_remote(package.url) as file, zipfile.ZipFile(file) as wheel:
                _keep_headers(wheel.namelist(), wheel.read, include)
        except zipfile.BadZipFile as error:
            raise GpuwheelError(f"cannot read {package.name}: {error}") from None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, packages))


def copy_headers(site: Path, include: Path) -> None:
    """Copy the headers of the NVIDIA libraries that are installed in `site`."""

    def read(name: str) -> bytes:
        return (site / name).read_bytes()

    for package in importlib.metadata.distributions(path=[str(site)]):
        if is_library(package.name.lower().replace("_", "-")):
            _keep_headers(map(str, package.files or ()), read, include)


def _keep_headers(names: Iterable[str], read: Callable[[str], bytes], include: Path) -> None:
    for name in names:
        match = re.fullmatch(r"(?:\w+/)+?include/(.+\.(?:h|hpp|cuh))", name)
        if match and ".." not in name and "//" not in name:
            (include / match[1]).parent.mkdir(parents=True, exist_ok=True)
            (include / match[1]).write_bytes(read(name))


def write_stubs(host: Host, compiler: HostCompiler, torch_lib: Path, folder: Path) -> None:
    """Build a stub, whose functions all fail, of each NVIDIA library that torch needs."""
    symbols: dict[str, set[Import]] = {}
    for path in torch_lib.glob("*.so*"):
        if not is_loadable(path):
            continue
        elf = read_elf(path)
        stubbed = []
        for name in elf.needed:
            if _STUBBED_LIBRARY.match(name) and not (torch_lib / name).exists():
                stubbed.append(name)
                symbols.setdefault(name, set())
        for symbol in elf.imports:
            if symbol.library and symbol.library in stubbed:
                symbols[symbol.library].add(symbol)
            elif stubbed and not symbol.library and _UNVERSIONED_SYMBOL.match(symbol.name):
                # An unversioned symbol names no library, so any needed library may supply it.
                symbols[stubbed[0]].add(symbol)
    folder.mkdir()
    for name, imports in symbols.items():
        build_stub(host, compiler, folder / name, imports, _failing)


def _failing(function: str) -> str:
    return f"int {function}(void) {{ return 1; }}"


def build_stub(
    host: Host,
    compiler: HostCompiler,
    file: Path,
    imports: Collection[Import],
    define: Callable[[str], str],
) -> None:
    """Build a library that exports `imports` with their versions.

    `define` returns the C code of a function, given its name.
    """
    folder, name = file.parent, file.name
    argv = [str(compiler.cc), "-shared", "-fPIC", "-nostdlib", "-xc", "-"]
    argv += ["-o", name, f"-Wl,-soname,{name}"]
    script = _version_script(imports)
    if script:
        (folder / "versions").write_text(script, encoding="utf-8")
        argv.append("-Wl,--version-script=versions")
    source = "\n".join(map(define, {symbol.name for symbol in imports}))
    run_checked(host, Command(argv, folder, stdin=source.encode()), f"building a stub of {name}")


def _version_script(imports: Iterable[Import]) -> str:
    """Return the linker script that gives each symbol its version, or "" if none has one."""
    by_version = defaultdict(list)
    for symbol in imports:
        if symbol.version:
            by_version[symbol.version].append(f"{symbol.name};")
    return "".join(f"{version} {{ {' '.join(names)} }};\n" for version, names in by_version.items())
