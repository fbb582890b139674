"""Builds what PyPI needs beside a cell's wheel: its twin without a label, and the sdist."""

import gzip
import stat
import tarfile
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_sdist_filename
from packaging.version import Version

from gpuwheel.build import backend
from gpuwheel.build.build_env import BuildEnv
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.events import Notice
from gpuwheel.core.tree import remove_tree
from gpuwheel.sources.fetch import fetch
from gpuwheel.sources.location import Sdist
from gpuwheel.wheels import archive, metadata
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.sdist import find_mismatch

_NO_SDIST = "Or set `sdist = false` on the pypi target."
_GIVE_THE_VERSION = (
    "Have the project give that version itself, without a label, as with "
    f'before-sdist = "echo {{version}} > version.txt". {_NO_SDIST}'
)


def write_twin(wheel: Path, epoch: int) -> Path | None:
    """Write a copy of `wheel` without its label beside it. Return None if it has no label."""
    name = WheelName.parse(wheel.name)
    if not name.version.local:
        return None
    name = replace(name, version=Version(name.version.public))
    folder = wheel.with_name("twin")
    twin = wheel.with_name(str(name))
    archive.unpack(wheel, folder)
    metadata.stamp(folder, name, metadata.read_requirements(folder))
    archive.pack(folder, twin, epoch=epoch)
    remove_tree(folder)
    return twin


def build_sdist(build_env: BuildEnv, wheel: Path, log: Path) -> Path:
    """Build the sdist that goes with `wheel`, from a fresh copy of the source.

    It is built in the cell's environment, since a setup.py may import torch.
    """
    name = WheelName.parse(wheel.name)
    version = Version(name.version.public)
    remove_tree(build_env.workspace.source)
    build_env.run.project.snapshot.copy_to(build_env.workspace.source)
    hooks = build_env.settings.before_sdist
    backend.run_hooks(build_env, "before-sdist", hooks, log, version=str(version))
    raw = backend.build_distribution(build_env, "sdist", log)
    sdist = build_env.workspace.root / f"{name.distribution}-{version}.tar.gz"
    try:
        own_version = parse_sdist_filename(raw.name)[1]
        if own_version != version:
            message = f"the sdist has the version {own_version}, and the wheels {version}"
            raise GpuwheelError(message, _GIVE_THE_VERSION)
        _repack(raw, sdist, build_env.run.project.epoch)
        mismatch = find_mismatch(sdist, name.distribution, version)
    except (ValueError, tarfile.TarError) as error:
        message = f"{raw.name} is not an sdist: {error}"
        raise GpuwheelError(message, f"Fix the build backend. {_NO_SDIST}") from None
    if mismatch:
        raise GpuwheelError(f"{sdist.name}: {mismatch}", _GIVE_THE_VERSION)
    _require_own_version(build_env, sdist, version, log)
    return sdist


def _require_own_version(build_env: BuildEnv, sdist: Path, version: Version, log: Path) -> None:
    """Refuse an sdist that has its version only from a variable, which a user's installer lacks."""
    templates = build_env.settings.environment
    variables = [name for name, template in templates.items() if "version" in template.fields]
    if not variables:
        return
    env = {name: value for name, value in build_env.env.items() if name not in variables}
    without = f"without {', '.join(variables)}"
    unpacked = build_env.workspace.root / "unpacked"
    try:
        project = fetch(Sdist(sdist), unpacked, build_env.cell_tools.store.uv)
        found = backend.read_version(replace(build_env, project=project, env=env), log)
    except GpuwheelError as error:
        text = f"{sdist.name} gives no version {without}: {error.message}"
        build_env.run.machine.emit(Notice(text, build_env.cell.id, warning=True))
        return
    # A project may add a label of its own, such as the date, wherever it is built by hand.
    if found and Version(Version(found).public) != version:
        message = f"{sdist.name} builds as version {found} {without}, so pip would refuse it"
        raise GpuwheelError(message, _GIVE_THE_VERSION)


def _repack(raw: Path, sdist: Path, epoch: int) -> None:
    """Repack `raw` with fixed times, owners and order, so every machine makes the same file."""
    with (
        tarfile.open(raw) as source,
        gzip.GzipFile(sdist, "wb", mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as target,
    ):
        for member in sorted(source.getmembers(), key=lambda member: member.name):
            plain = tarfile.TarInfo(member.name)
            plain.type = member.type
            plain.size = member.size
            plain.linkname = member.linkname
            plain.mtime = epoch
            plain.mode = 0o755 if member.mode & stat.S_IXUSR else 0o644
            content = source.extractfile(member) if member.isfile() else None
            target.addfile(plain, content)
