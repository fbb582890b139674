"""What PyPI needs beside a cell's wheel: that wheel without its label, and the sdist."""

import gzip
import stat
import tarfile
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_sdist_filename
from packaging.version import Version

from gpuwheel.build import backend
from gpuwheel.build.bench import Bench
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.sources.tree import remove_tree
from gpuwheel.wheels import archive, metadata
from gpuwheel.wheels.archive import WheelName

_NO_SDIST = "Or set `sdist = false` on the pypi target."


def write_twin(wheel: Path, epoch: int) -> Path | None:
    """Beside `wheel`, with the same binaries. None if it has no label anyway."""
    name, folder = WheelName.parse(wheel.name), wheel.with_name("twin")
    if not name.version.local:
        return None
    name = replace(name, version=Version(name.version.public))
    archive.unpack(wheel, folder)
    metadata.stamp(folder, name, metadata.read_requirements(folder))
    archive.pack(folder, twin := wheel.with_name(str(name)), epoch=epoch)
    remove_tree(folder)
    return twin


def build_sdist(bench: Bench, wheel: Path, log: Path) -> Path:
    """In the cell's environment, since a setup.py may import torch, but from a copy that no build has touched."""
    remove_tree(bench.workspace.source)
    bench.run.snapshot.copy_to(bench.workspace.source)
    raw = backend.build_distribution(bench, "sdist", log)
    name = WheelName.parse(wheel.name)
    sdist = bench.workspace.root / f"{name.distribution}-{name.version.public}.tar.gz"
    try:
        if (version := parse_sdist_filename(raw.name)[1]) != Version(name.version.public):
            message = f"the sdist has the version {version}, and the wheels {name.version.public}"
            raise GpuwheelError(message, f"Have the project give that version itself, without a label. {_NO_SDIST}")
        _repack(raw, sdist, bench.run.epoch)
    except (ValueError, tarfile.TarError) as error:
        raise GpuwheelError(f"{raw.name} is not an sdist: {error}", f"Mend the backend. {_NO_SDIST}") from None
    return sdist


def _repack(raw: Path, sdist: Path, epoch: int) -> None:
    """Without times, owners or an order of its own, so that every machine of a matrix makes the same file."""
    with (
        tarfile.open(raw) as source,
        gzip.GzipFile(sdist, "wb", mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as target,
    ):
        for member in sorted(source.getmembers(), key=lambda member: member.name):
            plain = tarfile.TarInfo(member.name)
            plain.type, plain.size, plain.linkname, plain.mtime = member.type, member.size, member.linkname, epoch
            plain.mode = 0o755 if member.mode & stat.S_IXUSR else 0o644
            target.addfile(plain, source.extractfile(member) if member.isfile() else None)
