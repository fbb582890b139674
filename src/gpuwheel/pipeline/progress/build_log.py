"""Reads from a cell's log how much its build system says that there is to compile."""

import re
from pathlib import Path

# This is the command line of a call to the build backend. Earlier lines are from other work.
_BACKEND = re.compile(rb"\$ .*_in_process\.py")
# toolchain/python/startup.py prints this for setuptools.
_LISTED = re.compile(rb"gpuwheel: source files of the extensions: (\d{1,9})")
# Other lines of ninja may be from a download, which CMake runs as a build of its own.
_NINJA = re.compile(rb"\[(\d{1,9})/(\d{1,9})\] (?:Building |Compiling |.* [-/]c )")
_MAKE = re.compile(rb"\[ *(\d{1,3})%\] Building ")  # CMake's makefiles print this.


class BuildLog:
    """Follows a log as it grows. A figure that the build has not told is 0."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self._forget()
        self._is_in_backend = False

    def _forget(self) -> None:
        self.listed = 0  # So many source files has setuptools been given.
        self.ninja_done = 0
        self.ninja_total = 0
        self.percentage = 0
        self._has_restarted = False

    def read(self) -> None:
        """Take in the lines that were added since the last call."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._position)
                text = file.read()
        except OSError:
            return
        end = text.rfind(b"\n") + 1  # The rest is still being written.
        self._position += end
        for line in text[:end].splitlines():
            if _BACKEND.match(line):
                self._forget()
                self._is_in_backend = True
            elif self._is_in_backend:
                self._read_line(line)

    def _read_line(self, line: bytes) -> None:
        listed, ninja, make = _LISTED.match(line), _NINJA.match(line), _MAKE.match(line)
        if listed:
            self.listed = int(listed[1])
        elif make:
            # Targets that are made side by side print their percentages a little out of order.
            self.percentage = max(self.percentage, int(make[1]))
        elif ninja and not self._has_restarted:
            done, total = int(ninja[1]), int(ninja[2])
            if done <= self.ninja_done or 0 < self.ninja_total < total:
                # The build runs ninja several times, so no run's total is that of the build.
                self._has_restarted = True
                done = total = 0
            self.ninja_done, self.ninja_total = done, total
