"""Turns the `url` of a target into a folder or a bucket."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from gpuwheel import ci_service
from gpuwheel.core.files import expand_home
from gpuwheel.publish.storage.base import Storage
from gpuwheel.publish.storage.folder import FolderStorage
from gpuwheel.publish.storage.role import Role
from gpuwheel.publish.storage.s3 import S3Storage
from gpuwheel.settings.targets import TargetSettings


def locate(url: str, base: Path) -> str:
    """Return the one spelling of a folder or an S3 prefix. A relative folder starts at `base`."""
    if url.startswith("s3://"):
        return url.rstrip("/")
    if url.startswith("file://"):
        url = unquote(url.removeprefix("file://"))
    return str((base / expand_home(Path(url))).resolve())


def storage_opener(table: TargetSettings, base: Path) -> Callable[[str], Storage]:
    """Return a function that opens a `url` of this target. Its buckets share one AWS role."""
    provider = ci_service.identity_provider()
    role = None
    if table.aws_role and provider:
        role = Role(table.aws_role, table.aws_region, provider)

    def open_storage(url: str) -> Storage:
        if url.startswith("s3://"):
            return S3Storage(url, table.acl, table.aws_region, role)
        return FolderStorage(Path(locate(url, base)))

    return open_storage
