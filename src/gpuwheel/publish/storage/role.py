"""Gets credentials for AWS from the identity of a CI job, with no stored secret."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from gpuwheel.ci_service.base import CiService
from gpuwheel.core.errors import GpuwheelError

# AWS checks the credentials as a request starts, and a request may be retried for a while.
_MARGIN = timedelta(minutes=20)
_TRUST_FIX = "Check that the role trusts GitHub's OIDC provider for this repository and ref."


class Role:
    """An AWS role that the job assumes with an OIDC token from `provider`."""

    def __init__(self, arn: str, region: str | None, provider: CiService) -> None:
        self._arn = arn
        self._region = region
        self._provider = provider
        self._client: Any = None
        self._expires = datetime.min.replace(tzinfo=UTC)

    def client(self, config: Mapping[str, Any]) -> Any:
        """Return an S3 client. Its credentials last an hour, so it is renewed before they end."""
        import boto3
        from botocore.config import Config

        if datetime.now(UTC) + _MARGIN > self._expires:
            credentials = self._assume()
            self._client = boto3.client(
                "s3",
                aws_access_key_id=credentials["AccessKeyId"],
                aws_secret_access_key=credentials["SecretAccessKey"],
                aws_session_token=credentials["SessionToken"],
                config=Config(connect_timeout=5, **config),
            )
            self._expires = credentials["Expiration"]
        return self._client

    def _assume(self) -> Any:
        """Exchange the job's identity token for the role's credentials."""
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        from gpuwheel.net.web import hide

        token = self._provider.identity_token("sts.amazonaws.com")
        session_name = re.sub(r"[^\w-]", "", f"gpuwheel-{self._provider.event().run_id}")
        config = Config(signature_version=UNSIGNED, region_name=self._region, connect_timeout=5)
        try:
            reply = boto3.client("sts", config=config).assume_role_with_web_identity(
                RoleArn=self._arn, RoleSessionName=session_name, WebIdentityToken=token
            )
        except (BotoCoreError, ClientError) as error:
            message = hide(f"cannot assume {self._arn}: {error}", [token])
            raise GpuwheelError(message, _TRUST_FIX) from None
        return reply["Credentials"]
