"""Runs `gpuwheel build`, notes what it reaches, and can interrupt it at its first kernels.

    python watched_build.py REPORT.json kernels|end ARGUMENTS...

No output of the command tells of a compile step while the build is running. So this runs the
command line in its own process, and listens to the events that the progress display gets.
"""

import json
import os
import re
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from gpuwheel import cli
from gpuwheel.cli.progress import Progress
from gpuwheel.compiler.preprocess.paths import SOURCE
from gpuwheel.core.events import CommandRan, Event, Notice, StepFinished

# Build systems compile their checks of the compiler in these folders.
_CHECK_FOLDERS = re.compile(r"/(CMakeFiles|CMakeScratch|CMakeTmp|meson-private|\.mesonpy-\w*)/")
_CMAKE_MARK = re.compile(rb"(?m)^-- (The \w+ compiler|Configuring (done|incomplete))")
_RECIPE = re.compile(r"the recipe for \S+ sets ")


def is_own_kernel(event: Event) -> bool:
    """Whether the event says that a .cu file of the project has become GPU code."""
    if isinstance(event, StepFinished):
        has_code = event.step.startswith(("cicc", "ptxas"))
    elif isinstance(event, CommandRan):  # A call that gpuwheel does not split runs as one command.
        has_code = event.succeeded and event.step == "nvcc"
    else:
        return False
    is_own = event.source.startswith(f"{SOURCE}/") and not _CHECK_FOLDERS.search(event.source)
    return has_code and is_own and event.source.endswith(".cu")


def is_configuring(log: bytes) -> bool:
    """Whether CMake is still configuring. It may try the compiler on a file of the project."""
    marks = _CMAKE_MARK.findall(log)
    return bool(marks) and marks[-1][0].startswith(b"The ")


class Watch:
    """Keeps the report's file up to date with the events of a build."""

    def __init__(self, report: Path, logs: Path, *, stops: bool) -> None:
        self._report = report
        self._logs = logs
        self._stops = stops
        self._seen: dict[str, Any] = {"kernel": "", "recipe": False}
        self._save()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice) and _RECIPE.search(event.text):
            self._seen["recipe"] = True
            self._save()
        if self._seen["kernel"] or not is_own_kernel(event):
            return
        assert isinstance(event, StepFinished | CommandRan)
        if any(is_configuring(log.read_bytes()) for log in self._logs.rglob("*.log")):
            return
        self._seen["kernel"] = event.source.removeprefix(f"{SOURCE}/")
        self._save()
        if self._stops:
            os.kill(os.getpid(), signal.SIGINT)

    def _save(self) -> None:
        self._report.write_text(json.dumps(self._seen), encoding="utf-8")


def main() -> None:
    _, name, until, *arguments = sys.argv
    report = Path(name)
    watch = Watch(report, report.parent / "logs", stops=until == "kernels")
    show, one_at_a_time = Progress.__call__, threading.Lock()

    def show_and_watch(self: Progress, event: Event) -> None:
        show(self, event)
        with one_at_a_time:  # Steps end in several threads.
            watch(event)

    Progress.__call__ = show_and_watch  # type: ignore[method-assign]
    # A job that a shell has started in the background would ignore the interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["gpuwheel", "build", f"--out={report.parent}", *arguments]
    cli.main()


if __name__ == "__main__":
    main()
