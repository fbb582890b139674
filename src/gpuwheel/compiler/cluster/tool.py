"""The files that a worker needs to run cicc or ptxas."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.core.host import Command, Host
from gpuwheel.wheels.elf import is_loadable

DEVICE_TOOLS = ("cicc", "ptxas")


@dataclass(frozen=True)
class ToolBundle:
    """A program with all that it loads, down to the C library and its loader.

    cicc folds constants with libm, so a worker's own could give other bytes.
    """

    program: str
    loader: str
    files: Mapping[str, Path]  # by their names in the one folder that they share on a worker
    digests: Mapping[str, str]

    @property
    def name(self) -> str:
        return f"{self.program}-{digest_of(self.digests)[:32]}"


def bundle_tool(host: Host, command: str, env: Mapping[str, str]) -> ToolBundle | None:
    """None if what it needs cannot be known, as with a script that wraps the real program."""
    found = shutil.which(command, path=env.get("PATH"))
    if not found or not is_loadable(program := Path(found)):
        return None
    listing = host.run(Command([program], env={**env, "LD_TRACE_LOADED_OBJECTS": "1"})).output
    loader = re.search(r"^\t(/.*/ld[^/]*) \(0x", listing, re.MULTILINE)
    if not loader or "=> not found" in listing:
        return None
    files = {
        name: Path(path)
        for name, path in re.findall(r"^\t([^/\s]+) => (.+) \(0x", listing, re.MULTILINE)
    }
    paths = [program, Path(loader[1])]
    if program.name == "cicc":
        paths += Path(env.get("NVVMIR_LIBRARY_DIR") or program.parent / "../libdevice").glob("*.bc")
    files |= {path.name: path for path in paths}
    return ToolBundle(
        program.name,
        Path(loader[1]).name,
        files,
        {name: sha256_of(path) for name, path in files.items()},
    )
