"""Clones a repository and applies patches, with git."""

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
    """Turn a failure of git into an error about the user's input, with git's own reasons."""
    reasons = []
    for line in error.output.splitlines():
        if line.startswith(("fatal", "error")):
            reasons.append(line.partition(": ")[2])
    return UsageError(f"{error.message}: {'; '.join(reasons[:2]) or error.output.strip()}", fix)


def clone(host: Host, source: Git, target: Path) -> None:
    """Check out `source` with its submodules, and the history that setuptools-scm needs."""
    update = ["submodule", "update", "--init", "--recursive"]
    if source.url.startswith("file:"):
        update = ["-c", "protocol.file.allow=always", *update]
    else:
        require_network("the repository")
    try:
        options = ["--filter=blob:none", "--no-checkout"]
        _git(host, target.parent, "cloning", "clone", *options, "--", source.url, target)
        _check_out(host, target, source.revision or "HEAD")
        _git(host, target, "fetching the submodules", *update)
    except CommandError as error:
        raise _refusal(error) from None


def _check_out(host: Host, folder: Path, revision: str) -> None:
    try:
        _git(host, folder, "checking out", "checkout", "--force", revision, "--")
    except CommandError:  # a clone lacks a pull request's ref, and a commit on no branch
        _git(host, folder, f"fetching {revision}", "fetch", "origin", revision)
        _git(host, folder, f"checking out {revision}", "checkout", "--force", "FETCH_HEAD", "--")


def apply_patch(host: Host, folder: Path, patch: Path) -> None:
    if not patch.is_file():
        fix = "Its path is relative to the settings file."
        raise UsageError(f"the patch {patch} does not exist", fix)
    # Inside an enclosing repository, git would skip the files. So it is given no repository.
    arguments = [f"--git-dir={os.devnull}", "apply", "--whitespace=nowarn"]
    try:
        _git(host, folder, f"applying {patch.name}", *arguments, patch)
    except CommandError as error:
        fix = "Make the patch with `git diff` at the top of this version of the source."
        raise _refusal(error, fix) from None
