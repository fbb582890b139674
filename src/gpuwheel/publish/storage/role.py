"""Credentials for AWS from the identity of a job of GitHub Actions, with no stored secret."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from gpuwheel.core.errors import GpuwheelError, UsageError

_REQUEST_URL = "ACTIONS_ID_TOKEN_REQUEST_URL"
_MARGIN = timedelta(
    minutes=20
)  # AWS looks at them as a request starts, and a request may be retried for a while
_TRUST = "Check that the role trusts GitHub's OIDC provider for this repository and ref."


class Role:
    def __init__(self, arn: str, region: str | None) -> None:
        self._arn, self._region = arn, region
        self._client: Any = None
        self._ends = datetime.min.replace(tzinfo=UTC)

    @staticmethod
    def is_possible() -> bool:
        return bool(os.environ.get(_REQUEST_URL))

    def client(self, config: Mapping[str, Any]) -> Any:
        """For S3. It is made again when its credentials, which last an hour, are about to end."""
        import boto3
        from botocore.config import Config

        if datetime.now(UTC) + _MARGIN > self._ends:
            given = self._assume()
            self._client = boto3.client(
                "s3",
                aws_access_key_id=given["AccessKeyId"],
                aws_secret_access_key=given["SecretAccessKey"],
                aws_session_token=given["SessionToken"],
                config=Config(connect_timeout=5, **config),
            )
            self._ends = given["Expiration"]
        return self._client

    def _assume(self) -> Any:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        from gpuwheel.net.web import hide

        token, name = (
            _identity(),
            re.sub(r"[^\w-]", "", f"gpuwheel-{os.environ.get('GITHUB_RUN_ID', '')}"),
        )
        config = Config(signature_version=UNSIGNED, region_name=self._region, connect_timeout=5)
        try:
            reply = boto3.client("sts", config=config).assume_role_with_web_identity(
                RoleArn=self._arn, RoleSessionName=name, WebIdentityToken=token
            )
        except (BotoCoreError, ClientError) as error:
            raise GpuwheelError(
                hide(f"cannot assume {self._arn}: {error}", [token]), _TRUST
            ) from None
        return reply["Credentials"]


def _identity() -> str:
    from gpuwheel.net.web import Service, read_token  # httpx is slow to import

    secret, fix = read_token("ACTIONS_ID_TOKEN_REQUEST_TOKEN"), "Give the job `id-token: write`."
    service = Service(
        "GitHub's token service", secret, fix, headers={"Authorization": f"Bearer {secret}"}
    )
    url = os.environ[_REQUEST_URL]
    reply = service.get(f"{url}{'&' if '?' in url else '?'}audience=sts.amazonaws.com")
    with suppress(ValueError, LookupError, TypeError):
        if reply:
            return str(reply.json()["value"])
    raise UsageError("GitHub gave this job no identity token", fix)
