"""Looks at an environment that exists already, without being installed in it."""

import json
import os
import re
import shutil
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.environment import Driver, Environment, Gpu, InstalledTorch
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.gpus import driver_for, parse_driver
from gpuwheel.core.host import Command, Host, last_line, until
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.wheels.binary import offers_cxx11_abi
from gpuwheel.wheels.installed import installed_packages
from gpuwheel.wheels.torch_abi import read_torch, read_torch_version
from gpuwheel.wheels.view import Damaged

_SECONDS = 60  # a driver in a bad state can block for good
_INSIDE = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python")
_PYTORCHS_LABEL = re.compile(r"(cpu|cu\d+|rocm[\d.]+|xpu)(\.cxx11\.abi|\.with\.pypi\.cudnn)?")


def find_interpreter(given: str | None, flag: str) -> Path:
    """`given` is a Python, its name on PATH, or its environment's folder. No link is followed."""
    names = ["python", "python3"] if given is None else [os.path.expanduser(given)]  # noqa: PTH111 (never raises)
    names += [f"{names[0]}/{inside}" for inside in _INSIDE if given]
    if found := next(filter(None, map(shutil.which, names)), None):
        return Path(found).absolute()
    message = (
        "there is no Python on PATH"
        if given is None
        else f"{given!r} is not a Python or an environment ({flag})"
    )
    raise UsageError(message, f"Name one, as in {flag} .venv/bin/python")


def inspect_environment(host: Host, interpreter: Path) -> Environment:
    found = _ask(host, interpreter, "python")
    try:
        platform = Platform.parse(found["platform"])
    except ValueError:
        raise UsageError(
            f"{interpreter} is for {found['platform']}, which has no CUDA or ROCm wheels"
        ) from None
    if found["implementation"] != "CPython":
        raise UsageError(
            f"{interpreter} is {found['implementation']}, and gpuwheel knows only CPython"
        )
    try:
        devices = _ask(host, interpreter, "devices")
    except UsageError:
        devices = {
            "driver": {"version": "", "cuda": None, "fault": "it crashes or hangs"},
            "gpus": [],
        }
    glibc = re.search(r"\d+\.\d+", found["glibc"] or "")
    return Environment(
        executable=Path(found["executable"]),
        python=Python.parse(found["series"]),
        python_version=found["version"],
        platform=platform,
        prefix=Path(found["prefix"]),
        include=Path(found["include"]),
        path=[Path(folder).absolute() for folder in found["path"] if folder],
        has_pip=found["has_pip"],
        glibc=Release.parse(glibc[0]) if glibc else None,
        torch=_torch(Path(found["torch"]).parents[1], platform) if found["torch"] else None,
        driver=devices["driver"] and _driver(devices["driver"]),
        gpus=list(map(Gpu.from_json, devices["gpus"])),
    )


def _ask(host: Host, interpreter: Path, action: str) -> dict[str, Any]:
    script = resources.files("gpuwheel.hosts").joinpath("probe.py").read_bytes()
    result = host.run(Command([interpreter, "-", action], stdin=script, watch=until(_SECONDS)))
    for line in reversed(result.stdout.splitlines()):
        with suppress(ValueError):
            if isinstance(answer := json.loads(line), dict):
                return answer
    said = last_line(result.output)[:200]
    raise UsageError(f"{interpreter} is not a working Python 3.8 or newer" + (said and f": {said}"))


def _driver(found: dict[str, Any]) -> Driver:
    with suppress(ValueError):
        return Driver(found["version"], parse_driver(found["version"]), found["fault"])
    branch = driver_for(Release(tuple(found["cuda"]))) if found["cuda"] else None
    return Driver(str(branch or "of an unknown version"), branch, found["fault"])


def _torch(site: Path, platform: Platform) -> InstalledTorch | None:
    try:
        if not (libraries := read_torch(site, only="libc10.")):
            return None
        version, build = read_torch_version(site)
    except (Damaged, OSError, ValueError, KeyError) as error:
        raise GpuwheelError(
            f"the torch in {site} is damaged: {error}", "Install it again."
        ) from None
    abi = all(map(offers_cxx11_abi, libraries.exports.values()))
    package = installed_packages([site]).get("torch")
    is_condas = bool(package and package.installer == "conda")
    is_vendors = is_condas or not _is_pytorchs(version, build, abi, platform)
    return InstalledTorch(
        version, package.version if package else version, build, abi, site, is_vendors, is_condas
    )


def _is_pytorchs(version: Version, build: Accelerator, cxx11_abi: bool, platform: Platform) -> bool:
    """Each of PyTorch's own builds has a label in torch.__version__, even that on PyPI."""
    if version.pre or not _PYTORCHS_LABEL.fullmatch(version.local or ""):
        return False
    facts = compat.torch_facts(Torch(False, Release(version.release)))
    return (
        not facts or platform is Platform.WIN_AMD64 or facts.cxx11_abi(build, platform) == cxx11_abi
    )
