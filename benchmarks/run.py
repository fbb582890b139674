"""Runs the benchmark, or the rows that are named, and updates results.json.

docs/benchmark.md has the method.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from rows import ROWS

HERE = Path(__file__).parent
RESULTS = HERE / "results.json"


def circumstances() -> dict[str, object]:
    """Return what is being measured and when, and the load of the machine in the last minute."""
    commit = _git("rev-parse", "--short", "HEAD")
    if _git("status", "--porcelain", "--", ":/src", ":(top,glob)benchmarks/**/*.py"):
        commit += " with changes"
    return {
        "commit": commit,
        "date": datetime.now(UTC).isoformat(timespec="minutes"),
        "cores": len(os.sched_getaffinity(0)),
        "load": round(os.getloadavg()[0], 2),
    }


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=HERE, text=True).strip()


def main(names: list[str]) -> None:
    if unknown := set(names) - ROWS.keys():
        sys.exit(f"there is no row {min(unknown)}; the rows are {', '.join(ROWS)}")
    # An installed gpuwheel has its bytecode, which a checkout may lack.
    compileall.compile_dir(HERE.parent / "src", quiet=1)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in names or ROWS:
        work = Path(tempfile.mkdtemp(prefix=f"gpuwheel-{name}-"))
        print(f"{name}: working in {work}", flush=True)
        measured = circumstances()
        figures = ROWS[name](work) | {"measured": measured}
        shutil.rmtree(work)  # It stays after a failure, for its logs.
        print(f"{name}: {json.dumps(figures)}", flush=True)
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(json.dumps(results | {name: figures}, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
