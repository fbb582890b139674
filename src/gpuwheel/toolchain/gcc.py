"""Downloads a gcc whose output loads on every system that manylinux_2_28 covers.

Binaries link against glibc 2.28, from a sysroot. For libstdc++, they link to the shared library of
gcc 7 (GLIBCXX 3.4.24, the policy's limit) and take only what that lacks from the new static one, as
Red Hat's gcc-toolset does. Linking all of it statically would put a second C++ runtime beside
torch's.
"""

import re
import shlex
from functools import partial
from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.core.files import write_script
from gpuwheel.core.host import Command, run_checked
from gpuwheel.toolchain.conda.install import SUBDIRS, install_packages
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import BINUTILS, HostCompiler

# From gcc 13, <iostream> refers to this function and expects the shared library to initialize the
# standard streams. The old shared library does not, and the function in the new static library
# would bring private copies of the streams.
_STREAM_STARTER = """
#include <ios>
namespace std { __attribute__((visibility("hidden"))) void ios_base_library_init() {} }
static std::ios_base::Init streams __attribute__((init_priority(101)));
"""


def gcc_specs(platform: Platform, major: int) -> list[str]:
    """Return the conda specs of gcc and its sysroot."""
    subdir = SUBDIRS[platform]
    return [f"gxx_impl_{subdir}={major}", f"sysroot_{subdir}=2.28"]


def gcc_program(platform: Platform, name: str) -> str:
    """Return the path of a program such as g++ or ar, relative to the folder of the packages."""
    return f"bin/{platform.machine}-conda-linux-gnu-{name}"


def provision_gcc(store: ToolStore, platform: Platform, major: int) -> HostCompiler:
    specs = store.locked.get("gcc") or gcc_specs(platform, major)
    program = partial(gcc_program, platform)

    def install(folder: Path) -> list[str]:
        pins = install_packages(store, folder, specs)
        install_packages(store, folder / "old", ["libstdcxx-ng=7.5.0"], dependencies=False)
        flags = _prepare_linking(store, folder, folder / program("g++"), folder / program("ar"))
        for name in ("gcc", "g++"):
            command = shlex.join([str(folder / program(name)), *flags])
            write_script(folder / "driver" / name, f'exec {command} "$@"')
        return pins

    gcc = store.provide(f"gcc {major}", specs, install)
    return HostCompiler(
        cc=gcc.folder / "driver" / "gcc",
        cxx=gcc.folder / "driver" / "g++",
        binutils={name: gcc.folder / program(name) for name in BINUTILS},
        pins=gcc.pins,
        root=gcc.folder,
        manylinux=f"manylinux_2_28_{platform.machine}",
    )


def _prepare_linking(store: ToolStore, folder: Path, cxx: Path, ar: Path) -> list[str]:
    """Write the hybrid libstdc++, and return the flags that make gcc use it."""
    hybrid = folder / "hybrid"
    hybrid.mkdir()

    def run(*argv: str | Path, stdin: str = "") -> str:
        command = Command(argv, hybrid, {"PATH": str(folder / "bin")}, stdin.encode())
        return run_checked(store.host, command, "setting up gcc").strip()

    run(cxx, "-O2", "-fPIC", "-xc++", "-c", "-", "-o", "streams.o", stdin=_STREAM_STARTER)
    run(ar, "rcsD", "libstreams.a", "streams.o")
    old = next((folder / "old").rglob("libstdc++.so.6"))
    static = run(cxx, "-print-file-name=libstdc++.a")
    inputs = f'"{old}" "{hybrid / "libstreams.a"}" "{static}" "{old}"'
    (hybrid / "libstdc++.so").write_text(f"INPUT({inputs})\n")  # This is a linker script.

    # conda's specs file puts conda's own prefix into every RPATH. The file is a hard link into the
    # package cache, so it is replaced and not edited.
    specs = Path(run(cxx, "-print-file-name=specs"))
    if specs.is_absolute():
        text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text())
        specs.unlink()
        specs.write_text(text)
    # In a specs file, these flags apply only when linking. With -Wl, even `gcc -v` would link.
    (hybrid / "link.specs").write_text("*link:\n+ --exclude-libs libstdc++.a -z noexecstack\n\n")
    return [f"-specs={hybrid / 'link.specs'}", f"-L{hybrid}"]
