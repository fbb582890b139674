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


def _told(error: BaseException) -> str:
    """With its causes, which a package often wraps in advice of its own."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return ", after ".join(f"{type(link).__name__}: {link}" for link in chain)


def main(names: list[str], apart: list[str]) -> None:
    del sys.argv[1:]  # some packages read it
    # The loader has read these, and programs that a package runs need not.
    for variable in ("LD_DEBUG", "LD_DEBUG_OUTPUT"):
        os.environ.pop(variable, None)
    for name in names:
        _note(started=name)
        try:
            _load(name)
        except BaseException as error:  # sys.exit too
            _note(failed=name, error=_told(error))
            break
    _note(ended=True)
    for name in apart:
        _load_apart(name)
    os._exit(0)  # a thread of the package could keep it alive


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
