"""Runs rattler for install.py. It reads a JSON request from stdin, and writes the reply to stdout.

It is a process of its own because rattler's work cannot be interrupted from another thread.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError

_MIRROR = os.environ.get("CONDA_CHANNEL_ALIAS", "").rstrip("/")
_CHANNELS = [f"{_MIRROR}/conda-forge" if _MIRROR else "conda-forge"]


async def _solve(gateway: rattler.Gateway, specs: list[str]) -> list[rattler.RepoDataRecord]:
    """Return the packages and their dependencies, whatever GPU driver this machine has."""
    machine = []
    for package in rattler.VirtualPackage.detect():
        if package.into_generic().name.normalized != "__cuda":
            machine.append(package)
    return await rattler.solve(_CHANNELS, specs, gateway, virtual_packages=machine)


async def _newest(gateway: rattler.Gateway, specs: list[str]) -> rattler.RepoDataRecord | None:
    subdirs = [rattler.Subdir.current(), rattler.Subdir("noarch")]
    candidates = []
    for records in await gateway.query(_CHANNELS, subdirs, specs, recursive=False):
        candidates += records
    return max(candidates, key=lambda record: (record.version, record.build_number), default=None)


async def _answer(request: dict[str, Any]) -> dict[str, object]:
    cache = Path(request["cache"])
    gateway = rattler.Gateway(cache_dir=cache / "repodata")
    if request.get("dependencies"):
        try:
            records = await _solve(gateway, request["specs"])
        except SolverError as error:
            return {"unavailable": str(error)}
    else:
        newest = await _newest(gateway, request["specs"])
        if newest is None:
            return {"unavailable": ""}
        records = [newest]
    if request["action"] == "dependencies":
        return {"result": records[0].depends}
    await rattler.install(
        records, request["prefix"], cache_dir=cache / "packages", show_progress=False
    )
    pins = [f"{record.name.normalized}={record.version}={record.build}" for record in records]
    return {"result": pins}


def main() -> int:
    try:
        reply = json.dumps(asyncio.run(_answer(json.load(sys.stdin))))
    except Exception as error:  # rattler's errors share no base class.
        sys.stderr.write(f"{type(error).__name__}: {error}\n")
        sys.stderr.flush()
        return 1
    sys.stdout.write(reply)
    sys.stdout.flush()
    return 0


if __name__ == "__main__":
    # rattler's threads can crash an orderly shutdown of the interpreter.
    os._exit(main())
