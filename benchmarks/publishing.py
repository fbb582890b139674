"""How long `gpuwheel publish` takes to add one wheel to an index of 5,000."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from measure import measure

from gpuwheel.publish.storage.folder import FolderStorage
from gpuwheel.publish.targets.index import IndexTarget
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.wheels import archive

WHEELS = 5000
RUNS = 5


def _wheel(folder: Path, version: str) -> Path:
    info = folder / version / f"demo-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n")
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    archive.pack(info.parent, wheel := folder / f"demo-{version}-py3-none-any.whl")
    return wheel


def index_growth(work: Path) -> dict:
    """Set up the worst case, with all wheels on one page.

    The old wheels exist only in the catalogue, so reading one would fail.
    """
    work.mkdir(parents=True, exist_ok=True)
    numbers, seconds = itertools.count(), []
    # An installed gpuwheel has its bytecode. A checkout gets it from the first run.
    env = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(work.absolute() / "bytecode"),
    }

    def publish() -> None:
        wheel, start = _wheel(work, f"9.{next(numbers)}+cu130torch2.11"), time.monotonic()
        argv = [sys.executable, "-m", "gpuwheel", "publish", "--index=site", wheel.name]
        subprocess.run(argv, cwd=work, env=env, check=True, capture_output=True)
        seconds.append(time.monotonic() - start)

    def grown(catalogue):
        (first,) = catalogue.wheels
        versions = (f"1.{number}+cu130torch2.11" for number in range(WHEELS - 1))
        return catalogue.plus(
            replace(first, version=v, file=f"demo-{v}-py3-none-any.whl") for v in versions
        )

    publish()
    IndexTarget(TargetSettings(), FolderStorage(work / "site"), None, stable_abi=False).change(
        grown
    )
    seconds.clear()
    cpu = statistics.median(measure(publish)["cpu"] for _ in range(RUNS))
    return {"wheels": WHEELS, "wall": round(statistics.median(seconds), 2), "cpu": cpu}
