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
import traceback
import types
from pathlib import Path

_NOTES = Path("imports").absolute()
_SECONDS_APART = 30
AFTER_TORCH = b"\0after torch\0"  # This separates what torch prints from what a package prints.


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
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        with contextlib.suppress(BaseException):
            _load(name)
        os._exit(0)
    os.waitpid(child, 0)


def _chain(error: BaseException) -> list[BaseException]:
    """Return the error with its causes, since packages often wrap them in advice of their own."""
    chain = [error]
    cause = error.__cause__ or error.__context__
    while cause and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return chain


def _file_of(module: object) -> str | None:
    """Return a module's file, without making a lazy module load itself."""
    if not issubclass(type(module), types.ModuleType):
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) else None


def _note_failure(name: str, error: BaseException) -> None:
    """Note the error, the files that it passed through, and those that it is about."""
    passed = []
    blamed: list[object] = []
    for link in _chain(error):
        frames = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(link.__traceback__)]
        frames = [file for file in frames if not file.startswith("<")]
        passed += frames
        blamed += [getattr(link, field, None) for field in ("path", "filename")]
        blamed.append(_file_of(getattr(link, "obj", None)))  # This module lacks an attribute.
        if not isinstance(link, ImportError):
            blamed += frames[-1:]
    text = ", after ".join(f"{type(link).__name__}: {link}" for link in _chain(error))
    files = [file for file in blamed if isinstance(file, str)]
    _note(failed=name, error=text, passed=passed, blamed=files)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # A package may have closed or replaced it.
            stream.flush()


def main(names: list[str], apart: list[str]) -> None:
    """Import `names` in order until one fails, and then load each of `apart` in a fork."""
    del sys.argv[1:]  # Some packages read the arguments.
    # The loader has already read these. The programs that a package starts need no trace.
    for variable in ("LD_DEBUG", "LD_DEBUG_OUTPUT"):
        os.environ.pop(variable, None)
    for name in names:
        _note(started=name)
        if names[:2] == ["torch", name]:
            _flush()
            for stream in (1, 2):
                os.write(stream, AFTER_TORCH)
        try:
            _load(name)
        except BaseException as error:  # This includes a call of sys.exit.
            _note_failure(name, error)
            break
    _flush()
    _note(ended=True, imported=list(filter(None, map(_file_of, list(sys.modules.values())))))
    for name in apart:
        _load_apart(name)
    os._exit(0)  # A thread of the package could otherwise keep the process alive.


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
