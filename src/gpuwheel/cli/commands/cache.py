"""gpuwheel cache"""

from pathlib import Path

import click

from gpuwheel.build.workspace import remove_idle_workspaces, work_folder
from gpuwheel.cli import output
from gpuwheel.cli.options import (
    cache_dir_flag,
    cache_size_flag,
)
from gpuwheel.compiler.cache import store
from gpuwheel.core import units
from gpuwheel.core.tree import tree_size
from gpuwheel.pipeline import folders
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.toolchain.store import remove_tools


@click.group("cache")
def command() -> None:
    """Show or prune what gpuwheel keeps between runs."""


@command.command()
@cache_dir_flag
@cache_size_flag
@output.json_option
def info(cache_dir: Path | None, cache_size: str, as_json: bool) -> None:
    """Show where compile results and tools are kept, and their size."""
    cache, limit = folders.cache_dir(cache_dir), folders.cache_size(cache_size)
    sizes = [status.st_size for status, _ in store.entries(store.steps_folder(cache))]
    parts: dict[str, dict[str, object]] = {
        "steps": {
            "path": str(store.steps_folder(cache)),
            "bytes": sum(sizes),
            "entries": len(sizes),
            "limit": limit,
        },
        "work": {"path": str(work_folder(cache)), "bytes": (work := tree_size(work_folder(cache)))},
        "tools": {"path": str(tools_dir()), "bytes": (tools := tree_size(tools_dir()))},
    }
    if as_json:
        output.show_json(parts)
        return
    titles = ("compile results", "trees of exec and --keep", "tools")
    amounts = (
        f"{units.size(sum(sizes))} of {units.size(limit)}",
        units.size(work),
        units.size(tools),
    )
    paths = (str(part["path"]) for part in parts.values())
    output.show_table([("what", "size", "folder"), *zip(titles, amounts, paths, strict=True)])


@command.command()
@cache_dir_flag
@cache_size_flag
@click.option(
    "--all", "everything", is_flag=True, help="Remove every compile result, and every kept tree."
)
@click.option(
    "--tools", is_flag=True, help="Remove the downloaded tools too. No build may be running."
)
@output.json_option
def prune(
    cache_dir: Path | None, cache_size: str, everything: bool, tools: bool, as_json: bool
) -> None:
    """Remove the least recently used compile results, down to --cache-size."""
    cache = folders.cache_dir(cache_dir)
    freed = store.prune(
        store.steps_folder(cache), 0 if everything else folders.cache_size(cache_size)
    )
    freed += remove_idle_workspaces(work_folder(cache), "*" if everything else "run-*")
    freed += remove_tools(tools_dir()) if tools else 0
    if as_json:
        output.show_json({"freed": freed})
    else:
        click.echo(f"freed {units.size(freed)}")
