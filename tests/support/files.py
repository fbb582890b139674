"""Writes small trees and wheels."""

import tempfile
import textwrap
from pathlib import Path

from gpuwheel.wheels import archive


def write_files(folder, files):
    """`files` maps relative paths to bytes, or to text, which is dedented."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = contents if isinstance(contents, bytes) else textwrap.dedent(contents).lstrip("\n").encode()
        (folder / name).write_bytes(data)
    return folder


def write_wheel(folder, file_name, files=None, requires=()):
    """A valid wheel in `folder`."""
    name = archive.WheelName.parse(file_name)
    metadata = ["Metadata-Version: 2.1", f"Name: {name.distribution}", f"Version: {name.version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    wheel = ["Wheel-Version: 1.0", "Generator: tests", f"Root-Is-Purelib: {str(name.platform == 'any').lower()}"]
    wheel += [f"Tag: {name.python}-{name.abi}-{platform}" for platform in name.platform.split(".")]
    info = {"METADATA": metadata, "WHEEL": wheel}
    info = {f"{name.stem}.dist-info/{file}": "\n".join(lines) + "\n" for file, lines in info.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as unpacked:
        archive.pack(write_files(Path(unpacked), info | (files or {})), folder / file_name)
    return folder / file_name
