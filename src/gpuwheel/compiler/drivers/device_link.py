"""Runs a link by nvcc from its own listing, because nvlink writes its -L folders into the GPU code.

Each folder is given a fixed name: a link in the scratch folder, reached through an open descriptor.
"""

import os
import re
import shlex
from pathlib import Path

from gpuwheel.compiler.drivers import nvcc

_DESCRIPTOR = 9
_QUOTED_OR_FOLDER = re.compile(r'(?<!\S)(?:-L"([^"]*)"|"-L([^"]*)"|-L([^\s"]+))(?!\S)|"[^"]*"')
_OPTIONS_FILE = re.compile(r'nvlink -optf "(.*)"\s*')


def write_link_script(listing: str, cwd: Path, scratch: Path) -> Path:
    """Write what `nvcc --dryrun --keep --keep-dir SCRATCH` lists. nvcc, too, gives each line to a shell."""
    lines, warnings = nvcc.read_listing(listing)
    script = [f"printf %s {shlex.quote(warnings)} >&2"]
    folders: list[str] = []
    for line in lines:
        setting = re.match(r"(\w+)=(.*)", line)
        if setting:
            script.append(f"export {setting[1]}={shlex.quote(setting[2])}")
        elif line.startswith("nvlink "):
            _rename_in_options_file(line, folders)
            script.append(f"{_rename(line, folders)} {_DESCRIPTOR}<{shlex.quote(str(scratch))}")
        elif not line.startswith("rm "):
            script.append(line)
    for number, folder in enumerate(folders):
        (scratch / f"L{number}").symlink_to(cwd / folder)
    path = scratch / "link.sh"
    path.write_bytes(os.fsencode("\n".join(script)))
    return path


def _rename_in_options_file(line: str, folders: list[str]) -> None:
    """Past about 8 KB of arguments, nvcc moves them into a file, even in a dry run."""
    match = _OPTIONS_FILE.fullmatch(line)
    if match:
        file = Path(match[1])
        file.write_bytes(os.fsencode(_rename(os.fsdecode(file.read_bytes()), folders)))


def _rename(arguments: str, folders: list[str]) -> str:
    """Replace each -L folder with its fixed name, and add it to `folders`."""

    def replace(match: re.Match[str]) -> str:
        folder = match[1] or match[2] or match[3]
        if not folder:
            return match[0]
        if folder not in folders:
            folders.append(folder)
        return f"-L/proc/self/fd/{_DESCRIPTOR}/L{folders.index(folder)}"

    return _QUOTED_OR_FOLDER.sub(replace, arguments)
