"""Real Dask processes. Each is told every address, since Dask's defaults listen everywhere and probe the network."""

import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
# A worker has no gpuwheel.
_DASK = "import sys; sys.modules['gpuwheel'] = None; {}; from dask.__main__ import main; main()"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass(frozen=True)
class Node:
    process: subprocess.Popen
    folder: Path

    def wait_for(self, pattern):
        def found():
            log = (self.folder / "log").read_text()
            assert self.process.poll() is None, log
            return re.search(pattern, log)

        return until(found)

    def catch_a_step(self):
        """Stop a compiler of this worker in the middle of its work."""

        def stopped():
            for child in psutil.Process(self.process.pid).children():
                try:
                    if "--library-path" in child.cmdline():
                        child.suspend()
                        until(lambda child=child: has_ended(child) or child.status() == psutil.STATUS_STOPPED)
                        return None if has_ended(child) else child
                except psutil.NoSuchProcess:
                    continue
            return None

        return until(stopped)

    @property
    def tools(self):
        return sorted(self.folder.glob("**/gpuwheel/*-*/"))

    def kill(self):
        self.process.kill()
        self.process.wait()


@dataclass
class Dask:
    folder: Path
    protocol: str = "tcp"
    nodes: list[Node] = field(default_factory=list)

    def __enter__(self):
        self.scheduler = self._start("scheduler", "--port=0")
        self.address = self.scheduler.wait_for(r"Scheduler at: +(\S+)")[1]
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    def worker(self, *flags, first="pass"):
        """`first` is Python that runs in the worker before Dask does."""
        worker = self._start("worker", self.address, "--no-nanny", "--local-directory=.", *flags, first=first)
        worker.wait_for("Registered to")
        return worker

    def _start(self, *arguments, first="pass"):
        (folder := self.folder / f"node{len(self.nodes)}").mkdir(parents=True)
        argv = [sys.executable, "-c", _DASK.format(first), *arguments, f"--protocol={self.protocol}", *LOOPBACK]
        with (folder / "log").open("w") as log:
            self.nodes.append(Node(subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log), folder))
        return self.nodes[-1]
