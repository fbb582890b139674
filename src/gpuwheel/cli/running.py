"""The flags of the commands that compile, and the Run that they open."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpuwheel.build.machine import Resources, open_machine
from gpuwheel.build.project import Source, prepare_project
from gpuwheel.build.run import Run
from gpuwheel.cli.options import (
    cache_dir_flag,
    cache_size_flag,
    together,
)
from gpuwheel.compiler.cache.remote_cache import open_remote_cache
from gpuwheel.compiler.cluster.pool import open_cluster
from gpuwheel.compiler.scheduler.machine import usable_cores, usable_memory
from gpuwheel.core.errors import Cancelled, OutOfTime, UsageError
from gpuwheel.core.events import Emit
from gpuwheel.core.units import parse_duration
from gpuwheel.hosts.local import LocalHost, end_leftovers
from gpuwheel.net.network import offline
from gpuwheel.pipeline.folders import cache_dir, cache_size, parse_size, tools_dir
from gpuwheel.pipeline.options import parsed
from gpuwheel.pipeline.request import Request

compile_options = together(
    cache_dir_flag,
    click.option("--no-cache", is_flag=True, help="Reuse no compile step."),
    click.option(
        "--jobs", "-j", type=click.IntRange(min=1), help="Compile steps at a time [default: cores]."
    ),
    click.option(
        "--memory",
        metavar="SIZE",
        help="Memory for compile steps, such as 7G [default: what is free].",
    ),
    click.option(
        "--explain",
        is_flag=True,
        help="Say for each file what was reused, or which input differed.",
    ),
    click.option(
        "--verify-cache",
        is_flag=True,
        help="Compile reused steps again, and fail on any difference.",
    ),
    click.option(
        "--time-limit", metavar="TIME", help="Stop with status 75 after a time such as 5h45m."
    ),
    cache_size_flag,
    click.option(
        "--shared-cache",
        metavar="PLACE",
        envvar="GPUWHEEL_SHARED_CACHE",
        help="A folder or s3:// prefix to reuse from.",
    ),
    click.option(
        "--shared-cache-write",
        is_flag=True,
        envvar="GPUWHEEL_SHARED_CACHE_WRITE",
        help="Also add new results to it.",
    ),
    click.option(
        "--cluster",
        metavar="ADDRESS",
        envvar="GPUWHEEL_CLUSTER",
        help="A Dask scheduler whose workers also compile device code.",
    ),
)


def _resources(options: dict[str, Any]) -> Resources:
    if options["no_cache"] and options["verify_cache"]:
        raise UsageError("--no-cache leaves nothing for --verify-cache to verify")
    place, write_shared = options["shared_cache"], options["shared_cache_write"]
    if write_shared and not place:
        raise UsageError("--shared-cache-write needs --shared-cache")
    memory = usable_memory()
    return Resources(
        tools=tools_dir(),
        cache=cache_dir(options["cache_dir"]),
        jobs=options["jobs"] or usable_cores(),
        memory=min(memory, parse_size(options["memory"], "--memory"))
        if options["memory"]
        else memory,
        cache_size=cache_size(options["cache_size"]),
        mode="fresh" if options["no_cache"] else "verify" if options["verify_cache"] else "reuse",
        shared=open_remote_cache(place, writable=write_shared) if place else None,
        write_shared=write_shared,
        within=options.get("within"),
        keep_failed=options.get("keep", False),
    )


@contextmanager
def start_run(
    request: Request, options: dict[str, Any], emit: Emit, without: Collection[Path] = ()
) -> Iterator[Run]:
    resources, host = _resources(options), LocalHost()
    source = Source(request.location, request.subdirectory, request.patches, without)
    limit, address = options["time_limit"], options["cluster"]
    timer = None
    if limit:
        seconds = parsed("--time-limit", parse_duration, limit)
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), host.cancel)
    try:
        if timer:
            timer.start()
        with (
            offline(options["offline"]),
            open_cluster(address, host, emit) if address else nullcontext() as cluster,
            open_machine(replace(resources, cluster=cluster), host, emit) as machine,
        ):
            yield Run(machine, prepare_project(source, request.settings, machine))
    except Cancelled:  # Ctrl-C comes as KeyboardInterrupt, so this was the timer
        end_leftovers()
        raise OutOfTime(
            f"stopped at the time limit of {limit}",
            "Every finished step is in the cache. Run the same command again to go on.",
        ) from None
    finally:
        if timer:
            timer.cancel()
