"""What gpuwheel asks of git."""

import os
from pathlib import Path

from gpuwheel.core.errors import CommandError, UsageError
from gpuwheel.core.host import Command, Host
from gpuwheel.net.network import require_network, run_fetching
from gpuwheel.sources.location import Git

# git sets these for its hooks. They would lead every command to the user's repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)


def environment() -> dict[str, str]:
    """Return the variables with which git finds the repository by its folder, and never prompts."""
    kept = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}


def _git(host: Host, folder: Path, what: str, *arguments: str | Path) -> str:
    # Git on Windows otherwise refuses paths of over 260 characters, which CUTLASS has.
    command = Command(["git", "-c", "core.longpaths=true", *arguments], folder, environment())
    return run_fetching(host, command, what).strip()


def _refusal(error: CommandError, fix: str = "") -> UsageError:
    reasons = [
        line.partition(": ")[2]
        for line in error.output.splitlines()
        if line.startswith(("fatal", "error"))
    ]
    return UsageError(f"{error.message}: {'; '.join(reasons[:2]) or error.output.strip()}", fix)


def clone(host: Host, source: Git, target: Path) -> None:
    """Check out `source` with its submodules, and the history that setuptools-scm needs."""
    if not source.url.startswith("file:"):
        require_network("the repository")
    try:
        _git(
            host,
            target.parent,
            "cloning",
            "clone",
            "--filter=blob:none",
            "--no-checkout",
            "--",
            source.url,
            target,
        )
        revision = source.revision or "HEAD"
        try:
            _git(host, target, "checking out", "checkout", "--force", revision, "--")
        except CommandError:  # a pull request's ref, or a commit on no branch
            _git(host, target, f"fetching {revision}", "fetch", "origin", revision)
            _git(
                host, target, f"checking out {revision}", "checkout", "--force", "FETCH_HEAD", "--"
            )
        local = ["-c", "protocol.file.allow=always"] if source.url.startswith("file:") else []
        _git(
            host,
            target,
            "fetching the submodules",
            *local,
            "submodule",
            "update",
            "--init",
            "--recursive",
        )
    except CommandError as error:
        raise _refusal(error) from None


def apply_patch(host: Host, folder: Path, patch: Path) -> None:
    if not patch.is_file():
        raise UsageError(
            f"the patch {patch} does not exist", "Its path is relative to the settings file."
        )
    try:
        # Without a repository of its own, git would skip the files as outside an enclosing one.
        _git(
            host,
            folder,
            f"applying {patch.name}",
            f"--git-dir={os.devnull}",
            "apply",
            "--whitespace=nowarn",
            patch,
        )
    except CommandError as error:
        raise _refusal(
            error, "Make the patch with `git diff` at the top of this version of the source."
        ) from None
