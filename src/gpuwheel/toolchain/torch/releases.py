"""Asks the package index, through uv, about the torches that are newer than gpuwheel's data."""

import os
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Platform
from gpuwheel.core.compat import NewTorch
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.net.uv import Uv
from gpuwheel.wheels.archive import WheelName

# With this, uv reads only the index's page, and no file of torch.
_NO_METADATA = ["[[dependency-metadata]]", 'name = "torch"', "requires-dist = []"]
# Torch pins one of these packages. The first two numbers of either version are its CUDA.
_CUDA_PINS = (r"nvidia-cuda-runtime(?:-cu\d+)?", "cuda-toolkit")


def find_new_torches(uv: Uv) -> tuple[NewTorch, ...]:
    """Return the newest release of each series that the data lacks, oldest first.

    uv leaves out pre-releases and yanked files.
    """
    shipped = compat.newest_shipped_torch()
    facts = compat.torch_facts(Torch(False, shipped))
    assert facts is not None
    oldest_python = min(facts.pythons[Platform.LINUX_X86_64])
    found: list[NewTorch] = []
    requirement = "torch"
    # uv would trust its own copy of the page for some minutes, and another job may know better.
    version = _newest(uv, requirement, oldest_python, "--refresh-package=torch")
    while version and Release(version.release).series > shipped:
        pythons = _pythons(_wheel_names(uv, requirement, oldest_python), version)
        # A release that is still being uploaded may not have its main wheels yet.
        if pythons[Platform.LINUX_X86_64] and not version.is_prerelease:
            cuda = _cuda(uv, version, min(pythons[Platform.LINUX_X86_64]))
            names = {str(platform): sorted(map(str, pythons[platform])) for platform in Platform}
            found.append(NewTorch(version.base_version, str(cuda), names))
        requirement = f"torch<{version.major}.{version.minor}"
        if Release((version.major, version.minor - 1)) == shipped:
            break
        version = _newest(uv, requirement, oldest_python)
    return tuple(reversed(found))


def _compile(uv: Uv, requirement: str, options: Sequence[str], config: Sequence[str] = ()) -> str:
    """Return uv's resolution, or nothing if the index has none."""
    arguments = ["pip", "compile", "--quiet", "--only-binary=:all:", *options, "requirements.in"]
    # Otherwise uv spends seconds on a search for an interpreter of the version that is asked about.
    arguments.append(f"--python={sys.executable}")
    files = {"requirements.in": [requirement]}
    if config:
        files["uv.toml"] = list(config)
    env = {"UV_HTTP_RETRIES": "1", **os.environ}  # Without a network, `plan` should not wait long.
    try:
        return uv.run(arguments, "asking the package index", files=files, env=env)
    except CommandError as error:
        if requirement.startswith("torch<") and "No solution found" in error.output:
            return ""
        reason = " ".join(re.sub(r"//[^/\s]*@", "//", error.output).split())[:300]
        raise GpuwheelError(f"{error.message}: {reason}") from None


def _for_every_python(oldest: Python) -> list[str]:
    """Return the options with which uv picks the newest torch of each Python from `oldest` on."""
    strategy = ["--resolution=highest", "--fork-strategy=requires-python", "--prerelease=disallow"]
    return ["--no-deps", "--universal", f"--python-version={oldest.release}", *strategy]


def _newest(uv: Uv, requirement: str, oldest_python: Python, *more: str) -> Version | None:
    options = [*_for_every_python(oldest_python), "--no-generate-hashes", *more]
    pins = re.findall(r"(?m)^torch==(\S+)", _compile(uv, requirement, options, _NO_METADATA))
    return max(map(Version, pins), default=None)


def _wheel_names(uv: Uv, requirement: str, oldest_python: Python) -> list[str]:
    """Return the file names of the torches that `_newest` has found."""
    options = [*_for_every_python(oldest_python), "--format=pylock.toml"]
    lock = tomllib.loads(_compile(uv, requirement, options, _NO_METADATA))
    names = []
    for package in lock.get("packages", ()):
        for wheel in package.get("wheels", ()):
            path = unquote(urlsplit(wheel.get("url") or wheel["path"]).path)
            names.append(wheel.get("name") or path.rpartition("/")[2])
    return names


def _pythons(files: Iterable[str], version: Version) -> dict[Platform | None, set[Python]]:
    """Return the Pythons for which this version has a wheel, by platform."""
    pythons: dict[Platform | None, set[Python]] = defaultdict(set)
    for name in map(WheelName.parse, files):
        if name.version != version:
            continue
        if name.abi.startswith("cp"):
            pythons[name.known_platform].add(Python.parse(name.abi))
            continue
        # An abi3 wheel serves several Pythons.
        pythons[name.known_platform].update(filter(name.installs_on, compat.known_pythons()))
    return pythons


def _cuda(uv: Uv, version: Version, python: Python) -> Release:
    """Return the CUDA of this torch's wheel for Linux, from the NVIDIA packages that it needs."""
    # This is the newest glibc that uv has a name for, since a new torch may need a newer one.
    target = [f"--python-version={python.release}", "--python-platform=x86_64-manylinux_2_40"]
    pins = _compile(uv, f"torch=={version}", [*target, "--no-generate-hashes"])
    for name in _CUDA_PINS:
        match = re.search(rf"(?m)^{name}==(\d+\.\d+)", pins)
        if match:
            return Release.parse(match[1])
    raise GpuwheelError(f"the package index's torch {version} does not say which CUDA it is for")
