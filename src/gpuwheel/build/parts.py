"""Compiles one part of a cell into the cache, for `build --part I/N`.

No backend can list what it would compile. So the build first runs with a placeholder for every
object, which gives the list. The compiler calls of this part's share are then repeated for real.
If that fails, as when the backend has removed its build folder, the whole build runs again.
"""

import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build import backend, cell_checks
from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.remedies.failure import remedy_for
from gpuwheel.compiler.parts.division import ListedFile, divide
from gpuwheel.compiler.parts.share import Share
from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.server.session import Tally
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError
from gpuwheel.core.events import COMPILING, Notice, StageStarted
from gpuwheel.matrix.shards import Shard

# This sets the cell up in a new copy of the source, and then announces the stage that it is given.
Prepare = Callable[[str], AbstractContextManager[BuildEnv]]


@dataclass(frozen=True)
class CompiledPart:
    """A cell whose share of files is in the cache."""

    cell: Cell
    log: Path
    seconds: float
    sources: Sequence[str]  # These files fell to this part.
    all_files: int  # So many were divided among all parts.
    tally: Tally


def compile_part(part: Shard, prepare: Prepare, log: Path) -> CompiledPart:
    """List the cell's files, and compile those that fall to `part`."""
    started = time.monotonic()
    # A program that the build runs, such as a code generator, must be real in every part.
    in_every_part: set[str] = set()
    while True:
        with prepare("listing files") as build_env:
            share, reached_end = _run_backend(build_env, in_every_part, log)
            needed = share.placeholders.needed_by_programs()
            if needed <= in_every_part:
                files = [file for file in share.listed.values() if file.name not in in_every_part]
                own = divide(files, part.count)[part.number - 1]
                is_compiled = _repeat_calls(build_env, share, own, log)
                break
            in_every_part |= needed

    if not is_compiled:
        with prepare(COMPILING) as build_env:
            stage = StageStarted(build_env.cell.id, COMPILING, is_minor=True, files=len(own))
            build_env.run.machine.emit(stage)
            _run_backend(build_env, in_every_part | {file.name for file in own}, log)
    if not reached_end:
        text = (
            "the build stopped before its end, perhaps because it uses a file of another part. "
            "The final build will compile any files that it did not reach"
        )
        notice = Notice(text, build_env.cell.id, warning=True, fix=f"The full log is {log}")
        build_env.run.machine.emit(notice)
    sources = sorted(file.source.removeprefix(f"{paths.SOURCE}/") for file in own)
    seconds = time.monotonic() - started
    return CompiledPart(build_env.cell, log, seconds, sources, len(files), build_env.session.tally)


def _run_backend(build_env: BuildEnv, names: Collection[str], log: Path) -> tuple[Share, bool]:
    """Build a wheel, which is thrown away, with a placeholder for each file not in `names`.

    Return what was listed, and whether the build reached its end.
    """
    session, host = build_env.session, build_env.run.machine.host
    share = Share(names, len(build_env.cell.targets.every), session.compilers, host)
    session.share = share
    # A project's own ccache would keep the placeholders, and might hand them to a real build.
    without_ccache = replace(build_env, env={**build_env.env, "CCACHE_DISABLE": "1"})
    reached_end = True
    try:
        backend.build_distribution(without_ccache, "wheel", log)
    except CommandError as error:
        if share.has_failed or not share.calls_left_out or remedy_for(build_env, error.output):
            raise
        reached_end = False
    cell_checks.require_verified_cache(build_env)
    return share, reached_end


def _repeat_calls(
    build_env: BuildEnv, share: Share, files: Sequence[ListedFile], log: Path
) -> bool:
    """Really compile `files`, with the calls that the build made, and say whether all succeeded."""
    machine = build_env.run.machine
    machine.emit(StageStarted(build_env.cell.id, COMPILING, files=len(files)))
    share.names.update(file.name for file in files)
    failed = threading.Event()

    def compile_file(file: ListedFile) -> None:
        for call in share.calls_left_out[file.name]:
            if failed.is_set() or not call.cwd.is_dir():
                failed.set()
                return
            reply = machine.coordinator.reply_to(call, build_env.session)
            # A call that only its launcher could run has compiled nothing.
            if reply.status or reply.exec:
                failed.set()
                return
            with log.open("ab") as output:
                output.write(os.fsencode(reply.stdout + reply.stderr))

    with ThreadPoolExecutor(machine.resources.offered_jobs) as pool:
        list(pool.map(compile_file, files))
    cell_checks.require_verified_cache(build_env)
    return not failed.is_set()
