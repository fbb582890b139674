"""Runs rattler for conda.py: a JSON request on stdin, the reply on stdout.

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


async def _answer(request: dict[str, Any]) -> dict[str, object]:
    cache = Path(request["cache"])
    gateway = rattler.Gateway(cache_dir=cache / "repodata")
    if request.get("dependencies"):
        machine = [
            p
            for p in rattler.VirtualPackage.detect()
            if p.into_generic().name.normalized != "__cuda"
        ]
        try:
            records = await rattler.solve(
                _CHANNELS, request["specs"], gateway, virtual_packages=machine
            )
        except SolverError as error:
            return {"unavailable": str(error)}
    else:
        subdirs = [rattler.Subdir.current(), rattler.Subdir("noarch")]
        found = await gateway.query(_CHANNELS, subdirs, request["specs"], recursive=False)
        candidates = [record for records in found for record in records]
        if not candidates:
            return {"unavailable": ""}
        records = [max(candidates, key=lambda record: (record.version, record.build_number))]
    if request["action"] == "dependencies":
        return {"result": records[0].depends}
    await rattler.install(
        records, request["prefix"], cache_dir=cache / "packages", show_progress=False
    )
    return {
        "result": [
            f"{record.name.normalized}={record.version}={record.build}" for record in records
        ]
    }


if __name__ == "__main__":
    try:
        stream, text = sys.stdout, json.dumps(asyncio.run(_answer(json.load(sys.stdin))))
    except Exception as error:  # rattler's errors share no base class
        stream, text = sys.stderr, f"{type(error).__name__}: {error}\n"
    stream.write(text)
    stream.flush()
    os._exit(
        int(stream is sys.stderr)
    )  # rattler's threads can crash an orderly shutdown of the interpreter
