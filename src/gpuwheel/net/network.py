"""The way to the network: whether it may be used, through what, and how its absence shows."""

import os
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, Host, run_checked

NETWORK_FIX = "Check the connection, HTTPS_PROXY and SSL_CERT_FILE. `build --offline` uses only what is cached."
_OFFLINE_FIX = "Run the same command once with a network, and without --offline."
_OFFLINE = (
    "UV_OFFLINE"  # uv's own, so it also reaches a build's uv, and the gpuwheel in a container
)
# In the words of uv, rattler and git.
_UNREACHABLE = re.compile(
    r"(?i)dns error|name resolution|could not resolve (host|proxy)|(could not|failed to|couldn't) connect"
    r"|connect(ion)? (error|refused|reset|timed out)|network is unreachable|tunnel error|error sending request"
    r"|invalid peer certificate|SSL certificate problem"
)
_NOT_CACHED = re.compile(
    r"(?i)not found in the cache|network\s+(connectivity\s+)?(is|was)\s+disabled"
)
# uv, rattler and httpx each read only the first name.
_SYNONYMS = {
    "SSL_CERT_FILE": ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    "UV_INDEX_URL": ("PIP_INDEX_URL",),  # the older of uv's two names, which yields to the other
}


class NoNetwork(GpuwheelError):
    """Something has to be fetched, and cannot be."""


def adopt_synonyms(environ: MutableMapping[str, str] = os.environ) -> None:
    for name, others in _SYNONYMS.items():
        if name not in environ and (value := next(filter(None, map(environ.get, others)), None)):
            environ[name] = value


def is_offline() -> bool:
    return os.environ.get(_OFFLINE, "").lower() in ("1", "true", "yes", "on")


@contextmanager
def offline(is_wanted: bool) -> Iterator[None]:
    if not is_wanted or is_offline():
        yield
        return
    os.environ[_OFFLINE] = "1"
    try:
        yield
    finally:
        del os.environ[_OFFLINE]


def require_network(title: str) -> None:
    if is_offline():
        raise NoNetwork(f"{title} is not cached, and cannot be fetched offline", _OFFLINE_FIX)


def run_fetching(host: Host, command: Command, what: str) -> str:
    """As `run_checked`, for a program that may need the network."""
    try:
        return run_checked(host, command, what)
    except CommandError as error:
        raise lack_of_network(error.output, what) or error from None


def lack_of_network(output: str, what: str) -> NoNetwork | None:
    if _NOT_CACHED.search(output):
        return NoNetwork(f"{what} failed, since not all of it is cached", _OFFLINE_FIX)
    if not (lines := list(filter(_UNREACHABLE.search, output.splitlines()))):
        return None
    reason = re.sub(r"//[^/\s]*@", "//", lines[-1])  # the last has the root cause
    reason = re.sub(r"^\W*(Caused by|cause|fatal|\w+Error):\s*|^\W+", "", reason)[:300]
    return NoNetwork(f"{what} failed, since the network cannot be reached: {reason}", NETWORK_FIX)
