"""Turns a Location into a folder, and that folder into the snapshot from which all cells are built."""

import codecs
import gzip
import re
import sys
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import Requirement

from gpuwheel import ci_service
from gpuwheel.core.errors import CommandError, GpuwheelError, UsageError
from gpuwheel.core.host import Host
from gpuwheel.core.tree import copy_tree
from gpuwheel.net.http import download
from gpuwheel.net.uv import Package, Uv
from gpuwheel.sources import git, repository
from gpuwheel.sources.location import Folder, Git, Location, Sdist, SdistUrl
from gpuwheel.sources.project import project_folder

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12's Python, which has no filter to keep members inside the folder
    from backports import tarfile

_DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    FileNotFoundError,
)


@dataclass(frozen=True)
class Snapshot:
    """A private, patched copy of the source. Edits to the original no longer reach the run."""

    top: Path  # `root`, or the top of the git repository that `root` is a folder of
    root: Path
    subdirectory: Path
    commit: str | None
    ref: str | None  # the branch or tag

    def root_in(self, copy: Path) -> Path:
        """Return where the source lies in a copy of `top`."""
        return copy / self.root.relative_to(self.top)

    def copy_to(self, target: Path) -> Path:
        """Make a copy to work in, and return where the source lies in it."""
        copy_tree(self.top, target)
        return self.root_in(target)

    @property
    def folder(self) -> Path:
        return self.root / self.subdirectory


def fetch(location: Location, scratch: Path, uv: Uv) -> Path:
    """The top folder of the source at `location`: the user's own for a Folder, else one below `scratch`."""
    scratch.mkdir(parents=True, exist_ok=True)
    match location:
        case Folder(path):
            return path
        case Git():
            git.clone(uv.host, location, scratch / "checkout")
            return scratch / "checkout"
        case Sdist(path):
            return _unpack(path, scratch / "sdist")
        case SdistUrl(url):
            try:
                return _download(
                    url, parse_qs(urlsplit(url).fragment).get("sha256", [""])[0], scratch, uv
                )
            except (
                GpuwheelError
            ) as error:  # the address is the user's input, like that of a repository
                raise UsageError(error.message, error.fix) from None
        case Requirement():
            package = _find_sdist(location, uv)
            return _download(package.url, package.sha256, scratch, uv)


def _download(url: str, sha256: str, scratch: Path, uv: Uv) -> Path:
    """An archive whose digest is known is kept, for later runs and for --offline."""
    folder = (
        uv.cache / "gpuwheel-sdists" / sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else scratch
    )
    name = Path(unquote(urlsplit(url).path)).name
    archive = folder / (
        name if Path(name).suffix else "sdist.archive"
    )  # the name may be in the query
    if not archive.is_file():
        download(url, archive, sha256)
    return _unpack(archive, scratch / "sdist")


def take_snapshot(
    host: Host,
    root: Path,
    target: Path,
    *,
    subdirectory: str,
    patches: Sequence[Path],
    without: Collection[Path],
    is_users_folder: bool = True,
) -> Snapshot:
    """Copy the source at `root`. Only a user's own folder can be part of a repository above it."""
    is_sdist = (root / "PKG-INFO").is_file()
    top = repository.top_of(root) if is_users_folder and not is_sdist else root
    copy = target / root.relative_to(top)
    copy_tree(root, copy, without=without, leftovers=False, repositories=False)
    if not patches:  # now, so that it does not count as a change. A patch may expect the mark
        _drop_bom(project_folder(copy, subdirectory) / "pyproject.toml")
    repository.copy_repositories(host, top, target, root)
    for patch in patches:
        git.apply_patch(host, copy, patch)
    folder = project_folder(copy, subdirectory)
    _drop_bom(folder / "pyproject.toml")
    commit = repository.commit_of(host, target)
    ref = ci_service.event().ref_name or None
    if commit and not ref:
        ref = repository.ref_of(host, target)
    return Snapshot(target, copy, folder.relative_to(copy.resolve()), commit, ref)


def _drop_bom(file: Path) -> None:
    """No build backend can read past one."""
    if file.is_file() and (data := file.read_bytes()).startswith(codecs.BOM_UTF8):
        file.write_bytes(data.removeprefix(codecs.BOM_UTF8))


def _find_sdist(requirement: Requirement, uv: Uv) -> Package:
    # Declaring the metadata keeps uv from running a setup.py that needs torch and nvcc. The Python
    # that runs gpuwheel is not the one that the project is built for, so it must not limit the choice:
    # uv ignores upper bounds, and 3.99 meets any lower one.
    config = ["[[dependency-metadata]]", f'name = "{requirement.name}"', "requires-dist = []"]
    wanted = f"{requirement.name}{requirement.specifier}"
    try:
        return uv.resolve(
            [wanted], ["--no-deps", "--no-binary=:all:", "--python-version=3.99"], config=config
        )[0]
    except CommandError as error:
        if "No solution found" not in error.output:
            raise
        raise UsageError(
            f"there is no folder {wanted}, and the package index has no sdist of it",
            "Check the name and version, or build from the repository: git+URL@REVISION",
        ) from None


def _unpack(archive: Path, target: Path) -> Path:
    try:
        if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(
            archive
        ):  # a tar file may end with a zip file
            with zipfile.ZipFile(archive) as zipped:
                for member in zipped.infolist():
                    path = Path(zipped.extract(member, target))
                    if member.external_attr >> 16 & 0o100:
                        path.chmod(0o755)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(target, filter="data")
                while tarred.fileobj and tarred.fileobj.read(
                    1 << 20
                ):  # the checksum lies past the last member
                    pass
    except _DAMAGED as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UsageError(f"{archive.name} is not a usable sdist: {reason}") from None
    if not (entries := list(target.glob("*"))):
        raise UsageError(f"{archive.name} is not a usable sdist: it is empty")
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else target
