"""Requests to GitHub and to package servers, and the tokens that go with them."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.net.http import new_client
from gpuwheel.net.retry import TransientError, with_retries

_SECONDARY_LIMIT_WAIT = 60  # what GitHub's documentation asks for where no header says


def read_token(*variables: str) -> str | None:
    """From the first variable that is set. A pasted secret often ends with a line break."""
    for variable in variables:
        if token := os.environ.get(variable, "").strip():
            if not re.fullmatch(
                r"[!-~]+", token
            ):  # an HTTP library would quote it in its complaint
                raise UsageError(f"${variable} holds a space or a character that no token has")
            return token
    return None


def hide(text: str, secrets: Iterable[str | None]) -> str:
    """A server may echo what it was sent."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return text


class Refused(GpuwheelError):
    def __init__(self, message: str, fix: str, status: int) -> None:
        super().__init__(message, fix)
        self.status = status


class Service:
    """`fix` is the advice for a request that is not allowed."""

    def __init__(self, title: str, secret: str | None, fix: str, **options: Any) -> None:
        self._title, self._secret, self._fix = title, secret, fix
        self._client = new_client(
            follow_redirects=True, timeout=httpx.Timeout(300, connect=10), **options
        )

    def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        """One attempt, since only the caller knows what to look at before a write is repeated."""
        with self._reply(method, url, **options) as reply:
            reply.read()
            return reply

    def get(self, url: str, **options: Any) -> httpx.Response | None:
        """None for what does not exist."""
        try:
            return with_retries(lambda: self.request("GET", url, **options))
        except Refused as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise
            return None

    def sha256(self, url: str, **options: Any) -> str:
        def attempt() -> str:
            digest = hashlib.sha256()
            with self._reply("GET", url, **options) as reply:
                for chunk in reply.iter_bytes():
                    digest.update(chunk)
            return digest.hexdigest()

        return with_retries(attempt)

    @contextmanager
    def _reply(self, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, url, **options) as reply:
                if not reply.is_success:
                    raise self._failure(reply)
                yield reply
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
            raise UsageError(hide(f"cannot reach {self._title}: {error}", [self._secret])) from None
        except httpx.HTTPError as error:
            raise TransientError(
                hide(f"cannot reach {self._title}: {error}", [self._secret])
            ) from None

    def _failure(self, reply: httpx.Response) -> GpuwheelError:
        said = hide(" ".join(reply.read().decode(errors="replace").split()), [self._secret])[:300]
        request, status = reply.request, reply.status_code
        message = (
            f"{self._title} answered {request.method} {request.url.path} with {status}: {said}"
        )
        wait = _asked_wait(reply.headers)
        if wait is None and "secondary rate limit" in said.lower():
            wait = _SECONDARY_LIMIT_WAIT
        if status >= 500 or status in (408, 429) or (status == 403 and wait is not None):
            return TransientError(message, wait or 0)
        return Refused(message, self._fix * (status in (401, 403, 404)), status)


def _asked_wait(headers: httpx.Headers) -> float | None:
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and (reset := headers.get("x-ratelimit-reset", "")).isdecimal()
    ):
        return max(0, int(reset) - time.time())
    return None
