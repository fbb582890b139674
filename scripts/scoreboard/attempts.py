"""Tries one package, and reads what other runs have recorded about the packages."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from board import Attempt, Package, PackageList, Result, Stage
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.errors import INTERRUPTED, OutOfTime
from gpuwheel.ledger import files
from gpuwheel.ledger.runs import read_run
from gpuwheel.wheels.archive import WheelName

_WATCHED_BUILD = Path(__file__).with_name("watched_build.py")
# The results are committed, so they hold no address and no path of the machine.
_PLACE = re.compile(r"\w+://\S+|(?<![\w.])/[\w.+@-]+(/[\w.+@-]+)+")


@dataclass(frozen=True)
class Trial:
    """How the packages of one run are tried."""

    listed: PackageList
    until: str  # It is "kernels" or "end".
    work: Path  # Each package gets a folder here, for its wheel and its logs.
    build_flags: Sequence[str]
    # A part lists the build's files, and compiles the dearest first, which kernels usually are.
    kernels_first: bool

    def attempt(self, package: Package) -> Attempt:
        """Try the package with no settings, and then with its listed ones if that has failed."""
        plain = self._attempt(package, "", self.work / package.name)
        if not (plain.error and package.settings):
            return plain
        folder = self.work / f"{package.name}-with-settings"
        configured = self._attempt(package, package.settings, folder)
        if configured.stage.rank > plain.stage.rank:
            return replace(configured, settings=package.settings)
        return plain

    def _attempt(self, package: Package, settings: str, folder: Path) -> Attempt:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        config, report = folder / "gpuwheel.toml", folder / "reached.json"
        config.write_text(settings, encoding="utf-8")
        arguments = [*self._arguments(package, settings), *self.build_flags]
        if self.kernels_first:
            arguments.append("--part=1/1")
        status, built = _run([_WATCHED_BUILD, report, self.until, *arguments], folder, "build")
        reached = json.loads(report.read_bytes())

        stage = Stage.KERNELS if reached["kernel"] else Stage.NOTHING
        if built.get("wheels"):
            error = _import_error(folder)
            stage = Stage.WHEEL if error else Stage.BUILT
        elif status == INTERRUPTED:
            if stage is not Stage.KERNELS or self.until != "kernels":
                raise KeyboardInterrupt
            error = ""
        elif status == OutOfTime.exit_status:
            error = "it ran out of time"
        elif status == 0 and self.kernels_first:
            error = ""
        else:
            (failure, *_) = built.get("failed") or [built]
            error = failure.get("error") or f"gpuwheel ended with status {status}"
        summary = _PLACE.sub("…", error.partition("\n")[0])
        return Attempt(
            stage,
            str(date.today()),
            summary,
            used_recipe=reached["recipe"],
            kernels_first=self.kernels_first,
        )

    def _arguments(self, package: Package, settings: str) -> list[str]:
        listed = self.listed
        source = f"{package.name}=={package.version}"
        if package.source:
            source = str(listed.folder / package.source)
        arguments = [source, f"--python={listed.python}", f"--cuda={listed.cuda}"]
        if package.torch:
            arguments.append(f"--torch={listed.torch}")
        if "archs" not in tomllib.loads(settings):
            arguments.append(f"--arch={listed.arch}")
        return [*arguments, "--config=gpuwheel.toml"]


def _run(arguments: Sequence[str | Path], folder: Path, name: str) -> tuple[int, dict[str, Any]]:
    """Run a command of gpuwheel, and return its status and its JSON. Its messages go to a file."""
    with (folder / f"{name}.txt").open("wb") as messages:
        argv = [sys.executable, *arguments, "--json"]
        done = subprocess.run(
            argv, cwd=folder, stdout=subprocess.PIPE, stderr=messages, check=False
        )
    return done.returncode, json.loads(done.stdout or b"{}")


def _import_error(folder: Path) -> str:
    """Install and import the wheel in `folder`, and return why that failed, if it did."""
    status, tested = _run(["-m", "gpuwheel", "test", ".", "--suite=import"], folder, "test")
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    if status == 0:
        return ""
    for result in tested.get("results", ()):
        if result["status"] != "passed":
            return str(result["message"])
    return str(tested.get("error") or f"gpuwheel ended with status {status}")


def take_records(wheelhouse: Path, results: Mapping[str, Result]) -> list[str]:
    """Add what the test records in `wheelhouse` show, and return the packages that they are of."""
    records = sorted(map(read_run, files.find(wheelhouse, "test")), key=lambda run: run.time)
    # As for `publish`, the last result of each suite on each kind of GPU counts.
    latest: dict[str, dict[tuple[str, str], bool]] = {}
    for record in records:
        wheel = WheelName.parse(record.wheel)
        name = canonicalize_name(wheel.distribution)
        result = results.get(name)
        if result is None or Version(wheel.version.public) != Version(result.version):
            continue
        if record.status not in ("passed", "failed"):
            continue
        outcomes = latest.setdefault(name, {})
        # A suite's cases start only after the wheel has been imported.
        if record.status == "passed" or record.cases:
            result.was_imported = True
        for gpu in record.gpus:
            outcomes[gpu, record.suite] = record.status == "passed"
    for project, outcomes in latest.items():
        gpus: dict[str, bool] = {}
        for (gpu, _), has_passed in outcomes.items():
            gpus[gpu] = gpus.get(gpu, True) and has_passed
        results[project].gpus.update(gpus)
    return sorted(latest)
