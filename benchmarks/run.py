"""Runs the benchmark, or the rows that are named, and updates results.json.

docs/benchmark.md has the method.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from rows import ROWS

RESULTS = Path(__file__).with_name("results.json")


def main(names: list[str]) -> None:
    if unknown := set(names) - ROWS.keys():
        sys.exit(f"there is no row {min(unknown)}; the rows are {', '.join(ROWS)}")
    for name in names or ROWS:
        work = Path(tempfile.mkdtemp(prefix=f"gpuwheel-{name}-"))
        print(f"{name}: working in {work}", flush=True)
        figures = ROWS[name](work)
        shutil.rmtree(work)  # kept after a failure, for its logs
        print(f"{name}: {json.dumps(figures)}", flush=True)
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(json.dumps(results | {name: figures}, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
