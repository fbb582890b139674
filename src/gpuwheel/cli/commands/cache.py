"""Declares `gpuwheel cache info` and `gpuwheel cache prune`."""

from pathlib import Path

import click

from gpuwheel.cli import output
from gpuwheel.cli.options import cache_dir_flag, cache_size_flag
from gpuwheel.cli.reports.cache import cache_json, show_cache_report
from gpuwheel.core import units
from gpuwheel.pipeline import folders
from gpuwheel.pipeline.cache import PruneOptions, measure_cache, prune_cache


@click.group("cache")
def command() -> None:
    """Show or prune the compile cache and the downloaded tools."""


@command.command()
@cache_dir_flag
@cache_size_flag
@output.json_option
def info(cache_dir: Path | None, cache_size: str, as_json: bool) -> None:
    """Show where compile results and tools are kept, and their size."""
    report = measure_cache(folders.cache_dir(cache_dir), folders.cache_size(cache_size))
    if as_json:
        output.show_json(cache_json(report))
    else:
        show_cache_report(report)


@command.command()
@cache_dir_flag
@cache_size_flag
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Remove every compile result, and the build trees of `exec` and --keep.",
)
@click.option(
    "--tools",
    is_flag=True,
    help="Also remove the downloaded tools. Do not use this while a build is running.",
)
@output.json_option
def prune(
    cache_dir: Path | None, cache_size: str, everything: bool, tools: bool, as_json: bool
) -> None:
    """Remove the least recently used compile results, down to --cache-size."""
    cache = folders.cache_dir(cache_dir)
    limit = 0 if everything else folders.cache_size(cache_size)
    freed = prune_cache(PruneOptions(cache, limit, kept_trees=everything, tools=tools))
    if as_json:
        output.show_json({"freed": freed})
    else:
        click.echo(f"freed {units.size(freed)}")
