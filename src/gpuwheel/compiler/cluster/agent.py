"""The code that runs on a worker.

It is sent as source text, so a worker needs only Dask, under any Python. For the same reason, it
imports nothing from gpuwheel. It keeps everything in `home`, the worker's own folder, which Dask
removes with the worker.
"""

import ctypes
import hashlib
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

_WATCH_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1
# This holds the memory of each running step by its process id, with the oldest step first.
_memory_in_use: dict[int, int] = {}


def describe() -> tuple[str, int]:
    """Return the platform and the machine's memory. The memory is 0 if it cannot take steps."""
    memory = 0
    if sys.platform == "linux":
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return f"{sys.platform} {platform.machine()}", memory


def has_tool(home: str, name: str) -> bool:
    """Whether the tool `name` is installed on this worker."""
    return Path(home, "gpuwheel", name).is_dir()


def receive(home: str, upload: str, file: str, data: bytes) -> None:
    """Append `data` to a file in the temporary folder `upload`."""
    folder = Path(home, "gpuwheel", upload)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / file).open("ab") as stream:
        stream.write(data)


def install(home: str, upload: str, name: str, digests: Mapping[str, str]) -> None:
    """Check the files in the folder `upload`, and install them as the tool `name`."""
    folder = Path(home, "gpuwheel", upload)
    for file, digest in digests.items():
        if hashlib.sha256((folder / file).read_bytes()).hexdigest() != digest:
            raise OSError(f"{file} arrived damaged")
        (folder / file).chmod(0o500)
    if not has_tool(home, name):  # Another run may have installed it meanwhile.
        folder.rename(folder.with_name(name))


def run(
    home: str,
    name: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    inputs: Mapping[str, bytes],
    outputs: Sequence[str],
    memory: int,
) -> tuple[tuple[int, bytes, bytes, float, int], dict[str, bytes]]:
    """Run one step, and return the fields of a Result and the files that it wrote.

    `argv` starts with the loader and the program, which are files of the tool `name`. `memory` is
    the limit for all the steps on this worker together.
    """
    tool = Path(home, "gpuwheel", name)
    loader, program, *arguments = argv
    die_with_parent = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
    with (
        tempfile.TemporaryDirectory(dir=tool.parent) as folder,
        tempfile.TemporaryFile(dir=tool.parent) as stdout,
        tempfile.TemporaryFile(dir=tool.parent) as stderr,
    ):
        for file, data in inputs.items():
            Path(folder, file).write_bytes(zlib.decompress(data))
        process = subprocess.Popen(
            [tool / loader, "--library-path", tool, tool / program, *arguments],
            cwd=folder,
            env={**env, "TMPDIR": folder, "NVVMIR_LIBRARY_DIR": str(tool)},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=die_with_parent,  # noqa: PLW1509 (one C call)
        )
        seconds, peak = _watch(process, memory, _cancellation_check())
        stdout.seek(0)
        stderr.seek(0)
        files = {}
        for file in outputs:
            path = Path(folder, file)
            if process.returncode == 0 and path.is_file():
                files[path.name] = zlib.compress(path.read_bytes(), 1)
        return (process.returncode, stdout.read(), stderr.read(), seconds, peak), files


def _cancellation_check() -> Callable[[], bool]:
    """Return a function that tells whether the current task is no longer wanted.

    Dask cannot stop a task. It only marks one whose client has cancelled it, or has died.
    """
    from distributed import get_worker

    worker: Any = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def is_cancelled() -> bool:
        is_closing = worker.status.name.startswith("clos")
        return bool(task.state == "cancelled" or is_closing)

    return is_cancelled


def _watch(
    process: "subprocess.Popen[bytes]", memory: int, is_cancelled: Callable[[], bool]
) -> tuple[float, int]:
    """Wait for `process` to end, and return its CPU seconds and its peak memory.

    It is killed if its task is cancelled, or if it takes memory that older steps need.
    """
    pid = process.pid
    peak = 0
    pause = _WATCH_SECONDS / 16
    _memory_in_use[pid] = 0
    try:
        while True:
            ended_pid, status, usage = os.wait4(pid, os.WNOHANG)
            if ended_pid:
                process.returncode = os.waitstatus_to_exitcode(status)
                return usage.ru_utime + usage.ru_stime, peak
            _memory_in_use[pid], highest = _current_and_peak_memory(pid)
            peak = max(peak, highest)
            if is_cancelled() or _crowds_out_older_steps(pid, memory):
                os.kill(pid, signal.SIGKILL)
            pause = min(2 * pause, _WATCH_SECONDS)
            time.sleep(pause)
    finally:
        del _memory_in_use[pid]
        process.kill()


def _current_and_peak_memory(pid: int) -> tuple[int, int]:
    status = Path(f"/proc/{pid}/status").read_text()
    kibibytes = dict(re.findall(r"Vm(RSS|HWM):\s*(\d+)", status))
    return int(kibibytes.get("RSS", 0)) * 1024, int(kibibytes.get("HWM", 0)) * 1024


def _crowds_out_older_steps(pid: int, limit: int) -> bool:
    """Whether there are older steps than `pid`, and together with them it exceeds `limit`."""
    in_use = _memory_in_use.copy()  # Other threads change the original.
    position = list(in_use).index(pid)
    older = list(in_use.values())[:position]
    return bool(older) and sum(older) + in_use[pid] > limit
