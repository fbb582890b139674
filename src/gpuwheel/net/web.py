"""Requests to GitHub and to package servers, and the tokens that go with them."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO

import httpx

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.net.http import new_client
from gpuwheel.net.retry import TransientError, with_retries

Headers = Mapping[str, str]
Login = tuple[str, str]  # This is a user name and a password.

_SECONDARY_LIMIT_WAIT = 60  # GitHub's documentation asks for this if no header gives a time.


def read_token(*variables: str) -> str | None:
    """Return the token in the first of `variables` that is set."""
    for variable in variables:
        token = os.environ.get(variable, "").strip()  # A pasted secret often ends in a line break.
        if not token:
            continue
        # The HTTP library would refuse such a token too, but would quote it in its error.
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError(f"${variable} holds a space or a character that no token has")
        return token
    return None


def hide(text: str, secrets: Iterable[str | None]) -> str:
    """Return `text` with *** in place of each secret, since a server may echo what it was sent."""
    for secret in secrets:
        if secret:
            text = text.replace(secret, "***")
    return text


class Refused(GpuwheelError):
    """The service rejected a request, and would do so again."""

    def __init__(self, message: str, fix: str, status: int) -> None:
        super().__init__(message, fix)
        self.status = status


class Service:
    """A web API, whose errors never show `secret`. `fix` is the advice if access is denied."""

    def __init__(
        self, title: str, secret: str | None, fix: str, headers: Headers | None = None
    ) -> None:
        self._title = title
        self._secret = secret
        self._fix = fix
        timeout = httpx.Timeout(300, connect=10)
        self._client = new_client(timeout, headers)

    def request(
        self,
        method: str,
        url: str,
        *,
        headers: Headers | None = None,
        json: object = None,
        content: BinaryIO | None = None,
        auth: Login | None = None,
    ) -> httpx.Response:
        """Send a request once. Only the caller knows what to check before repeating a write."""
        with self._reply(method, url, headers, auth, json, content) as reply:
            reply.read()
            return reply

    def get(
        self, url: str, *, headers: Headers | None = None, auth: Login | None = None
    ) -> httpx.Response | None:
        """Send a GET with retries, and return None if the answer is 404."""
        try:
            return with_retries(lambda: self.request("GET", url, headers=headers, auth=auth))
        except Refused as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise
            return None

    def sha256(self, url: str, *, headers: Headers | None = None, auth: Login | None = None) -> str:
        """Return the sha256 of the file at `url`, without keeping the file."""

        def attempt() -> str:
            digest = hashlib.sha256()
            with self._reply("GET", url, headers, auth) as reply:
                for chunk in reply.iter_bytes():
                    digest.update(chunk)
            return digest.hexdigest()

        return with_retries(attempt)

    @contextmanager
    def _reply(
        self,
        method: str,
        url: str,
        headers: Headers | None,
        auth: Login | None,
        json: object = None,
        content: BinaryIO | None = None,
    ) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(
                method, url, headers=headers, auth=auth, json=json, content=content
            ) as reply:
                if not reply.is_success:
                    raise self._failure(reply)
                yield reply
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
            raise UsageError(self._cannot_reach(error)) from None
        except httpx.HTTPError as error:
            raise TransientError(self._cannot_reach(error)) from None

    def _cannot_reach(self, error: Exception) -> str:
        return hide(f"cannot reach {self._title}: {error}", [self._secret])

    def _failure(self, reply: httpx.Response) -> GpuwheelError:
        """Return a TransientError if the request is worth repeating, and Refused otherwise."""
        body = " ".join(reply.read().decode(errors="replace").split())
        body = hide(body, [self._secret])[:300]
        status = reply.status_code
        request = f"{reply.request.method} {reply.request.url.path}"
        message = f"{self._title} answered {request} with {status}: {body}"
        wait = _requested_wait(reply.headers)
        if wait is None and "secondary rate limit" in body.lower():
            wait = _SECONDARY_LIMIT_WAIT
        is_rate_limited = status == 429 or (status == 403 and wait is not None)
        if status >= 500 or status == 408 or is_rate_limited:
            return TransientError(message, wait or 0)
        fix = self._fix if status in (401, 403, 404) else ""
        return Refused(message, fix, status)


def _requested_wait(headers: httpx.Headers) -> float | None:
    """Return how many seconds the headers ask a client to wait, if they say."""
    retry_after = headers.get("retry-after", "")
    if retry_after.isdecimal():
        return float(retry_after)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0, int(reset) - time.time())
    return None
