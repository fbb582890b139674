"""Examines an existing Python environment, in which gpuwheel need not be installed."""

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

_TIMEOUT_SECONDS = 60  # A driver in a bad state can block forever.
_PYTHON_IN_A_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python")
_OFFICIAL_LABEL = re.compile(r"(cpu|cu\d+|rocm[\d.]+|xpu)(\.cxx11\.abi|\.with\.pypi\.cudnn)?")


def find_interpreter(given: str | None, flag: str) -> Path:
    """Return the Python that the user gave to `flag`, or else the one on PATH.

    `given` is a Python's path, its name on PATH, or its environment's folder. No link is followed.
    """
    if given is None:
        candidates = ["python", "python3"]
        message = "there is no Python on PATH"
    else:
        expanded = os.path.expanduser(given)  # noqa: PTH111 (never raises)
        candidates = [expanded]
        if given:  # A folder comes first, since PATH has a program named `env`.
            candidates[:0] = [f"{expanded}/{path}" for path in _PYTHON_IN_A_FOLDER]
        message = f"{given!r} is not a Python or an environment ({flag})"
    for candidate in candidates:
        found = shutil.which(candidate)
        if found:
            return Path(found).absolute()
    raise UsageError(message, f"Name one, as in {flag} .venv/bin/python")


def inspect_environment(
    host: Host, interpreter: Path, *, ignores_damaged_torch: bool = False
) -> Environment:
    """Return what `interpreter` reports of itself, its torch, the GPU driver and the GPUs."""
    found = _probe(host, interpreter, "python")
    try:
        platform = Platform.parse(found["platform"])
    except ValueError:
        message = f"{interpreter} is for {found['platform']}, which has no CUDA or ROCm wheels"
        raise UsageError(message) from None
    if found["implementation"] != "CPython":
        raise UsageError(
            f"{interpreter} is {found['implementation']}, and gpuwheel knows only CPython"
        )
    try:
        devices = _probe(host, interpreter, "devices")
    except UsageError:
        broken_driver = {"version": "", "cuda": None, "fault": "it crashes or hangs"}
        devices = {"driver": broken_driver, "gpus": []}
    torch = None
    if found["torch"]:
        try:
            torch = _installed_torch(Path(found["torch"]).parents[1], platform)
        except GpuwheelError:
            if not ignores_damaged_torch:
                raise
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
        torch=torch,
        driver=_driver(devices["driver"]),
        gpus=list(map(Gpu.from_json, devices["gpus"])),
        is_externally_managed=found["is_externally_managed"],
        user_site=Path(found["user_site"]) if found["user_site"] else None,
    )


def _probe(host: Host, interpreter: Path, action: str) -> dict[str, Any]:
    """Run hosts/probe.py in `interpreter`, and return the last JSON object that it prints."""
    script = resources.files("gpuwheel.hosts").joinpath("probe.py").read_bytes()
    # Without -B, the modules that .pth files import would leave bytecode in the environment.
    command = Command([interpreter, "-B", "-", action], stdin=script, watch=until(_TIMEOUT_SECONDS))
    result = host.run(command)
    for line in reversed(result.stdout.splitlines()):
        with suppress(ValueError):
            answer = json.loads(line)
            if isinstance(answer, dict):
                return answer
    message = f"{interpreter} is not a working Python 3.8 or newer"
    detail = last_line(result.output)[:200]
    if detail:
        message += f": {detail}"
    raise UsageError(message)


def _driver(found: dict[str, Any] | None) -> Driver | None:
    if not found:
        return None
    of_libcuda = driver_for(Release(tuple(found["cuda"]))) if found["cuda"] else None
    try:
        branch = parse_driver(found["version"])
    except ValueError:  # The driver did not tell its version.
        return Driver(str(of_libcuda or "of an unknown version"), of_libcuda, found["fault"])
    # With cuda-compat, as in NVIDIA's containers, a newer libcuda runs on an older kernel module.
    if of_libcuda and not found["fault"]:
        branch = max(branch, of_libcuda)
    return Driver(found["version"], branch, found["fault"])


def _installed_torch(site: Path, platform: Platform) -> InstalledTorch | None:
    try:
        libraries = read_torch(site, only="libc10.")
        if not libraries:
            return None
        version, build = read_torch_version(site)
    except (Damaged, OSError, ValueError, KeyError) as error:
        message = f"the torch in {site} is damaged: {error}"
        raise GpuwheelError(message, "`gpuwheel doctor` says how to repair it.") from None
    cxx11_abi = all(map(offers_cxx11_abi, libraries.exports.values()))
    package = installed_packages([site]).get("torch")
    listed_version = package.version if package else version
    is_condas = package is not None and package.installer == "conda"
    is_vendors = is_condas or not _is_official(version, build, cxx11_abi, platform)
    return InstalledTorch(version, listed_version, build, cxx11_abi, site, is_vendors, is_condas)


def _is_official(version: Version, build: Accelerator, cxx11_abi: bool, platform: Platform) -> bool:
    """Whether this torch is one of PyTorch's own builds, rather than a vendor's."""
    # Each official build has a label in torch.__version__, even the one on PyPI.
    if version.pre or not _OFFICIAL_LABEL.fullmatch(version.local or ""):
        return False
    facts = compat.torch_facts(Torch(False, Release(version.release)))
    if not facts or platform is Platform.WIN_AMD64:
        return True
    return facts.cxx11_abi(build, platform) == cxx11_abi
