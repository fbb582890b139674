"""Storage under a prefix on S3. Every write is conditional, so publishers need no lock."""

import base64
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.net.retry import TransientError, WriteConflict, with_retries
from gpuwheel.net.s3 import s3_client, split_s3
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.storage.base import Stored
from gpuwheel.publish.storage.role import Role

_T = TypeVar("_T")

# The scripts of PyTorch's index look for an object's sha256 under this name.
_DIGEST = "checksum-sha256"
_FIXES = {
    "NoSuchBucket": "Create the bucket, or correct `url`.",
    "AccessControlListNotSupported": (
        "The bucket has ACLs switched off. Remove `acl`, and use a bucket policy."
    ),
}
_ACCESS_FIX = "Check the AWS credentials. They need s3:ListBucket, s3:GetObject and s3:PutObject."


class _Absent(Exception):
    """There is no such object."""


class _Taken(Exception):
    """The condition of a write did not hold."""


class S3Storage:
    """A `Storage` in a bucket. Without `role`, it uses the usual AWS credentials."""

    def __init__(
        self, url: str, acl: str | None, region: str | None = None, role: Role | None = None
    ) -> None:
        self._bucket, self._prefix = split_s3(url)
        self.title = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        self._acl = {"ACL": acl} if acl else {}
        # boto3 must not retry: `with_retries` does, since it also covers reading a body.
        self._config = {
            "read_timeout": 120,
            "retries": {"total_max_attempts": 1},
            "region_name": region,
        }
        self._own_client = s3_client("publishing", **self._config)
        self._role = role
        import boto3
        from botocore import UNSIGNED

        with self._translated("find credentials for"):
            self._is_anonymous = not role and boto3.Session().get_credentials() is None
        if self._is_anonymous:  # A public bucket can still be read.
            self._own_client = s3_client("publishing", signature_version=UNSIGNED, **self._config)

    @property
    def _client(self) -> Any:
        if self._role:
            return self._role.client(self._config)
        return self._own_client

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        """Turn the errors of boto3 in the block into ours."""
        from botocore import exceptions

        failed = f"cannot {action} {self.title}"
        try:
            yield
        except exceptions.ClientError as error:
            raise _error_for(error.response, failed) from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        ) as error:
            raise TransientError(f"{failed}: {error}") from None
        except exceptions.BotoCoreError as error:
            raise UsageError(f"{failed}: {error}") from None

    def _call(self, action: str, name: str, request: Callable[..., _T]) -> _T:
        """Call `request` with the bucket and key of `name`, and retry transient failures."""

        def attempt() -> _T:
            with self._translated(f"{action} {name or 'the page'} in"):
                return request(Bucket=self._bucket, Key=self._prefix + name)

        return with_retries(attempt)

    def read(self, name: str) -> Stored | None:
        def get(**where: str) -> Stored:
            reply = self._client.get_object(**where)
            return Stored(reply["Body"].read(), reply["ETag"])

        with suppress(_Absent):
            return self._call("read", name, get)
        return None

    def swap(self, name: str, data: bytes, old: Stored | None) -> None:
        condition = {"IfMatch": old.version} if old else {"IfNoneMatch": "*"}
        content_type = "application/json" if name.endswith(".json") else "text/html; charset=utf-8"
        fields = {
            "Body": data,
            "ContentType": content_type,
            "CacheControl": "no-cache",
            **condition,
            **self._acl,
        }
        try:
            self._call("write", name, partial(self._client.put_object, **fields))
        except (_Taken, _Absent):
            raise WriteConflict(f"other publishers keep changing {name} in {self.title}") from None

    def sha256(self, name: str) -> str | None:
        def digest(**where: str) -> str:
            known = self._client.head_object(**where)["Metadata"].get(_DIGEST)
            if known:
                return str(known)
            found = hashlib.sha256()  # Another tool uploaded the object, so it has to be read.
            for chunk in self._client.get_object(**where)["Body"].iter_chunks(1 << 20):
                found.update(chunk)
            return found.hexdigest()

        with suppress(_Absent):
            return self._call("read", name, digest)
        return None

    def create(self, name: str, artifact: Artifact) -> bool:
        checksum = base64.b64encode(bytes.fromhex(artifact.sha256)).decode()
        fields = {"ChecksumSHA256": checksum, "Metadata": {_DIGEST: artifact.sha256}, **self._acl}

        def upload(copy: Path, **where: str) -> None:
            with copy.open("rb") as file:  # boto3's managed upload takes no condition.
                self._client.put_object(Body=file, IfNoneMatch="*", **where, **fields)

        try:
            with artifact.checked() as copy:
                self._call("write", name, partial(upload, copy))
        except _Taken:
            return False
        return True

    def delete(self, name: str) -> None:
        with suppress(_Absent):
            self._call("delete", name, self._client.delete_object)

    def listing(self) -> list[str]:
        def names(**_: str) -> list[str]:
            lister = self._client.get_paginator("list_objects_v2")
            pages = lister.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/")
            found = []
            for page in pages:
                for item in page.get("Contents", ()):
                    found.append(item["Key"].removeprefix(self._prefix))
            return found

        return self._call("list", "the files", names)

    def page_names(self, folder: str) -> Sequence[str]:
        """Return `folder/index.html`, and `folder/` itself unless it is the top of the bucket.

        Only a website endpoint, which has no HTTPS, answers `folder/` with its index.html.
        """
        if not self._prefix and not folder:
            return ["index.html"]
        return [folder, f"{folder}index.html"]

    def require_access(self) -> None:
        if self._is_anonymous:
            raise UsageError(
                f"there are no AWS credentials for {self.title}",
                "Set the AWS variables, or a profile. "
                "`aws-role` needs a CI job with `id-token: write`.",
            )
        self.listing()  # A HEAD request cannot tell a missing bucket from a missing file.


def _error_for(response: Mapping[str, Any], failed: str) -> Exception:
    """Return the exception for an error response of S3. `failed` starts its message."""
    code = response["Error"].get("Code")
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    message = f"{failed}: {response['Error'].get('Message')} ({code})"
    if code in ("NoSuchKey", "404"):
        return _Absent()
    if status >= 500 or status == 429 or code in ("RequestTimeout", "ConditionalRequestConflict"):
        return TransientError(message)
    if status == 412:
        return _Taken()
    if code in _FIXES:
        return GpuwheelError(message, _FIXES[code])
    if status == 403:
        return GpuwheelError(message, _ACCESS_FIX)
    return GpuwheelError(message)
