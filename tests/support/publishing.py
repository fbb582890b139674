"""Wheels to publish, their test records, and the installers and servers that meet them."""

import io
import itertools
import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from uv import find_uv_bin

from gpuwheel.ledger.recorded_wheel import open_recorded_wheels
from gpuwheel.ledger.runs import RunRecord, write_run
from gpuwheel.settings.loader import load_settings
from support.files import write_wheel
from support.projects import output_of

PYTHON = f"3.{sys.version_info.minor}"
_clock = itertools.count()


def wheel(folder, version="1.0+cu130torch2.11", *, text="", name="demo", tags="py3-none-any", **options):
    """Its module tells which one was installed."""
    files = {f"{name}.py": f"BUILD = {version + text!r}\n", **options.pop("files", {})}
    return write_wheel(Path(folder), f"{name}-{version}-{tags}.whl", files, **options)


def write_sdist(path, name="demo", version="1.0"):
    text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()
    entry = tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/PKG-INFO")
    entry.size = len(text)
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(entry, io.BytesIO(text))


def record_run(path, status="passed", *, suite="kernels", gpu="NVIDIA H100"):
    """As `gpuwheel test` would, with the settings in the current folder."""
    settings = load_settings(Path("gpuwheel.toml"))
    (recorded_wheel,) = open_recorded_wheels([path], settings)
    cell = recorded_wheel.cell
    definition = next((recorded_wheel.definition(s, cell, Path.cwd()) for s in settings.suites if s.name == suite), "")
    environment = (str(cell.python), cell.torch and str(cell.torch))
    when = f"2026-01-01T00:00:00.{next(_clock):06}"
    fields = (path.name, recorded_wheel.sha256, suite, definition, *environment, status, "", [], "local", [gpu], "580")
    write_run(path.parent, RunRecord(*fields, "0.1.0", when))


def installed(installer, index, requirement="demo"):
    """The build that pip or uv takes from `index`, and from nowhere else."""
    return installed_builds(installer, index, requirement)["demo"]


def installed_builds(installer, index, requirement):
    """The build of each package that comes with `requirement`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    argv = {
        "pip": [sys.executable, "-m", "pip", "install", "--isolated", "--disable-pip-version-check", "--no-cache-dir"],
        "uv": [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", f"--python={sys.executable}"],
    }[installer]
    with tempfile.TemporaryDirectory() as target:
        options = [f"--index-url={index}", f"--target={target}", requirement]
        output_of(*argv, *options, env=env | {"PIP_CONFIG_FILE": os.devnull})
        return {path.stem: path.read_text().split("'")[1] for path in Path(target).glob("*.py")}


def links(page):
    return re.findall(r">([^<>]+\.whl)</a>", page.read_text() if isinstance(page, Path) else page)


@contextmanager
def listening(arguments, **options):
    """Runs the server that `arguments(port)` starts, and yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(arguments(port), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
