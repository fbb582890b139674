"""Imports packages in a process of their own, and tells how that went."""

import json
import os
import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.environment import Environment
from gpuwheel.core.host import Command, Host, Result, until
from gpuwheel.doctor.trace import Trace, read_trace

SECONDS = 300  # torch's first import compiles thousands of files, perhaps on a network disk


@dataclass(frozen=True)
class TrialImport:
    trace: Trace
    opened: set[Path]  # by the imports themselves
    failed: str = ""  # the name whose import failed
    error: str = ""  # an exception, or how the process ended
    has_crashed: bool = False

    @property
    def short_error(self) -> str:
        return _shortened(self.error)


def try_importing(
    host: Host, environment: Environment, names: Sequence[str], apart: Sequence[str] = ()
) -> TrialImport:
    """`names` are imported in order. Each of `apart`, a module or a library, is then loaded in a fork."""
    with tempfile.TemporaryDirectory(
        prefix="gpuwheel-doctor-", ignore_cleanup_errors=True
    ) as scratch:
        folder, has_time = Path(scratch), until(SECONDS)
        result = host.run(
            Command(
                [environment.executable, "-", json.dumps({"names": names, "apart": apart})],
                folder,
                os.environ
                | _absolute_paths()
                | {"LD_DEBUG": "libs,files", "LD_DEBUG_OUTPUT": str(folder / "loader")},
                stdin=Path(__file__).with_name("importer.py"),
                watch=has_time,
            )
        )
        notes = list(map(json.loads, _lines(folder / "imports"))) or [{"pid": 0, "started": "site"}]
        trace = read_trace(_lines(folder / f"loader.{notes[0]['pid']}"))
    opened = trace.opened(notes[0]["pid"])
    if failure := next((note for note in notes if "failed" in note), None):
        return TrialImport(trace, opened, failure["failed"], failure["error"])
    if "ended" in notes[-1]:
        return TrialImport(trace, opened)
    if not has_time(0):
        return TrialImport(
            trace, opened, notes[-1]["started"], f"it had not ended after {SECONDS} seconds"
        )
    return TrialImport(trace, opened, notes[-1]["started"], _ending(result), has_crashed=True)


def _absolute_paths() -> dict[str, str]:
    """The imports run in another folder."""
    paths = {
        name: os.environ[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if os.environ.get(name)
    }
    return {
        name: os.pathsep.join(
            e if e.startswith("$") else str(Path(e).absolute()) for e in path.split(os.pathsep) if e
        )
        for name, path in paths.items()
    }


def _lines(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).split("\n")[:-1] if file.is_file() else []


def _ending(result: Result) -> str:
    ending = f"Python ended with status {result.status}"
    with suppress(ValueError):
        ending = f"Python was killed by {signal.Signals(-result.status).name}"
    lines = [
        line.strip() for line in result.stderr.decode(errors="replace").splitlines() if line.strip()
    ]
    said = next((line for line in lines if line.startswith("what():")), lines[-1] if lines else "")
    return ending + (said and f", after {_shortened(said)!r}")


def _shortened(text: str) -> str:
    """A long message tends to end with its cause."""
    line = " ".join(text.split())
    return line if len(line) <= 400 else f"{line[:150]} [...] {line[-250:]}"
