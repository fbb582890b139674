"""Imports a package under the Python that is examined: as far back as 3.8, with only the standard library.

Usage: python - REQUEST, in an empty folder. Each import is noted in the file `imports` before and after it, so that
a crash can be pinned on it.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import sys
from pathlib import Path

_NOTES = Path("imports").absolute()
_SECONDS_APART = 30


def _note(**fields: object) -> None:
    with _NOTES.open("a", encoding="ascii") as notes:
        notes.write(json.dumps({"pid": os.getpid(), **fields}) + "\n")


def _load(name: str) -> None:
    _ = ctypes.CDLL(name) if "/" in name or ".so" in name else __import__(name)


def _load_apart(name: str) -> None:
    """Files that the package left alone may be alternatives, which would clash in one process."""
    if sys.platform == "win32" or name in sys.modules:
        return
    if not (child := os.fork()):
        signal.alarm(_SECONDS_APART)
        with contextlib.suppress(BaseException):
            _load(name)
        os._exit(0)
    os.waitpid(child, 0)


def main(names: list[str], apart: list[str]) -> None:
    for variable in (
        "LD_DEBUG",
        "LD_DEBUG_OUTPUT",
    ):  # the loader has read them, and programs that a package runs need not
        os.environ.pop(variable, None)
    for name in names:
        _note(started=name)
        try:
            _load(name)
        except BaseException as error:  # sys.exit too
            _note(failed=name, error=f"{type(error).__name__}: {error}")
            break
    _note(ended=True)
    for name in apart:
        _load_apart(name)
    os._exit(0)  # a thread of the package could keep it alive


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
