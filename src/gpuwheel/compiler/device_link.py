"""Runs a link by nvcc from its own listing, because nvlink writes its -L folders into the GPU code."""

import re
import shlex
from pathlib import Path

from gpuwheel.compiler.call import NotUnderstood


def link_script(listing: str, cwd: Path, scratch: Path) -> str:
    """The shell script of `nvcc --dryrun --keep --keep-dir SCRATCH`. nvcc, too, gives each line to a shell."""
    lines = []
    for line in (line[3:] for line in listing.splitlines() if line.startswith("#$ ")):
        if setting := re.match(r"(\w+)=(.*)", line):
            lines.append(f"export {setting[1]}={shlex.quote(setting[2])}")
        elif line.startswith("nvlink "):
            lines.append(f"(cd {shlex.quote(str(scratch))} && {shlex.join(_with_fixed_folders(line, cwd, scratch))})")
        elif not line.startswith("rm "):
            lines.append(line)
    return "\n".join(lines)


def _with_fixed_folders(line: str, cwd: Path, scratch: Path) -> list[str]:
    try:
        program, *words = shlex.split(line)
    except ValueError as error:
        raise NotUnderstood("nvcc's quoting") from error
    for number, word in enumerate(words):
        if word.startswith("-L"):
            if not (link := scratch / f"L{number}").is_symlink():  # each architecture has the same ones
                link.symlink_to(cwd / word[2:])
            words[number] = f"-L{link.name}"
        elif words[number - 1] == "-o" or (not word.startswith("-") and (cwd / word).is_file()):
            words[number] = str(cwd / word)
    return [program, *words]
