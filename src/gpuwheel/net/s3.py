"""Opens S3, for the shared cache and for publishing."""

from typing import Any

from gpuwheel.core.errors import UsageError


def s3_client(purpose: str, **config: object) -> Any:
    """Return a client with the credentials, region and endpoint of the usual AWS settings."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        fix = "Install gpuwheel with its `s3` extra."
        raise UsageError(f"{purpose} on S3 needs boto3", fix) from None
    try:
        # boto3.client would use the default session, which threads cannot share.
        return boto3.Session().client("s3", config=Config(connect_timeout=5, **config))
    except (BotoCoreError, ValueError) as error:
        raise UsageError(f"the AWS settings are unusable: {error}") from None


def split_s3(place: str) -> tuple[str, str]:
    """Return the bucket, and a prefix that is empty or ends with a slash."""
    bucket, _, prefix = place.removeprefix("s3://").partition("/")
    return bucket, f"{prefix.strip('/')}/".lstrip("/")
