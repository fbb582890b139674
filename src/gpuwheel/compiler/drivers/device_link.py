"""Makes nvcc's device link reproducible, by running it from nvcc's own list of commands.

nvlink writes its -L folders into the GPU code. So each folder is given a fixed name, which is a
symbolic link in the scratch folder, reached through an open file descriptor.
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
    """Write a shell script of what `nvcc --dryrun --keep --keep-dir SCRATCH` lists.

    The lines need no more quoting, because nvcc also gives each of them to a shell.
    """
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
    """Rename the folders in nvlink's options file, if it has one.

    Past about 8 KB of arguments, nvcc moves them into such a file, even in a dry run.
    """
    match = _OPTIONS_FILE.fullmatch(line)
    if match:
        file = Path(match[1])
        arguments = os.fsdecode(file.read_bytes())
        file.write_bytes(os.fsencode(_rename(arguments, folders)))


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
