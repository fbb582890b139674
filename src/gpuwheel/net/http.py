"""Downloads whole files, pages, and parts of a remote zip file.

httpx is slow to import and most builds download nothing, so it is imported when first used.
"""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

import tenacity

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.files import replacing, sha256_of
from gpuwheel.net.network import NETWORK_FIX, NoNetwork, require_network

if TYPE_CHECKING:
    import httpx

_BLOCK = 1 << 20
_LARGEST_PAGE = 64 << 20
FIRST_PAUSE = 0.5
_ATTEMPTS = 4


class NotFound(GpuwheelError):
    """There is no file at that address."""


def new_client(timeout: httpx.Timeout, headers: Mapping[str, str] | None) -> httpx.Client:
    """Return a client that uses the proxy and the certificates that the variables name."""
    import httpx

    try:
        return httpx.Client(follow_redirects=True, timeout=timeout, headers=headers)
    except OSError as error:
        message = f"cannot read the certificates of SSL_CERT_FILE: {error.strerror or error}"
        raise UsageError(message) from None
    except (ValueError, httpx.InvalidURL):  # The error's own text may hold a password.
        message = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is no http(s):// or socks5:// address"
        raise UsageError(message) from None


def _is_transient(error: BaseException) -> bool:
    import httpx

    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in (408, 429)
    # A failure to connect is not retried: it mostly means that there is no network.
    broken_off = (httpx.ReadError, httpx.ReadTimeout, httpx.WriteError, httpx.RemoteProtocolError)
    return isinstance(error, broken_off)


def _retrying() -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        wait=tenacity.wait_exponential(FIRST_PAUSE),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )


@contextmanager
def _client(url: str) -> Iterator[httpx.Client]:
    """Yield a client, and turn its failures into errors that name the file.

    No message holds the whole address, which may include a password.
    """
    import httpx

    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise UsageError(f"that is not a valid address: {error}") from None
    name = parts.path.rstrip("/").rpartition("/")[2] or "the page"
    require_network(name)
    headers = {"Accept-Encoding": "identity"}
    try:
        with new_client(httpx.Timeout(120), headers) as client:
            yield client
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        message = f"cannot download {name}: HTTP {status}"
        if status in (403, 404):  # A bucket that cannot be listed answers 403 for a missing file.
            raise NotFound(message) from None
        raise GpuwheelError(message) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        message = f"cannot download {name} from {parts.hostname}: {error}"
        raise NoNetwork(message, NETWORK_FIX) from None


def _local_path(file_url: str) -> Path:
    return Path(url2pathname(urlsplit(file_url).path))


def download(url: str, target: Path, sha256: str = "") -> None:
    """Download `url`. `target` appears only when it is complete and has `sha256`, if given."""
    with replacing(target) as partial:
        if url.startswith("file:"):
            source = _local_path(url)
            if not source.is_file():
                raise NotFound(f"there is no file {source}")
            shutil.copyfile(source, partial)
        else:
            with _client(url) as client:
                _retrying()(_save, client, url, partial)
        if sha256 and (actual := sha256_of(partial)) != sha256:
            raise GpuwheelError(f"{target.name} has the sha256 {actual}, but {sha256} was expected")


def _save(client: httpx.Client, url: str, target: Path) -> None:
    with client.stream("GET", url) as response, target.open("wb") as file:
        for chunk in response.raise_for_status().iter_raw():
            file.write(chunk)


def read_page(url: str, headers: Mapping[str, str] | None = None) -> tuple[str, bytes]:
    """Return the page's address after any redirect, and its contents."""
    headers = {"Accept": "text/html, */*;q=0.5", "Accept-Encoding": "gzip", **(headers or {})}
    with _client(url) as client:
        return _retrying()(_read_page, client, url, headers)


def _read_page(client: httpx.Client, url: str, headers: Mapping[str, str]) -> tuple[str, bytes]:
    with client.stream("GET", url, headers=headers) as response:
        data = bytearray()
        for chunk in response.raise_for_status().iter_bytes():
            data += chunk
            if len(data) > _LARGEST_PAGE:
                raise GpuwheelError("the page is larger than the limit of 64 MiB")
        return str(response.url), bytes(data)


class _RemoteFile(io.RawIOBase):
    """A file on a web server, which is read with range requests."""

    def __init__(self, client: httpx.Client, url: str) -> None:
        self._client = client
        self._url = url
        self._position = 0
        content_range = self._get(0, 1).headers["content-range"]  # It reads "bytes 0-0/SIZE".
        self._size = int(content_range.rpartition("/")[2])

    def _get(self, start: int, length: int) -> httpx.Response:
        return _retrying()(self._get_once, start, length)

    def _get_once(self, start: int, length: int) -> httpx.Response:
        headers = {"Range": f"bytes={start}-{start + length - 1}"}
        with self._client.stream("GET", self._url, headers=headers) as reply:
            if reply.raise_for_status().status_code != HTTPStatus.PARTIAL_CONTENT:
                raise GpuwheelError("the server does not send parts of a file")
            reply.read()
            return reply

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = starts[whence] + offset
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        data = self._get(self._position, length).content
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def open_remote(url: str) -> Iterator[io.BufferedReader]:
    """Open `url` as a seekable file, of which only the parts that are read get downloaded."""
    if url.startswith("file:"):
        with _local_path(url).open("rb") as file:
            yield file
    else:
        with _client(url) as client:
            yield io.BufferedReader(_RemoteFile(client, url), _BLOCK)
