"""Collects the files that a worker needs to run cicc or ptxas."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.core.host import Command, Host
from gpuwheel.wheels.elf import is_loadable

DEVICE_TOOLS = ("cicc", "ptxas")

# These match the lines that the dynamic loader prints for itself and for each library.
_LOADER = re.compile(r"^\t(/.*/ld[^/]*) \(0x", re.MULTILINE)
_LIBRARY = re.compile(r"^\t([^/\s]+) => (.+) \(0x", re.MULTILINE)


@dataclass(frozen=True)
class ToolBundle:
    """A program with all that it loads, down to the C library and its loader.

    cicc folds constants with libm, so a worker's own libm could give other bytes.
    """

    program: str
    loader: str
    files: Mapping[str, Path]  # The key is the file's name in the tool's folder on a worker.
    digests: Mapping[str, str]

    @property
    def name(self) -> str:
        return f"{self.program}-{digest_of(self.digests)[:32]}"


def bundle_tool(host: Host, command: str, env: Mapping[str, str]) -> ToolBundle | None:
    """Collect `command` and the files that it needs.

    Return None if those cannot be known, as with a script that wraps the real program.
    """
    found = shutil.which(command, path=env.get("PATH"))
    if not found:
        return None
    program = Path(found)
    if not is_loadable(program):
        return None
    listing = host.run(Command([program], env={**env, "LD_TRACE_LOADED_OBJECTS": "1"})).output
    loader_line = _LOADER.search(listing)
    if not loader_line or "=> not found" in listing:
        return None

    loader = Path(loader_line[1])
    files = {name: Path(path) for name, path in _LIBRARY.findall(listing)}
    files[program.name] = program
    files[loader.name] = loader
    if program.name == "cicc":
        libdevice = Path(env.get("NVVMIR_LIBRARY_DIR") or program.parent / "../libdevice")
        for bitcode in libdevice.glob("*.bc"):
            files[bitcode.name] = bitcode
    digests = {name: sha256_of(path) for name, path in files.items()}
    return ToolBundle(program.name, loader.name, files, digests)
