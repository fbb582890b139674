"""Makes the copy of the project that a suite's commands see."""

from collections.abc import Collection
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import copy_tree
from gpuwheel.settings.suites import Suite


def chosen_files(suite: Suite, project: Path) -> set[Path] | None:
    """Return the paths that the suite's `files` match, or None if it has no `files`."""
    if suite.files is None:
        return None
    chosen: set[Path] = set()
    for pattern in suite.files:
        paths = list(project.glob(pattern.rstrip("/")))
        if not paths:
            raise UsageError(f"the project has no {pattern}{suite.where('files')}")
        chosen.update(paths)
    return chosen


def stage_project(
    suite: Suite, project: Path, target: Path, packages: Collection[str], without: set[Path]
) -> None:
    """Copy the suite's `files` to `target`, or else all but the sources of the wheel's `packages`.

    Python looks in the current folder first, so those sources would hide the installed wheel.
    """
    target.mkdir()
    chosen = chosen_files(suite, project)
    if chosen is None:
        left_out = {*without, *_package_sources(project, packages), project / ".git"}
        copy_tree(project, target, without=left_out, leftovers=False)
        return
    for path in chosen:
        copy = target / path.relative_to(project)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            copy_tree(path, copy, leftovers=False)
        elif not copy.exists():
            SYSTEM.link(copy, path)


def _package_sources(project: Path, packages: Collection[str]) -> set[Path]:
    """Return the packages' sources, at the top or one folder down, as in src/ or python/."""
    candidates = list(project.iterdir())
    candidates += [path for path in project.glob("*/*") if not path.parent.name.startswith("test")]
    sources = set()
    for path in candidates:
        module = path.name.partition(".")[0]
        if module in packages and (path.is_dir() or path.suffix in (".py", ".so", ".pyd")):
            sources.add(path)
    return sources
