"""Stands in for the gigabytes of NVIDIA libraries that torch requires: their headers, and stubs."""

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
    """Whether this requirement of torch is one of NVIDIA's libraries. The small runtime is always fetched."""
    return package.startswith("nvidia-") and not package.startswith("nvidia-cuda-runtime")


def is_left_out(package: str) -> bool:
    return is_library(package) or package in ("triton", "pytorch-triton")


def fetch_headers(packages: Sequence[Package], include: Path) -> None:
    """Read the headers out of the remote wheels: megabytes in place of gigabytes."""

    def fetch(package: Package) -> None:
        try:
            with open_remote(package.url) as file, zipfile.ZipFile(file) as wheel:
                _keep_headers(wheel.namelist(), wheel.read, include)
        except zipfile.BadZipFile as error:
            raise GpuwheelError(f"cannot read {package.name}: {error}") from None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, packages))


def copy_headers(site: Path, include: Path) -> None:
    """The same headers, from installed libraries."""
    for package in importlib.metadata.distributions(path=[str(site)]):
        if is_library(package.name.lower().replace("_", "-")):
            _keep_headers(
                map(str, package.files or ()), lambda name: (site / name).read_bytes(), include
            )


def _keep_headers(names: Iterable[str], read: Callable[[str], bytes], include: Path) -> None:
    for name in names:
        match = re.fullmatch(r"(?:\w+/)+?include/(.+\.(?:h|hpp|cuh))", name)
        if match and ".." not in name and "//" not in name:
            (include / match[1]).parent.mkdir(parents=True, exist_ok=True)
            (include / match[1]).write_bytes(read(name))


def write_stubs(host: Host, compiler: HostCompiler, torch_lib: Path, folder: Path) -> None:
    """For each NVIDIA library that torch needs, build one of the same name whose functions all fail."""
    symbols: dict[str, set[Import]] = defaultdict(set)
    for elf in (read_elf(path) for path in torch_lib.glob("*.so*") if is_loadable(path)):
        stubbed = [
            name
            for name in elf.needed
            if _STUBBED_LIBRARY.match(name) and not (torch_lib / name).exists()
        ]
        for name in stubbed:
            symbols[name] |= {symbol for symbol in elf.imports if symbol.library == name}
        if (
            stubbed
        ):  # nothing says where an unversioned symbol is from, and any needed library may supply it
            symbols[stubbed[0]] |= {
                s for s in elf.imports if not s.library and _UNVERSIONED_SYMBOL.match(s.name)
            }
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
    """Build a library that exports `imports` with their versions. `define` gives each one's C code."""
    folder, name = file.parent, file.name
    versions = defaultdict(list)
    for symbol in imports:
        versions[symbol.version].append(f"{symbol.name};")
    argv = [
        str(compiler.cc),
        "-shared",
        "-fPIC",
        "-nostdlib",
        "-xc",
        "-",
        "-o",
        name,
        f"-Wl,-soname,{name}",
    ]
    if script := "".join(f"{v} {{ {' '.join(names)} }};\n" for v, names in versions.items() if v):
        (folder / "versions").write_text(script, encoding="utf-8")
        argv.append("-Wl,--version-script=versions")
    source = "\n".join(map(define, {symbol.name for symbol in imports}))
    run_checked(host, Command(argv, folder, stdin=source.encode()), f"building a stub of {name}")
