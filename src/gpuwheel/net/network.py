"""Offline mode, the network's variables, and the errors for a network that is not there."""

import os
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.net.pip_settings import adopt_pip_settings

NETWORK_FIX = (
    "Check the connection, HTTPS_PROXY and SSL_CERT_FILE. "
    "`build --offline` uses only what is cached."
)
_OFFLINE_FIX = "Run the same command once with a network, and without --offline."
# This is uv's own variable, so it also reaches a build's uv and the gpuwheel in a container.
_OFFLINE = "UV_OFFLINE"
# These are the words in which uv, rattler and git report that a host cannot be reached.
_UNREACHABLE = re.compile(
    r"(?i)dns error|name resolution|could not resolve (host|proxy)"
    r"|(could not|failed to|couldn't) connect|connect(ion)? (error|refused|reset|timed out)"
    r"|network is unreachable|tunnel error|error sending request"
    r"|invalid peer certificate|SSL certificate problem"
)
_NOT_CACHED = re.compile(
    r"(?i)not found in the cache|network\s+(connectivity\s+)?(is|was)\s+disabled"
)
# uv, rattler and httpx each read only the key, so the other names are copied to it.
_SYNONYMS = {
    "SSL_CERT_FILE": ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    "SSL_CLIENT_CERT": ("PIP_CLIENT_CERT",),
    "UV_INSECURE_HOST": ("PIP_TRUSTED_HOST",),
}


class NoNetwork(GpuwheelError):
    """Something has to be fetched, and cannot be."""

    output = ""  # This is what the program that could not fetch it has printed.


def adopt_synonyms(environ: MutableMapping[str, str] = os.environ) -> None:
    """Let what users have set for pip, requests or curl apply to our tools too."""
    _copy_synonyms(environ)  # Any variable wins over pip's files.
    adopt_pip_settings(environ)
    _copy_synonyms(environ)


def _copy_synonyms(environ: MutableMapping[str, str]) -> None:
    for name, synonyms in _SYNONYMS.items():
        for synonym in synonyms:
            if environ.get(synonym):
                environ.setdefault(name, environ[synonym])


def is_offline() -> bool:
    return os.environ.get(_OFFLINE, "").lower() in ("1", "true", "yes", "on")


@contextmanager
def offline(is_wanted: bool) -> Iterator[None]:
    """Keep the block, and every program that it starts, off the network if `is_wanted`."""
    if not is_wanted or is_offline():
        yield
        return
    os.environ[_OFFLINE] = "1"
    try:
        yield
    finally:
        del os.environ[_OFFLINE]


def require_network(title: str) -> None:
    """Raise NoNetwork in offline mode. `title` names what would be fetched."""
    if is_offline():
        raise NoNetwork(f"{title} is not cached, and cannot be fetched offline", _OFFLINE_FIX)


def run_fetching(host: Host, command: Command, what: str) -> str:
    """Run a program as `run_checked` does, but raise NoNetwork if it failed for lack of one."""
    try:
        return run_checked(host, command, what)
    except CommandError as error:
        no_network = lack_of_network(error.output, what)
        if not no_network:
            raise
        no_network.output = error.output
        raise no_network from None


def lack_of_network(output: str, what: str) -> NoNetwork | None:
    """Return the error to raise if a program's output shows that it had no network."""
    if _NOT_CACHED.search(output):
        return NoNetwork(f"{what} failed, since not all of it is cached", _OFFLINE_FIX)
    lines = [line for line in output.splitlines() if _UNREACHABLE.search(line)]
    if not lines:
        return None
    # The last line has the root cause. It loses any credentials, and then the program's prefix.
    reason = re.sub(r"//[^/\s]*@", "//", lines[-1])
    reason = re.sub(r"^\W*(Caused by|cause|fatal|\w+Error):\s*|^\W+", "", reason)[:300]
    return NoNetwork(f"{what} failed, since the network cannot be reached: {reason}", NETWORK_FIX)
