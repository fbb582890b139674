"""Repairs a wheel for Windows: delvewheel bundles the DLLs that nothing else provides."""

import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.libraries import cuda_dll_globs
from gpuwheel.sources.tree import remove_tree
from gpuwheel.wheels import archive
from gpuwheel.wheels.archive import WheelName

_TORCHS = ("torch.dll", "torch_cpu.dll", "torch_cuda*.dll", "torch_python.dll", "c10.dll", "c10_cuda.dll")
# torch needs the machine's, and an extension that hands it C++ objects must use the same.
_CXX_RUNTIME = ("msvcp140*.dll", "vcomp140.dll", "concrt140.dll")


def bundle_dlls(
    host: Host, folder: Path, name: WheelName, searched: Iterable[str | Path], torch_dlls: Collection[str], log: Path
) -> None:
    """Change the unpacked wheel in `folder`. DLLs are taken from the first of `searched` that has them."""
    root = folder.parent
    archive.pack(folder, unrepaired := root / str(name), compress=False)
    kept_out = [*cuda_dll_globs(), *_TORCHS, *sorted(torch_dlls), *(_CXX_RUNTIME if torch_dlls else ())]
    argv: list[str | Path] = [sys.executable, "-P", "-m", "delvewheel", "repair", "-w", root / "repaired"]
    # The wheel's own DLLs stay where the project's code loads them from, but what they need is bundled too.
    # That keeps its name: --with-mangle fails where one module needs another.
    argv += ["--ignore-existing", "--analyze-existing", "--exclude", os.pathsep.join(kept_out), unrepaired]
    env = {**os.environ, "PATH": os.pathsep.join(map(str, searched))}
    run_checked(host, Command(argv, root, env, log=log), "repairing the wheel")
    (repaired,) = (root / "repaired").iterdir()
    remove_tree(folder)
    archive.unpack(repaired, folder)
    for note in folder.glob("*.dist-info/DELVEWHEEL"):  # its second line has this machine's paths
        note.write_bytes(note.read_bytes().splitlines(keepends=True)[0])
    unrepaired.unlink()
    remove_tree(root / "repaired")
