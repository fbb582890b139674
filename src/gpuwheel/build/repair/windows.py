"""Repairs a wheel for Windows: delvewheel bundles the DLLs that nothing else provides."""

import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.repair import dll_path
from gpuwheel.build.repair.tool import through_tool
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.libraries import cuda_dll_globs
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary, read_binaries

_TORCHS = (
    "torch.dll",
    "torch_cpu.dll",
    "torch_cuda*.dll",
    "torch_python.dll",
    "c10.dll",
    "c10_cuda.dll",
)
# torch needs the machine's, and an extension that hands it C++ objects must use the same.
_CXX_RUNTIME = ("msvcp140*.dll", "vcomp140.dll", "concrt140.dll")


def repair(
    build_env: BuildEnv, folder: Path, name: WheelName, log: Path
) -> tuple[WheelName, list[Binary]]:
    """Change the unpacked wheel in `folder`. Returns the name and the binaries that it then has."""
    binaries = list(read_binaries(folder))
    if not (loaded := [binary for binary in binaries if binary.linkage]):
        return name, binaries
    # MSVC's own folder has a copy of the C++ runtime too, but only this one is meant to be shipped.
    redistributable = build_env.env.get("VCTOOLSREDISTDIR")
    searched = sorted(Path(redistributable).glob("x64/Microsoft.VC*")) if redistributable else []
    searched += [build_env.project / entry for entry in build_env.env["PATH"].split(os.pathsep)]
    bundle_dlls(
        build_env.run.machine.host,
        folder,
        name,
        searched,
        build_env.cell_tools.torch_libraries,
        log,
    )
    binaries = list(read_binaries(folder))
    needed = {dll for binary in binaries for dll in binary.needed} - {
        binary.path.name for binary in binaries
    }
    needed -= build_env.cell_tools.torch_libraries
    if (cuda := build_env.cell_tools.cuda) and (
        folders := dll_path.nvidia_folders(needed, cuda.version.major)
    ):
        dll_path.add_dll_folders(folder, name.distribution, loaded, folders)
    return name, binaries


def bundle_dlls(
    host: Host,
    folder: Path,
    name: WheelName,
    searched: Iterable[str | Path],
    torch_dlls: Collection[str],
    log: Path,
) -> None:
    """Change the unpacked wheel in `folder`. DLLs are taken from the first of `searched` that has them."""
    kept_out = [
        *cuda_dll_globs(),
        *_TORCHS,
        *sorted(torch_dlls),
        *(_CXX_RUNTIME if torch_dlls else ()),
    ]

    def delvewheel(wheel: Path, out: Path) -> None:
        argv: list[str | Path] = [sys.executable, "-P", "-m", "delvewheel", "repair", "-w", out]
        # The wheel's own DLLs stay where the project's code loads them from, but what they need is bundled too.
        # That keeps its name: --with-mangle fails where one module needs another.
        argv += [
            "--ignore-existing",
            "--analyze-existing",
            "--exclude",
            os.pathsep.join(kept_out),
            wheel,
        ]
        env = {**os.environ, "PATH": os.pathsep.join(map(str, searched))}
        run_checked(host, Command(argv, folder.parent, env, log=log), "repairing the wheel")

    through_tool(folder, name, delvewheel)
    for note in folder.glob("*.dist-info/DELVEWHEEL"):  # its second line has this machine's paths
        note.write_bytes(note.read_bytes().splitlines(keepends=True)[0])
