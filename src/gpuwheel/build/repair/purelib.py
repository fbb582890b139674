"""Moves a wheel's files out of purelib, which is not for binaries, and which auditwheel refuses."""

from pathlib import Path

from gpuwheel.core.tree import remove_tree
from gpuwheel.wheels.archive import dist_info


def leave_purelib(folder: Path) -> list[str]:
    """Move .data/purelib to the top of the unpacked wheel, if it has binaries. Return their names.

    setuptools puts everything there if a project has no `ext_modules`, but asks for a platform tag.
    The Python files move too, since they look for the binaries beside themselves.
    """
    purelib = dist_info(folder).with_suffix(".data") / "purelib"
    files = sorted(path for path in purelib.rglob("*") if path.is_file())
    binaries = [path.name for path in files if _is_elf(path)]
    if not binaries:
        return []
    for path in files:
        moved = folder / path.relative_to(purelib)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.replace(moved)
    remove_tree(purelib)
    return binaries


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
