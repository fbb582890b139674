"""Finds where this gpuwheel came from, so that a workflow can install the same one."""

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

# These match https://user@host/path, ssh://user@host:22/path and user@host:path.
_HTTPS = re.compile(r"https://(?:[^/]*@)?([^/@]+)/(\S+)")
_SSH = re.compile(r"ssh://(?:[^/]*@)?([^/@:]+)(?::\d+)?/(\S+)")
_SCP = re.compile(r"(?:[^/@]+@)?([\w-]+(?:\.[\w-]+)+):(?!//)/?(\S+)")


@dataclass(frozen=True)
class Origin:
    """Where the jobs of a workflow get gpuwheel."""

    install: str  # This is a version or an address, as in `ci.install`.
    warning: str = ""  # It is set if the jobs may get a different gpuwheel from there.


def find_origin(own: Distribution, host: Host) -> Origin:
    """Read what the installer recorded (PEP 610). A bare version is the last resort."""
    record = json.loads(own.read_text("direct_url.json") or "{}")
    url = record.get("url", "")
    commit = record.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:") and "archive_info" not in record:
        origin = _origin_of_clone(Path(url2pathname(urlsplit(url).path)), commit, own, host)
        if origin:
            return origin
    elif address := _https_address(url):
        return Origin(f"git+{address}@{commit}" if commit else address)
    warning = (
        f"its jobs take gpuwheel {own.version} from the package index, "
        "from whoever has that name there"
    )
    return Origin(own.version, warning)


def _origin_of_clone(
    folder: Path, commit: str | None, own: Distribution, host: Host
) -> Origin | None:
    """Return the clone's commit at one of its remotes, preferably at one that has the commit."""

    def git_lines(*arguments: str) -> list[str]:
        try:
            result = host.run(Command(["git", "-C", folder, *arguments], env=git.environment()))
        except GpuwheelError:  # Git is not installed.
            return []
        if result.status:
            return []
        return result.stdout.decode(errors="replace").splitlines()

    if not (folder / ".git").exists():  # Any repository around the folder is another project's.
        return None
    heads = git_lines("rev-parse", "--verify", commit or "HEAD")
    addresses = {}
    for remote in sorted(git_lines("remote"), key=lambda name: name != "origin"):
        address = _https_address("".join(git_lines("remote", "get-url", remote)))
        if address:
            addresses[remote] = address
    if not heads or not addresses:
        return None

    head = heads[0]
    installs = f"its jobs install commit {head[:7]} of gpuwheel"
    for remote, address in addresses.items():
        if not git_lines("for-each-ref", f"--contains={head}", f"refs/remotes/{remote}/"):
            continue
        if not commit:  # It was installed from the working tree, which may differ from HEAD.
            uncommitted = git_lines("status", "--porcelain", "src", "pyproject.toml")
            if uncommitted or _differs_from(folder, own):
                return Origin(f"git+{address}@{head}", f"{installs}, from which this one differs")
        return Origin(f"git+{address}@{head}")
    address, *_ = addresses.values()
    return Origin(f"git+{address}@{head}", f"{installs}, which has not been pushed to {address}")


def _differs_from(clone: Path, own: Distribution) -> bool:
    """Whether the clone has changed since it was installed.

    An editable install lists none of the package's files, so it never differs.
    """
    for file in own.files or ():
        if file.parts[0] == "gpuwheel" and file.suffix != ".pyc":
            source = clone / "src" / file
            if not source.is_file() or source.read_bytes() != file.read_binary():
                return True
    return False


def _https_address(url: str) -> str | None:
    """Return `url` as an https address without credentials, or None if it has no such form.

    A job has no ssh key, and a workflow must hold no password.
    """
    match = _HTTPS.fullmatch(url) or _SSH.fullmatch(url) or _SCP.fullmatch(url)
    if not match or "${{" in url:
        return None
    return f"https://{match[1]}/{match[2]}"
