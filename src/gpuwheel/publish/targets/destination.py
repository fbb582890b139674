"""Opens the target that a [[publish]] table describes, importing only what that kind needs."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from gpuwheel.core.files import expand_home
from gpuwheel.net.uv import Uv
from gpuwheel.publish.artifact import Target
from gpuwheel.publish.storage.folder import FolderStorage, Storage
from gpuwheel.publish.storage.role import Role
from gpuwheel.publish.storage.s3 import S3Storage
from gpuwheel.publish.targets.files import FilesTarget
from gpuwheel.publish.targets.index import IndexTarget
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import TargetSettings


@dataclass(frozen=True)
class Destination:
    settings: TargetSettings
    target: Target


def locate(url: str, base: Path) -> str:
    """One spelling for each folder or prefix. A relative folder starts at `base`."""
    if url.startswith("s3://"):
        return url.rstrip("/")
    if url.startswith("file://"):
        url = unquote(url.removeprefix("file://"))
    return str((base / expand_home(Path(url))).resolve())


def open_destination(table: TargetSettings, settings: Settings, base: Path, uv: Uv) -> Destination:
    role = Role(table.aws_role, table.aws_region) if table.aws_role and Role.is_possible() else None

    def storage(url: str) -> Storage:
        if url.startswith("s3://"):
            return S3Storage(url, table.acl, table.aws_region, role)
        return FolderStorage(Path(locate(url, base)))

    if table.to == "pypi":
        from gpuwheel.publish.targets.pypi import PypiTarget

        return Destination(table, PypiTarget(table, uv))
    if table.to == "files" and table.url:
        return Destination(table, FilesTarget(table.url, storage))
    release = None
    if table.tag or not table.url:
        from gpuwheel.publish.targets.github import GithubTarget

        release = GithubTarget(table)
        if not table.url:
            return Destination(table, release)
    return Destination(
        table, IndexTarget(table, storage(table.url.text), release, stable_abi=settings.stable_abi)
    )
