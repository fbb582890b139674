"""Finds where this gpuwheel came from, so that a workflow can install the very same one."""

import json
import re
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command, Host
from gpuwheel.sources import git

# As in https://user@host/path, ssh://user@host:22/path and user@host:path.
_HTTPS = re.compile(r"https://(?:[^/]*@)?([^/@]+)/(\S+)")
_SSH = re.compile(r"ssh://(?:[^/]*@)?([^/@:]+)(?::\d+)?/(\S+)")
_SCP = re.compile(r"(?:[^/@]+@)?([\w-]+(?:\.[\w-]+)+):(?!//)/?(\S+)")


@dataclass(frozen=True)
class Origin:
    install: str  # a version or an address, as in `ci.install`
    doubt: str = ""  # why the jobs may not get this very gpuwheel from there


def find_origin(own: Distribution, host: Host) -> Origin:
    """Read what the installer recorded (PEP 610). A bare version is the last resort."""
    record = json.loads(own.read_text("direct_url.json") or "{}")
    url = record.get("url", "")
    commit = record.get("vcs_info", {}).get("commit_id")
    origin = None
    if url.startswith("file:") and "archive_info" not in record:
        origin = _of_clone(Path(url2pathname(urlsplit(url).path)), commit, own, host)
    elif address := _https_address(url):
        origin = Origin(f"git+{address}@{commit}" if commit else address)
    doubt = f"its jobs take gpuwheel {own.version} from the package index, from whoever has that name there"
    return origin or Origin(own.version, doubt)


def _of_clone(folder: Path, commit: str | None, own: Distribution, host: Host) -> Origin | None:
    """Name the clone's commit at one of its remotes, preferably at one that has it."""

    def ask(*arguments: str) -> list[str]:
        try:
            result = host.run(Command(["git", "-C", folder, *arguments], env=git.environment()))
        except GpuwheelError:  # git is not installed
            return []
        return [] if result.status else result.stdout.decode(errors="replace").splitlines()

    if not (folder / ".git").exists():  # any repository around it is another project's
        return None
    head = ask("rev-parse", "--verify", commit or "HEAD")
    addresses = {}
    for remote in sorted(ask("remote"), key=lambda name: name != "origin"):
        address = _https_address("".join(ask("remote", "get-url", remote)))
        if address:
            addresses[remote] = address
    if not head or not addresses:
        return None

    having = [
        name
        for name in addresses
        if ask("for-each-ref", f"--contains={head[0]}", f"refs/remotes/{name}/")
    ]
    address = addresses[(having or list(addresses))[0]]
    doubt = ""
    if not having:
        doubt = f"its jobs install commit {head[0][:7]} of gpuwheel, which has not been pushed to {address}"
    elif not commit and (
        ask("status", "--porcelain", "src", "pyproject.toml") or _differs_from(folder, own)
    ):
        doubt = f"its jobs install commit {head[0][:7]} of gpuwheel, from which this one differs"
    return Origin(f"git+{address}@{head[0]}", doubt)


def _differs_from(clone: Path, own: Distribution) -> bool:
    """Whether the clone has moved on since it was installed. An editable install lists no such file."""
    for file in own.files or ():
        if file.parts[0] == "gpuwheel" and file.suffix != ".pyc":
            source = clone / "src" / file
            if not source.is_file() or source.read_bytes() != file.read_binary():
                return True
    return False


def _https_address(url: str) -> str | None:
    """A job has no ssh key, and a workflow must hold no password."""
    match = _HTTPS.fullmatch(url) or _SSH.fullmatch(url) or _SCP.fullmatch(url)
    if not match or "${{" in url:
        return None
    return f"https://{match[1]}/{match[2]}"
