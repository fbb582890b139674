"""Yanks published wheels, or undoes that, in every target that can."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.publish.targets.base import YankingTarget
from gpuwheel.publish.targets.destination import Destination


@dataclass(frozen=True)
class YankedFile:
    """A wheel that was yanked or unyanked, or that would be in a dry run."""

    target: str
    file: str


def yank(
    destinations: Sequence[Destination],
    patterns: Sequence[str],
    reason: str | None,
    emit: Emit,
    *,
    dry_run: bool,
) -> list[YankedFile]:
    """Yank the wheels that match `patterns`, or unyank them if `reason` is None.

    Nothing changes unless every pattern matches and every target grants access.
    """
    matches = _find(destinations, patterns)
    if not dry_run:
        for target in matches:
            target.require_access()
        for target, files in matches.items():
            target.mark(files.keys(), reason)
    yanked = []
    for target, files in matches.items():
        yanked += [YankedFile(target.title, file) for file in files.values()]
        if reason is not None:
            for file in target.combined_with(files.keys()):
                text = f"{target.title} still offers {file}, which may hold a yanked wheel's build"
                emit(Notice(text, warning=True, fix=f"To yank it too, pass --yank {file}"))
    return yanked


def _find(
    destinations: Sequence[Destination], patterns: Sequence[str]
) -> dict[YankingTarget, dict[str, str]]:
    """Return, for each target that can yank, the path and name of each wheel that matches."""
    matches: dict[YankingTarget, dict[str, str]] = {}
    matched_patterns = set()
    for destination in destinations:
        target = destination.target
        if not isinstance(target, YankingTarget):
            continue
        matches[target] = {}
        for pattern in patterns:
            files = target.find(pattern)
            matches[target].update(files)
            if files:
                matched_patterns.add(pattern)
    if not matches:
        raise UsageError(
            "only an index can yank, and no target is one", "On PyPI, yank on the project's page."
        )
    for pattern in patterns:
        if pattern not in matched_patterns:
            raise UsageError(
                f"no published wheel matches {pattern}", "Give a version, or a glob of file names."
            )
    return matches
