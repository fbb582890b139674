"""The worker's half. It is sent as text, so a worker needs only Dask, and any Python of its own.

Everything is kept in the worker's own folder, which Dask removes with the worker.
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
_used: dict[int, int] = {}  # the memory of each running step by its process id, oldest first


def describe() -> tuple[str, int]:
    """The platform, and the machine's memory if it can take steps at all."""
    memory = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if sys.platform == "linux" else 0
    )
    return f"{sys.platform} {platform.machine()}", memory


def has_tool(home: str, name: str) -> bool:
    return Path(home, "gpuwheel", name).is_dir()


def receive(home: str, artifact: str, file: str, data: bytes) -> None:
    (folder := Path(home, "gpuwheel", artifact)).mkdir(parents=True, exist_ok=True)
    with (folder / file).open("ab") as stream:
        stream.write(data)


def install(home: str, artifact: str, name: str, digests: Mapping[str, str]) -> None:
    """Give what was received its name, if it is what was sent."""
    folder = Path(home, "gpuwheel", artifact)
    for file, digest in digests.items():
        if hashlib.sha256((folder / file).read_bytes()).hexdigest() != digest:
            raise OSError(f"{file} arrived damaged")
        (folder / file).chmod(0o500)
    if not has_tool(home, name):  # another run may have been quicker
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
    """The fields of a Result, and the files that were made. `argv` starts with two files of the tool `name`."""
    tool = Path(home, "gpuwheel", name)
    loader, program, *arguments = argv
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
            preexec_fn=partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL),  # noqa: PLW1509 (one C call)
        )
        seconds, peak = _watch(process, memory, _is_wanted())
        stdout.seek(0)
        stderr.seek(0)
        made = [
            path
            for file in outputs
            if (path := Path(folder, file)).is_file() and not process.returncode
        ]
        files = {path.name: zlib.compress(path.read_bytes(), 1) for path in made}
        return (process.returncode, stdout.read(), stderr.read(), seconds, peak), files


def _is_wanted() -> Callable[[], bool]:
    """Dask cannot stop a task. It marks one that its client has cancelled, or has left behind by dying."""
    from distributed import get_worker

    worker: Any = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state != "cancelled" and not worker.status.name.startswith("clos")


def _watch(
    process: "subprocess.Popen[bytes]", memory: int, is_wanted: Callable[[], bool]
) -> tuple[float, int]:
    """Wait for its end, and give its CPU seconds and peak memory. It is killed if it crowds out older steps."""
    pid, peak, pause = process.pid, 0, _WATCH_SECONDS / 16
    _used[pid] = 0
    try:
        while not (ended := os.wait4(pid, os.WNOHANG))[0]:
            sizes = dict(
                re.findall(r"Vm(RSS|HWM):\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            )
            _used[pid], peak = (
                int(sizes.get("RSS", 0)) << 10,
                max(peak, int(sizes.get("HWM", 0)) << 10),
            )
            steps = _used.copy()
            older = list(steps.values())[: list(steps).index(pid)]
            if not is_wanted() or (older and sum(older) + steps[pid] > memory):
                os.kill(pid, signal.SIGKILL)
            time.sleep(pause := min(2 * pause, _WATCH_SECONDS))
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        return ended[2].ru_utime + ended[2].ru_stime, peak
    finally:
        del _used[pid]
        process.kill()
