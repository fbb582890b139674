"""The copy of the project that a suite's commands see."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.core.image import Copy, Image
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import copy_tree
from gpuwheel.settings.suites import Suite


def chosen_files(suite: Suite, project: Path) -> set[Path] | None:
    if suite.files is None:
        return None
    found = {pattern: set(project.glob(pattern.rstrip("/"))) for pattern in suite.files}
    if missing := [pattern for pattern, paths in found.items() if not paths]:
        raise UsageError(f"the project has no {missing[0]}{suite.where('files')}")
    return set().union(*found.values())


def image_of(suite: Suite, values: Mapping[str, str], project: Callable[[], Path]) -> Image:
    """Return the suite's image for one cell. The project is only fetched if a step copies from it."""
    name = suite.image.render(values) if suite.image else None
    if suite.runner != "modal":
        return Image(name)
    steps: list[str | Copy] = []
    for step in suite.image_steps:
        if step.run and not step.copy:
            steps.append(step.run.render_shell(values))
            continue
        source = project() / step.copy
        if not source.exists():
            raise UsageError(f"the project has no {step.copy}{step.where('copy')}")
        steps.append(Copy(source, step.to))
    python = str(suite.image_python) if suite.image_python else None
    return Image(name, python, tuple(steps))


def _is_source_of(path: Path, packages: Collection[str]) -> bool:
    return path.name.partition(".")[0] in packages and (
        path.is_dir() or path.suffix in (".py", ".so", ".pyd")
    )


def stage_project(
    suite: Suite, project: Path, target: Path, packages: Collection[str], without: set[Path]
) -> None:
    """Python looks in the current folder first, so the sources of the wheel's own `packages` stay behind."""
    target.mkdir()
    if (chosen := chosen_files(suite, project)) is None:
        nested = (
            path for path in project.glob("*/*") if not path.parent.name.startswith("test")
        )  # src/, python/
        sources = {path for path in (*project.iterdir(), *nested) if _is_source_of(path, packages)}
        copy_tree(project, target, without={*without, *sources, project / ".git"}, leftovers=False)
        return
    for path in chosen:
        (copied := target / path.relative_to(project)).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            copy_tree(path, copied, leftovers=False)
        elif not copied.exists():
            SYSTEM.link(copied, path)
