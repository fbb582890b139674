"""Makes small real libraries, and GPU code containers to put into them."""

import struct
import subprocess
import tempfile
import zlib
from functools import cache
from pathlib import Path

import installer
import pefile
import zstandard

from gpuwheel.core.arch import Arch
from gpuwheel.core.versions import Python
from support.projects import TOOLS

# It reports two GPUs, since CI has none.
DRIVER = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int number) { *device = number; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, device ? "NVIDIA L40S" : "NVIDIA L4"); return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? 8 : 9; return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char* text, int size) { strcpy(text, "580.1"); return 0; }
"""


@cache
def compiled(source, *flags):
    include = f"-I{TOOLS.python(Python(12)).include}"
    argv = [TOOLS.host_compiler(13).cc, "-shared", "-fPIC", include, "-xc", "-", "-xnone", *flags]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*argv, "-o", f"{folder}/out"], input=source.encode(), check=True)
        return Path(folder, "out").read_bytes()


@cache
def library(*, imports=(), exports=("PyInit_m",), needed=(), rpath=None, sections=(), flags=(), versions=()):
    """A shared library. `sections` are pairs of name and bytes; `versions`, of a library and a symbol version of it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def link(output, assembly, *more):
            argv = [
                TOOLS.host_compiler(13).cc,
                "-shared",
                "-nostdlib",
                "-o",
                output,
                "-xassembler",
                "-",
                "-xnone",
                *more,
            ]
            subprocess.run(argv, input=assembly.encode(), cwd=folder, check=True)

        for soname in needed:
            link(soname, "", f"-Wl,-soname,{soname}")
        for number, (soname, version) in enumerate(versions):
            (folder / "map").write_text(f"{version} {{ *; }};")
            link(soname, f".globl newer{number}\nnewer{number}: ret\n", f"-Wl,-soname,{soname},--version-script=map")
        lines = [f".globl {symbol}\n{symbol}: ret" for symbol in exports]
        lines += [f"call {symbol}@PLT" for symbol in (*imports, *(f"newer{n}" for n in range(len(versions))))]
        for number, (section, data) in enumerate(sections):
            (folder / str(number)).write_bytes(data)
            lines.append(f'.section {section},"a"\n.incbin "{number}"')
        rpaths = [] if rpath is None else [f"-Wl,--enable-new-dtags,-rpath={rpath}"]
        link("out", "\n".join(lines) + "\n", *needed, *(soname for soname, _ in versions), *rpaths, *flags)
        return (folder / "out").read_bytes()


def dll(needed="SHLWAPI.dll"):
    """A real program for Windows, in which `needed` takes the place of the second library that it imports."""
    data = (Path(installer.__file__).parent / "_scripts" / "t64.exe").read_bytes()
    pe, room = pefile.PE(data=data), data.index(b"Fatal error in launcher")
    pe.set_bytes_at_offset(room, needed.encode() + b"\0")
    pe.DIRECTORY_ENTRY_IMPORT[1].struct.Name = pe.get_rva_from_offset(room)
    return bytes(pe.write())


def fatbin(*codes, ptx_version=(8, 7), zstd=False):
    """A container with an entry of 16 bytes for each of `codes`, such as sm_90a or compute_80."""
    entries = b""
    for code in codes:
        arch, is_ptx = Arch.parse(code), code.startswith("compute")
        flags = {"": 0, "a": 0x100000, "f": 0x200000}[arch.suffix] | 0x8000 * zstd
        major, minor = ptx_version if is_ptx else (1, 7)
        entries += struct.pack("<HHIQ8xHHI8xQ16x", 2 - is_ptx, 0x101, 64, 16, minor, major, arch.number, flags) + bytes(
            16
        )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def with_code(*containers, section=".nv_fatbin", **options):
    """Each of `containers` names the codes of one source file."""
    return library(sections=((section, b"".join(fatbin(*codes.split()) for codes in containers)),), **options)


def hip_bundle(*targets, version=None, method="zstd"):
    """With 100 bytes of code for each target; compressed in that version of the format, if one is given."""
    ids = [b"host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{target}".encode() for target in targets)]
    table = b"".join(struct.pack("<QQQ", 1000 + 100 * n, 100 * bool(n), len(name)) + name for n, name in enumerate(ids))
    plain = (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + table).ljust(1000 + 100 * len(ids), b"c")
    if version is None:
        return plain
    packed = zstandard.compress(plain) if method == "zstd" else zlib.compress(plain)
    layout = {1: "<I8x", 2: "<II8x", 3: "<QQ8x"}[version]
    sizes = (8 + struct.calcsize(layout) + len(packed), len(plain))[version == 1 :]
    return b"CCOB" + struct.pack("<HH", version, method == "zstd") + struct.pack(layout, *sizes) + packed
