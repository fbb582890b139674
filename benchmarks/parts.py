"""Measures one cell of flash-attn, built whole and in parts that each have an empty cache."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from measure import measure
from tools import fetch_tools

from gpuwheel.compiler.cache.store import steps_folder

FLASH_ATTN = Path(__file__).parent / "one_flash_head"
PARTS = 4


def in_parts(work: Path) -> dict[str, object]:
    fetch_tools("3.12", "2.11")
    return whole_and_parts(FLASH_ATTN, work, PARTS)


def whole_and_parts(project: Path, work: Path, count: int) -> dict[str, object]:
    """Run each part, the build on their merged caches, and a cold build to compare them with.

    Like a CI job, each run fetches the project's source itself.
    """
    parts = []
    for number in range(1, count + 1):
        folder = work / f"part-{number}"
        figures, reply = _build(project, folder, f"--part={number}/{count}")
        (part,) = reply["parts"]
        parts.append(figures | {"files": part["files"]})
        steps = steps_folder(folder / "cache")
        if steps.is_dir():
            shutil.copytree(steps, steps_folder(work / "last" / "cache"), dirs_exist_ok=True)

    last, reply = _build(project, work / "last")
    (linked,) = reply["wheels"]
    if linked["steps"]["ran"] or linked["steps"]["unsplit"]:
        raise SystemExit(f"the build after the parts compiled something: {linked['steps']}")
    whole, reply = _build(project, work / "whole")
    (cold,) = reply["wheels"]
    if cold["sha256"] != linked["sha256"]:
        raise SystemExit(f"{linked['path']} differs from {cold['path']}")
    return {"whole": whole, "parts": parts, "last": last, "steps": linked["steps"]["reused"]}


def _build(project: Path, folder: Path, *flags: str) -> tuple[dict, dict]:
    """Return the figures and the JSON of one build, whose cache and wheels are in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    argv = [sys.executable, "-m", "gpuwheel", "build", project, *flags, "--json"]
    argv += [f"--cache-dir={folder / 'cache'}", f"--out={folder / 'out'}"]
    with (folder / "reply.json").open("w") as reply, (folder / "gpuwheel.log").open("w") as log:
        figures = measure(lambda: subprocess.run(argv, stdout=reply, stderr=log, check=True))
    return figures, json.loads((folder / "reply.json").read_text())
