"""A store that several machines share: a folder, or a prefix on S3."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import replacing


class Shelf(Protocol):
    """Both methods raise OSError when the place cannot be reached."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None: ...


@dataclass(frozen=True)
class FolderShelf:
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


def s3_client(purpose: str, **config: object) -> Any:
    """Credentials, the region and the endpoint come from the usual AWS variables and files."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise UsageError(f"{purpose} on S3 needs boto3", "Install gpuwheel with its `s3` extra.") from None
    try:
        return boto3.client("s3", config=Config(connect_timeout=5, **config))
    except (BotoCoreError, ValueError) as error:
        raise UsageError(f"the AWS settings are unusable: {error}") from None


def split_s3(place: str) -> tuple[str, str]:
    """The bucket, and a prefix that is empty or ends with a slash."""
    bucket, _, prefix = place.removeprefix("s3://").partition("/")
    return bucket, f"{prefix.strip('/')}/".lstrip("/")


class S3Shelf:
    def __init__(self, bucket: str, prefix: str) -> None:
        self._client = s3_client(
            "a shared cache", read_timeout=30, retries={"max_attempts": 2}, max_pool_connections=32
        )
        from botocore.exceptions import BotoCoreError, ClientError

        self._errors = (BotoCoreError, ClientError)
        self._bucket, self._prefix = bucket, prefix

    def read(self, name: str) -> bytes | None:
        try:
            return bytes(self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read())
        except self._client.exceptions.NoSuchKey:
            return None
        except self._errors as error:
            raise OSError(str(error)) from None

    def write(self, name: str, data: bytes) -> None:
        try:
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data)
        except self._errors as error:
            raise OSError(str(error)) from None


def open_shelf(place: str, *, writable: bool) -> Shelf:
    if place.startswith("s3://"):
        return S3Shelf(*split_s3(place))
    if "://" in place:
        raise UsageError(f"--shared-cache takes a folder or s3://BUCKET/PREFIX, not {place}")
    folder = Path(place).expanduser().absolute()
    if writable and folder.parent.is_dir():
        with suppress(OSError):  # then it is reported at its first use
            folder.mkdir(exist_ok=True)
    return FolderShelf(folder)
