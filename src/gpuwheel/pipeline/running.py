"""Opens the machine and the run of a command that compiles."""

import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from gpuwheel.build.machine import Machine, Resources, open_machine
from gpuwheel.build.project import Source, prepare_project
from gpuwheel.build.run import Run
from gpuwheel.compiler.cache.remote_cache import open_remote_cache
from gpuwheel.compiler.cluster.pool import open_cluster
from gpuwheel.compiler.graph.steps import Mode
from gpuwheel.compiler.scheduler.machine import usable_cores, usable_memory
from gpuwheel.core.errors import Cancelled, OutOfTime, UsageError
from gpuwheel.core.events import Emit
from gpuwheel.core.host import Host
from gpuwheel.core.units import parse_duration
from gpuwheel.hosts.local import LocalHost, end_leftovers
from gpuwheel.net.network import offline
from gpuwheel.pipeline import folders
from gpuwheel.pipeline.options import CompileOptions, parsed
from gpuwheel.pipeline.request import Request


@contextmanager
def start_run(
    request: Request, compiling: CompileOptions, emit: Emit, without: Collection[Path]
) -> Iterator[Run]:
    """Start the machine and prepare the project. The folders `without` are not copied with it."""
    with start_machine(compiling, emit, is_offline=request.cell_options.offline) as machine:
        yield prepare_run(request, machine, without)


def prepare_run(request: Request, machine: Machine, without: Collection[Path]) -> Run:
    """Prepare the project on a machine that other projects may share."""
    source = Source(request.location, request.subdirectory, request.patches, without)
    return Run(machine, prepare_project(source, request.settings, machine, request.package_name))


@contextmanager
def start_machine(
    compiling: CompileOptions, emit: Emit, *, is_offline: bool, within: Path | None = None
) -> Iterator[Machine]:
    """Start this machine's side of a run. `within` takes the place of the cache's work folder."""
    resources = _resources(compiling, within)
    host = LocalHost()
    with _time_limit(compiling.time_limit, host), offline(is_offline), ExitStack() as stack:
        if compiling.cluster:
            cluster = stack.enter_context(open_cluster(compiling.cluster, host, emit))
            resources = replace(resources, cluster=cluster)
        yield stack.enter_context(open_machine(resources, host, emit))


def _resources(options: CompileOptions, within: Path | None) -> Resources:
    if options.no_cache and options.verify_cache:
        raise UsageError("--no-cache leaves nothing for --verify-cache to verify")
    if options.shared_cache_write and not options.shared_cache:
        raise UsageError("--shared-cache-write needs --shared-cache")
    tools, cache = folders.tools_dir(), folders.cache_dir(options.cache_dir)
    memory = usable_memory()
    if options.memory:
        memory = min(memory, folders.parse_size(options.memory, "--memory"))
    cache_size = folders.cache_size(options.cache_size)
    shared = None
    if options.shared_cache:
        shared = open_remote_cache(options.shared_cache, writable=options.shared_cache_write)
    return Resources(
        tools=tools,
        cache=cache,
        jobs=options.jobs or usable_cores(),
        memory=memory,
        cache_size=cache_size,
        mode=_cache_mode(options),
        shared=shared,
        write_shared=options.shared_cache_write,
        within=within,
    )


def _cache_mode(options: CompileOptions) -> Mode:
    if options.no_cache:
        return "fresh"
    if options.verify_cache:
        return "verify"
    return "reuse"


@contextmanager
def _time_limit(limit: str | None, host: Host) -> Iterator[None]:
    """Cancel the host's commands once `limit` has passed, and then raise OutOfTime."""
    timer = None
    if limit:
        seconds = parsed("--time-limit", parse_duration, limit)
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), host.cancel)
    try:
        if timer:
            timer.start()
        yield
    except Cancelled:  # Ctrl-C comes as KeyboardInterrupt, so this was the timer.
        end_leftovers()
        raise OutOfTime(
            f"stopped at the time limit of {limit}",
            "Every finished step is in the cache. Run the same command again to go on.",
        ) from None
    finally:
        if timer:
            timer.cancel()
