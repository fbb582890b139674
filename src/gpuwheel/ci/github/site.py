"""Where the workflow's file goes, and how its jobs find the project from there."""

from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import shown_path
from gpuwheel.settings.kinds import literal
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder, parse_location

_WORKFLOWS = ".github/workflows"
DEFAULT_PATH = f"{_WORKFLOWS}/gpuwheel.yml"


@dataclass(frozen=True)
class Site:
    """The workflow's path and gpuwheel's arguments, as seen from the top of the repository."""

    workflow: str
    source: str = ""
    config: str = ""
    profile: str = ""


def locate_workflow(
    source: str | None,
    config: Path | None,
    profile: str | None,
    out: Path | None,
    settings: Settings,
) -> tuple[Path, Site]:
    """Return the file to write and its `Site`, given the arguments of `ci github`."""
    location = parse_location(source or ".", Path.cwd())
    assert isinstance(location, Folder)
    folder = location.path.resolve()
    if config and (settings.source or settings.packages) and not source:
        # The jobs must not pass a SOURCE, which would override the one in the settings.
        root = _repository_root(config.resolve().parent)
        needs_source = False
    else:
        root = _repository_root(folder)
        needs_source = folder != root or bool(config and settings.source)

    path = out.resolve() if out else root / DEFAULT_PATH
    workflow = DEFAULT_PATH
    if path.parent == root / _WORKFLOWS:  # Anywhere else, the file is only a copy to look at.
        workflow = _relative(path, root, "--out")
    return path, Site(
        workflow=workflow,
        source=f"./{_relative(folder, root, 'SOURCE')}" if needs_source else "",
        config=f"./{_relative(config, root, '--config')}" if config else "",
        profile=_literal(profile or "", "--profile"),
    )


def _repository_root(start: Path) -> Path:
    """Return the top of the repository. Without one, prefer the current folder to `start`."""
    for folder in (start, *start.parents):
        if (folder / ".git").exists():
            return folder
    here = Path.cwd().resolve()
    return here if start.is_relative_to(here) else start


def _relative(path: Path, root: Path, flag: str) -> str:
    if not path.resolve().is_relative_to(root):
        message = f"{shown_path(path)} is outside the repository, {root} ({flag})"
        raise UsageError(message, "No job could read it.")
    return _literal(path.resolve().relative_to(root).as_posix(), flag)


def _literal(text: str, flag: str) -> str:
    """Return `text` if a workflow can hold it as it is, and blame `flag` otherwise."""
    try:
        return literal(text)
    except ValueError as error:
        raise UsageError(f"{error} ({flag})") from None
