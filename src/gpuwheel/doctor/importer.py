"""Imports packages under the Python that is being examined.

This script runs alone, on Python 3.8 or newer, so it may use only the standard library.

Usage: `python - REQUEST` in an empty folder, where REQUEST is the arguments of `main` as JSON. Each
import is noted in the file `imports` before it starts, so that a crash can be traced to it.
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
    """Load a shared library, or import a module."""
    if "/" in name or ".so" in name:
        ctypes.CDLL(name)
    else:
        __import__(name)


def _load_apart(name: str) -> None:
    """Load one more file in a fork.

    The files that a package has not loaded may be alternatives, which would clash in one process.
    """
    if sys.platform == "win32" or name in sys.modules:
        return
    child = os.fork()
    if child == 0:
        signal.alarm(_SECONDS_APART)
        with contextlib.suppress(BaseException):
            _load(name)
        os._exit(0)
    os.waitpid(child, 0)


def _describe(error: BaseException) -> str:
    """Return the error with its causes, since packages often wrap them in advice of their own."""
    chain = [error]
    cause = error.__cause__ or error.__context__
    while cause and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return ", after ".join(f"{type(link).__name__}: {link}" for link in chain)


def main(names: list[str], apart: list[str]) -> None:
    """Import `names` in order until one fails, and then load each of `apart` in a fork."""
    del sys.argv[1:]  # Some packages read the arguments.
    # The loader has already read these. The programs that a package starts need no trace.
    for variable in ("LD_DEBUG", "LD_DEBUG_OUTPUT"):
        os.environ.pop(variable, None)
    for name in names:
        _note(started=name)
        try:
            _load(name)
        except BaseException as error:  # This includes a call of sys.exit.
            _note(failed=name, error=_describe(error))
            break
    _note(ended=True)
    for name in apart:
        _load_apart(name)
    os._exit(0)  # A thread of the package could otherwise keep the process alive.


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
