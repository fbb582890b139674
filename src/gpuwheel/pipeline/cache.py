"""Measures and prunes what gpuwheel keeps between runs."""

from dataclasses import dataclass
from pathlib import Path

from gpuwheel.build.workspace import remove_idle_workspaces, work_folder
from gpuwheel.compiler.cache import store
from gpuwheel.core.tree import tree_size
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.toolchain.store import remove_tools


@dataclass(frozen=True)
class FolderUsage:
    """A folder and the number of bytes in it."""

    path: Path
    size: int


@dataclass(frozen=True)
class CacheReport:
    """Where compile results, kept build trees and tools are, and how much space they take."""

    steps: FolderUsage
    step_count: int
    step_limit: int
    work: FolderUsage
    tools: FolderUsage


@dataclass(frozen=True)
class PruneOptions:
    """What to remove from the cache."""

    cache: Path
    limit: int  # This many bytes of compile results may stay.
    kept_trees: bool = False  # Whether the trees of `exec` and --keep are removed too.
    tools: bool = False


def measure_cache(cache: Path, limit: int) -> CacheReport:
    """Return the size of each folder. `limit` is the most that compile results may take."""
    steps, work, tools = store.steps_folder(cache), work_folder(cache), tools_dir()
    sizes = [status.st_size for status, _ in store.entries(steps)]
    return CacheReport(
        steps=FolderUsage(steps, sum(sizes)),
        step_count=len(sizes),
        step_limit=limit,
        work=FolderUsage(work, tree_size(work)),
        tools=FolderUsage(tools, tree_size(tools)),
    )


def prune_cache(options: PruneOptions) -> int:
    """Remove the least recently used compile results, and return the number of bytes freed."""
    freed = store.prune(store.steps_folder(options.cache), options.limit)
    pattern = "*" if options.kept_trees else "run-*"
    freed += remove_idle_workspaces(work_folder(options.cache), pattern)
    if options.tools:
        freed += remove_tools(tools_dir())
    return freed
