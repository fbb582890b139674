"""Fetches a source, and takes the snapshot of it from which all cells are built."""

import codecs
import gzip
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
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
from gpuwheel.net.uv import Package, Uv, with_further_indexes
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


def fetch(
    location: Location, scratch: Path, uv: Uv, warn: Callable[[str], None] = lambda _text: None
) -> Path:
    """Return the source's top folder: the user's own, or one that is fetched into `scratch`."""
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
            sha256 = parse_qs(urlsplit(url).fragment).get("sha256", [""])[0]
            try:
                return _download(url, sha256, scratch, uv)
            except GpuwheelError as error:  # the address is the user's input
                raise UsageError(error.message, error.fix) from None
        case Requirement():
            package = _find_sdist(location, uv, warn)
            return _download(package.url, package.sha256, scratch, uv)


def _download(url: str, sha256: str, scratch: Path, uv: Uv) -> Path:
    """Download and unpack an sdist. If its digest is known, it is cached for later runs."""
    folder = scratch
    if re.fullmatch(r"[0-9a-f]{64}", sha256):
        folder = uv.cache / "gpuwheel-sdists" / sha256
    name = Path(unquote(urlsplit(url).path)).name
    if not Path(name).suffix:  # the file's name may be in the query
        name = "sdist.archive"
    archive = folder / name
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
    # The mark goes before git sees the copy, so that this is no change. But a patch may expect it.
    if not patches:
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
    """Remove a byte order mark, which no build backend can read past."""
    data = file.read_bytes() if file.is_file() else b""
    if data.startswith(codecs.BOM_UTF8):
        file.write_bytes(data.removeprefix(codecs.BOM_UTF8))


def _find_sdist(requirement: Requirement, uv: Uv, warn: Callable[[str], None]) -> Package:
    # Declaring the metadata keeps uv from running a setup.py that needs torch and nvcc.
    config = ["[[dependency-metadata]]", f'name = "{requirement.name}"', "requires-dist = []"]
    # The Python that runs gpuwheel must not limit the choice, as the project is built for others.
    # uv ignores upper bounds, and 3.99 meets any lower one.
    options = ["--no-deps", "--no-binary=:all:", "--python-version=3.99"]
    options.append(f"--python={sys.executable}")  # Or uv would try every Python on PATH for 3.99.
    wanted = f"{requirement.name}{requirement.specifier}"

    def resolve(indexes: Sequence[str]) -> Package:
        return uv.resolve([wanted], options, config=config, indexes=indexes)[0]

    try:
        return with_further_indexes(resolve, warn)
    except CommandError as error:
        if "No solution found" not in error.output:
            raise
        raise UsageError(
            f"there is no folder {wanted}, and the package index has no sdist of it",
            "Check the name and version, or build from the repository: git+URL@REVISION",
        ) from None


def _unpack(archive: Path, target: Path) -> Path:
    """Unpack an sdist into `target`, and return its top folder."""
    try:
        # A tar file that ends with a zip file also passes for one.
        if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
            _unzip(archive, target)
        else:
            _untar(archive, target)
    except _DAMAGED as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UsageError(f"{archive.name} is not a usable sdist: {reason}") from None
    entries = list(target.glob("*"))
    if not entries:
        raise UsageError(f"{archive.name} is not a usable sdist: it is empty")
    if len(entries) == 1 and entries[0].is_dir():
        return entries[0]
    return target


def _unzip(archive: Path, target: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            path = Path(zipped.extract(member, target))
            mode = member.external_attr >> 16
            if mode & stat.S_IXUSR:
                path.chmod(0o755)


def _untar(archive: Path, target: Path) -> None:
    with tarfile.open(archive) as tarred:
        tarred.extractall(target, filter="data")
        # The checksum lies past the last member, so the rest is read too.
        while tarred.fileobj and tarred.fileobj.read(1 << 20):
            pass
