"""Imports packages in a process of their own, and tells how that went."""

import json
import os
import re
import signal
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core.environment import Environment
from gpuwheel.core.host import Command, Host, Result, until
from gpuwheel.doctor.importer import AFTER_TORCH
from gpuwheel.doctor.trace import Load, Trace, read_trace

SECONDS = 300  # torch's first import compiles thousands of files, perhaps on a network disk.
NO_MODULE = re.compile(r"No module named '([\w.]+)'")
UNDEFINED_SYMBOL = re.compile(r"(/[^:\n]+): undefined symbol: (\w+)")
_LONGEST_ERROR = 400
_MOST_QUOTED_LINES = 30


@dataclass(frozen=True)
class TrialImport:
    """What happened when a package was imported."""

    trace: Trace
    opened: set[Path]  # The imports themselves loaded these files, and not the forks after them.
    loads: Sequence[Load]  # These are the attempts of the imports themselves, in order.
    output: str  # This is what the package printed.
    imported: Sequence[str] = ()  # These are the files of the modules that were imported.
    failed: str = ""  # This is the name whose import failed.
    error: str = ""  # This is the exception, or says how the process ended.
    has_crashed: bool = False
    passed: Sequence[str] = ()  # The traceback goes through these files.
    blamed: Sequence[str] = ()  # The exception is about these files, or was raised in them.

    @property
    def short_error(self) -> str:
        return _shortened(self.error)

    @property
    def last_opened(self) -> list[Path]:
        """The last file that the imports opened, and the libraries that came with it."""
        if not self.loads:
            return []
        root = self.loads[-1].root
        return [load.path for load in self.loads if load.path and load.root == root]


def try_importing(
    host: Host, environment: Environment, names: Sequence[str], apart: Sequence[str] = ()
) -> TrialImport:
    """Import `names` in order, and then load each module or library of `apart` in a fork."""
    scratch = tempfile.TemporaryDirectory(prefix="gpuwheel-doctor-", ignore_cleanup_errors=True)
    with scratch:
        folder = Path(scratch.name)
        has_time = until(SECONDS)
        tracing = {"LD_DEBUG": "libs,files", "LD_DEBUG_OUTPUT": str(folder / "loader")}
        # Unlike PYTHONPYCACHEPREFIX, this lets Python read the bytecode that is there.
        read_only = {"PYTHONDONTWRITEBYTECODE": "1"}
        command = Command(
            [environment.executable, "-", json.dumps({"names": names, "apart": apart})],
            folder,
            os.environ | _absolute_paths() | tracing | read_only,
            stdin=Path(__file__).with_name("importer.py"),
            watch=has_time,
        )
        result = host.run(command)
        notes = [json.loads(line) for line in _lines(folder / "imports")]
        if not notes:  # Python did not get as far as running the script.
            notes = [{"pid": 0, "started": "site"}]
        pid = notes[0]["pid"]
        trace = read_trace(_lines(folder / f"loader.{pid}"))

    loads = [load for load in trace.loads if load.pid == pid]
    printed = [stream.rpartition(AFTER_TORCH)[2] for stream in (result.stdout, result.stderr)]
    output = b"\n".join(printed).decode(errors="replace").strip()
    trial = TrialImport(trace, trace.opened(pid), loads, output, notes[-1].get("imported", ()))
    for note in notes:
        if "failed" in note:
            trial = replace(trial, passed=note["passed"], blamed=note["blamed"])
            return replace(trial, failed=note["failed"], error=note["error"])
    if "ended" in notes[-1]:
        return trial
    trial = replace(trial, failed=notes[-1]["started"])
    if not has_time(0):
        return replace(trial, error=f"it had not ended after {SECONDS} seconds")
    return replace(trial, error=_ending(result, printed[1]), has_crashed=True)


def quoted(text: str) -> str:
    """Return a package's own words, marked as such. A long text loses its middle."""
    lines = [_shortened(line) for line in text.splitlines() if line.strip()]
    if len(lines) > _MOST_QUOTED_LINES:
        half = _MOST_QUOTED_LINES // 2
        lines[half:-half] = ["[...]"]
    return "\n".join(f"> {line}" for line in lines)


def _absolute_paths() -> dict[str, str]:
    """Return the search path variables with absolute entries, since the imports run elsewhere."""
    variables = {}
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        if not os.environ.get(name):
            continue
        entries = []
        for entry in os.environ[name].split(os.pathsep):
            if entry.startswith("$"):  # The loader expands $ORIGIN and the like.
                entries.append(entry)
            elif entry:
                entries.append(str(Path(entry).absolute()))
        variables[name] = os.pathsep.join(entries)
    return variables


def _lines(file: Path) -> list[str]:
    """Return the complete lines of a file. A crash may have cut the last one short."""
    if not file.is_file():
        return []
    return os.fsdecode(file.read_bytes()).split("\n")[:-1]


def _ending(result: Result, stderr: bytes) -> str:
    """Describe how a Python that crashed ended, with its last words if it had any."""
    try:
        ending = f"Python was killed by {signal.Signals(-result.status).name}"
    except ValueError:
        ending = f"Python ended with status {result.status}"
    last_words = ""
    for line in stderr.decode(errors="replace").splitlines():
        last_words = line.strip() or last_words
        if last_words.startswith("what():"):  # This is the text of an uncaught C++ exception.
            break
    if last_words:
        ending += f", after {_shortened(last_words)!r}"
    return ending


def _shortened(text: str) -> str:
    """Return the text as one line. A long one loses its middle, since causes tend to come last."""
    line = " ".join(text.split())
    if len(line) <= _LONGEST_ERROR:
        return line
    return f"{line[:150]} [...] {line[-250:]}"
