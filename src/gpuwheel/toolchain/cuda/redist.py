"""Assembles a CUDA toolkit from NVIDIA's redistributable archives.

There is one archive for each component. A release's manifest, redistrib_X.Y.Z.json, lists them.
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.files import expand_home, require_space
from gpuwheel.core.host import Command
from gpuwheel.core.libraries import cuda_libraries
from gpuwheel.core.versions import Release
from gpuwheel.net.http import NotFound, download
from gpuwheel.toolchain.cuda import nvidia_wheels, separate_libraries
from gpuwheel.toolchain.pins import Pins, redist_pin
from gpuwheel.toolchain.store import ToolStore

_NVIDIA = "https://developer.download.nvidia.com/compute/cuda/redist"
_MIRROR_FIX = (
    "Check the network and the mirror, which GPUWHEEL_CUDA_MIRROR or `cuda-mirror` chooses."
)

# NVIDIA's linux-aarch64 is for Jetson boards; servers are linux-sbsa.
_PLATFORMS = {
    Platform.LINUX_X86_64: "linux-x86_64",
    Platform.LINUX_AARCH64: "linux-sbsa",
    Platform.WIN_AMD64: "windows-x86_64",
}
# A mirror need not list its files, so each update is tried. No series before 13 went past X.Y.4.
_UPDATES = (4, 3, 2, 1, 0)
_UNPACKED_PER_PACKED = 6
_VALID_PIN = re.compile(r"\w+=[\w.-]+=[0-9a-f]{64}")
_VALID_PATH = re.compile(r"(\w[\w.+-]*/)*\w[\w.+-]*")


class ArchiveUnavailable(GpuwheelError):
    """NVIDIA has no such release or library."""


@dataclass(frozen=True)
class Component:
    """One archive, as the manifest describes it."""

    name: str
    version: str
    path: str
    sha256: str
    size: int

    @property
    def pin(self) -> str:
        return f"{self.name}={self.version}={self.sha256}"


@dataclass(frozen=True)
class Mirror:
    """A place that has the manifests and the archives."""

    url: str

    @classmethod
    def chosen(cls, setting: str | None) -> Self:
        """Return the mirror that the variable or the `cuda-mirror` setting names, or NVIDIA's.

        The variable wins, since it is the machine that decides which mirror can be reached.
        """
        text = os.environ.get("GPUWHEEL_CUDA_MIRROR") or setting or _NVIDIA
        if re.match(r"(https?|file)://", text):
            return cls(text.rstrip("/"))
        folder = expand_home(Path(text))
        if not folder.is_dir():
            raise GpuwheelError(
                f"the CUDA mirror {cls(text)} is neither a folder nor an http(s) address",
                _MIRROR_FIX,
            )
        return cls(folder.resolve().as_uri())

    def __str__(self) -> str:
        """Return the address without any user name and password."""
        return re.sub(r"//[^/]*@", "//", self.url)

    def manifest(self, version: Release) -> tuple[Release, Mapping[str, Any]]:
        """Return a release and its manifest. A series such as 11.8 means its last update."""
        updates = version.parts[2:] or _UPDATES
        with tempfile.TemporaryDirectory(prefix="gpuwheel-manifest-") as scratch:
            for update in updates:
                release = Release((*version.series.parts, update))
                path = Path(scratch, f"redistrib_{release}.json")
                try:
                    download(f"{self.url}/{path.name}", path)
                    return release, dict(json.loads(path.read_bytes()))
                except NotFound as error:
                    reason = error.message
                except GpuwheelError as error:
                    raise GpuwheelError(f"{error.message} (from {self})", _MIRROR_FIX) from None
                except (ValueError, TypeError):
                    message = f"{path.name} at {self} is not a manifest"
                    raise GpuwheelError(message, _MIRROR_FIX) from None
        raise ArchiveUnavailable(f"{self} has no manifest of it: {reason}")


def install(
    store: ToolStore,
    mirror: Mirror,
    platform: Platform,
    folder: Path,
    version: Release,
    libraries: Sequence[str],
    separate: Sequence[str],
) -> list[str]:
    """Fill `folder` as NVIDIA's installer would, and return the pins.

    `separate` has the requirements of the libraries that are released apart from the toolkit. If
    the store has locked pins, exactly those are installed instead.
    """
    locked = None
    if store.locked.get("cuda"):
        locked = Pins.parse(store.locked["cuda"])
        release, manifest = mirror.manifest(locked.redist or version)
        components = _locked_components(manifest, platform, locked.archives)
    else:
        _require_packages(version, libraries)
        release, manifest = mirror.manifest(version)
        components = _wanted_components(manifest, platform, release, libraries)
    packed_size = sum(component.size for component in components)
    require_space(folder, _UNPACKED_PER_PACKED * packed_size, f"CUDA {release}")

    pins = [redist_pin(release), *(component.pin for component in components)]
    wheels_folder = folder / "wheels"
    try:
        # The separate libraries come from PyPI, as they will for the wheel's users.
        wheels = locked.pypi if locked else separate_libraries.resolve(store, platform, separate)
        if wheels:
            pins += nvidia_wheels.install(
                store, platform, wheels_folder, wheels, dependencies=False
            )
    except CommandError as error:
        if "No solution found" not in error.output:
            raise
        raise ArchiveUnavailable(error.output) from None
    _unpack(store, mirror, components, folder)
    if platform is not Platform.WIN_AMD64:
        target = _arrange(folder, _PLATFORMS[platform])
        nvidia_wheels.link_into(target, wheels_folder)
    return pins


def _require_packages(version: Release, libraries: Sequence[str]) -> None:
    """Refuse libraries that PyPI lacks for this CUDA, since the wheel could not be installed."""
    lacking = []
    for name in libraries:
        library = cuda_libraries()[name]
        if library.since > version.major:
            lacking.append(library.package(version.major))
    if lacking:
        raise ArchiveUnavailable(
            f"NVIDIA publishes no {' and no '.join(lacking)}, which the wheel would require."
        )


def _wanted_components(
    manifest: Mapping[str, Any], platform: Platform, release: Release, libraries: Sequence[str]
) -> list[Component]:
    required = {"cuda_nvcc"}
    optional = {"cuda_cccl", "cuda_thrust"}  # Which of these exist differs from release to release.
    for name in libraries:
        library = cuda_libraries()[name]
        if not library.separate:
            required.add(library.component(release))
            optional.update(cuda_libraries()[other].redist for other in library.brings)

    components, missing = [], []
    for name in sorted(required | optional):
        component = _component(manifest, platform, name)
        if component:
            components.append(component)
        elif name in required:
            missing.append(name)
    if missing:
        names = " and no ".join(missing)
        raise ArchiveUnavailable(
            f"NVIDIA's manifest of it lists no {names} for {_PLATFORMS[platform]}."
        )
    return components


def _locked_components(
    manifest: Mapping[str, Any], platform: Platform, pins: Sequence[str]
) -> list[Component]:
    components = []
    for pin in pins:
        if not re.fullmatch(r"\w+=[^=]+=\w+", pin):
            continue
        name, version, _ = pin.split("=")
        component = _component(manifest, platform, name)
        if component is None or component.pin != pin:
            raise GpuwheelError(
                f"the mirror's {name} is not the {version} whose sha256 the record has", _MIRROR_FIX
            )
        components.append(component)
    return components


def _component(manifest: Mapping[str, Any], platform: Platform, name: str) -> Component | None:
    """Return the manifest's entry for `name`, or None if it has none for `platform`."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        entry = manifest.get(name, {}).get(_PLATFORMS[platform])
        if entry is None:
            return None
        component = Component(
            name=name,
            version=manifest[name]["version"],
            path=entry["relative_path"],
            sha256=entry["sha256"],
            size=int(entry["size"]),
        )
        if _VALID_PIN.fullmatch(component.pin) and _VALID_PATH.fullmatch(component.path):
            return component
    raise GpuwheelError(
        f"the manifest's entry for {name} lacks a valid version, path, sha256 or size", _MIRROR_FIX
    )


def _unpack(
    store: ToolStore, mirror: Mirror, components: Sequence[Component], folder: Path
) -> None:
    """Download and unpack the archives. That takes minutes, so a cancellable process does it."""
    archives = {f"{mirror.url}/{component.path}": component.sha256 for component in components}
    request = json.dumps({"folder": str(folder), "archives": archives}).encode()
    command = Command([sys.executable, "-P", "-m", f"{__name__}_worker"], stdin=request)
    result = store.host.run(command)
    if result.status:
        raise CommandError("unpacking NVIDIA's archives failed", result.output)
    problem = result.stdout.decode()
    if problem:
        raise GpuwheelError(
            f"{problem} (from {mirror})", f"Nothing of it was kept, so try again. {_MIRROR_FIX}"
        )
    has_nvcc = any(folder.glob("bin/nvcc*"))
    if not (has_nvcc and (folder / "include").is_dir() and (folder / "lib").is_dir()):
        raise GpuwheelError(f"the archives at {mirror} hold no CUDA toolkit", _MIRROR_FIX)


def _arrange(folder: Path, system: str) -> Path:
    """Move include and lib to where nvcc and build systems look, and return their new parent.

    The archives have them at the top, but an installed toolkit has them in `targets` and `lib64`.
    """
    target = Path("targets", f"{system.removeprefix('linux-')}-linux")
    (folder / target).mkdir(parents=True)
    for part in ("include", "lib"):
        (folder / part).rename(folder / target / part)
    for link, part in {"include": "include", "lib64": "lib"}.items():
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(target / part)
    return folder / target
