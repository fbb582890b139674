"""A cache that several machines share. It is a folder, or a prefix on S3."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import expand_home, replacing
from gpuwheel.net.s3 import s3_client, split_s3


class RemoteCache(Protocol):
    """A shared place for files. Both methods raise OSError if it cannot be reached."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None: ...


@dataclass(frozen=True)
class FolderCache:
    """A cache in a folder, such as one on a network file system."""

    folder: Path

    def read(self, name: str) -> bytes | None:
        try:
            return (self.folder / name).read_bytes()
        except FileNotFoundError:
            if not self.folder.is_dir():
                raise
            return None

    def write(self, name: str, data: bytes) -> None:
        with replacing(self.folder / name) as temporary:
            temporary.write_bytes(data)


class S3Cache:
    """A cache under a prefix of an S3 bucket."""

    def __init__(self, bucket: str, prefix: str) -> None:
        self._client = s3_client(
            "a shared cache", read_timeout=30, retries={"max_attempts": 2}, max_pool_connections=32
        )
        from botocore.exceptions import BotoCoreError, ClientError

        self._errors = (BotoCoreError, ClientError)
        self._bucket = bucket
        self._prefix = prefix

    def read(self, name: str) -> bytes | None:
        try:
            response = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            return bytes(response["Body"].read())
        except self._client.exceptions.NoSuchKey:
            return None
        except self._errors as error:
            raise OSError(str(error)) from None

    def write(self, name: str, data: bytes) -> None:
        try:
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data)
        except self._errors as error:
            raise OSError(str(error)) from None


def open_remote_cache(place: str, *, writable: bool) -> RemoteCache:
    """Return the cache that `--shared-cache` names."""
    if place.startswith("s3://"):
        return S3Cache(*split_s3(place))
    if "://" in place:
        raise UsageError(f"--shared-cache takes a folder or s3://BUCKET/PREFIX, not {place}")
    folder = expand_home(Path(place)).absolute()
    if writable and folder.parent.is_dir():
        with suppress(OSError):  # A missing folder is reported when it is first used.
            folder.mkdir(exist_ok=True)
    return FolderCache(folder)
