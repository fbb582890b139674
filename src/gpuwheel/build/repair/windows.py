"""Repairs a wheel for Windows: delvewheel bundles the DLLs that nothing else provides."""

import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.repair import dll_path
from gpuwheel.build.repair.tool import through_tool
from gpuwheel.build.requirements import needed_from_outside
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.libraries import cuda_dll_globs
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary, read_binaries

_TORCH_DLLS = (
    "torch.dll",
    "torch_cpu.dll",
    "torch_cuda*.dll",
    "torch_python.dll",
    "c10.dll",
    "c10_cuda.dll",
)
# torch uses the machine's C++ runtime, and an extension that hands it C++ objects must too.
_CXX_RUNTIME = ("msvcp140*.dll", "vcomp140.dll", "concrt140.dll")


def repair(
    build_env: BuildEnv, folder: Path, name: WheelName, log: Path
) -> tuple[WheelName, list[Binary]]:
    """Change the unpacked wheel in `folder`, and return its name and its binaries."""
    cuda, torch_dlls = build_env.cell_tools.cuda, build_env.cell_tools.torch_libraries
    binaries = list(read_binaries(folder))
    loadable = [binary for binary in binaries if binary.linkage]
    if not loadable:
        return name, binaries
    bundle_dlls(build_env.run.machine.host, folder, name, _dll_folders(build_env), torch_dlls, log)
    binaries = list(read_binaries(folder))
    if cuda:
        needed = needed_from_outside(binaries) - torch_dlls
        folders = dll_path.nvidia_folders(needed, cuda.version.major)
        if folders:
            dll_path.add_dll_folders(folder, name.distribution, loadable, folders)
    return name, binaries


def _dll_folders(build_env: BuildEnv) -> list[Path]:
    """Return the folders to take bundled DLLs from."""
    folders = []
    # MSVC's folder on PATH has the C++ runtime too, but only this copy is meant to be shipped.
    redistributable = build_env.env.get("VCTOOLSREDISTDIR")
    if redistributable:
        folders += sorted(Path(redistributable).glob("x64/Microsoft.VC*"))
    for entry in build_env.env["PATH"].split(os.pathsep):
        folders.append(build_env.project / entry)
    return folders


def bundle_dlls(
    host: Host,
    folder: Path,
    name: WheelName,
    searched: Iterable[str | Path],
    torch_dlls: Collection[str],
    log: Path,
) -> None:
    """Bundle DLLs into the unpacked wheel in `folder`, each from the first folder that has it."""
    excluded = [*cuda_dll_globs(), *_TORCH_DLLS, *sorted(torch_dlls)]
    if torch_dlls:
        excluded += _CXX_RUNTIME

    def delvewheel(wheel: Path, out: Path) -> None:
        argv: list[str | Path] = [sys.executable, "-P", "-m", "delvewheel", "repair", "-w", out]
        # The wheel's own DLLs stay where the project's code loads them from, but what they need is
        # bundled too. It keeps its name, since --with-mangle fails where one module needs another.
        argv += ["--ignore-existing", "--analyze-existing"]
        argv += ["--exclude", os.pathsep.join(excluded), wheel]
        env = {**os.environ, "PATH": os.pathsep.join(map(str, searched))}
        run_checked(host, Command(argv, folder.parent, env, log=log), "repairing the wheel")

    through_tool(folder, name, delvewheel)
    for note in folder.glob("*.dist-info/DELVEWHEEL"):
        # Only the first line is kept, since the second has this machine's paths.
        note.write_bytes(note.read_bytes().splitlines(keepends=True)[0])
