"""A CUDA toolkit from NVIDIA's redistributable archives: one for each component, listed in redistrib_X.Y.Z.json."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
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
_UPDATES = range(
    4, -1, -1
)  # no series before 13 went past X.Y.4, and a mirror need not list its files
_RELEASE_PIN = "redistrib="
_UNPACKED_PER_PACKED = 6


class ArchiveUnavailable(GpuwheelError):
    """NVIDIA has no such release or library."""


@dataclass(frozen=True)
class Component:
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
    url: str

    @classmethod
    def chosen(cls, setting: str | None) -> Self:
        """The variable wins: which mirror can be reached depends on the machine, and not on the project."""
        text = os.environ.get("GPUWHEEL_CUDA_MIRROR") or setting or _NVIDIA
        if re.match(r"(https?|file)://", text):
            return cls(text.rstrip("/"))
        if not (folder := expand_home(Path(text))).is_dir():
            raise GpuwheelError(
                f"the CUDA mirror {cls(text)} is neither a folder nor an http(s) address",
                _MIRROR_FIX,
            )
        return cls(folder.resolve().as_uri())

    def __str__(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.url)  # without any password

    def manifest(self, version: Release) -> tuple[Release, Mapping[str, Any]]:
        """That of `version`, or of the last update of a series."""
        updates = version.parts[2:] or _UPDATES
        with tempfile.TemporaryDirectory(prefix="gpuwheel-manifest-") as scratch:
            for release in (Release((*version.series.parts, update)) for update in updates):
                path = Path(scratch, f"redistrib_{release}.json")
                try:
                    download(f"{self.url}/{path.name}", path)
                    return release, dict(json.loads(path.read_bytes()))
                except NotFound as error:
                    reason = error.message
                except GpuwheelError as error:
                    raise GpuwheelError(f"{error.message} (from {self})", _MIRROR_FIX) from None
                except (ValueError, TypeError):
                    raise GpuwheelError(
                        f"{path.name} at {self} is not a manifest", _MIRROR_FIX
                    ) from None
        raise ArchiveUnavailable(f"{self} has no manifest of it: {reason}")


def release_in(pins: Sequence[str]) -> Release | None:
    """The release whose archives `pins` name, if they are from here."""
    return next(
        (
            Release.parse(pin.removeprefix(_RELEASE_PIN))
            for pin in pins
            if pin.startswith(_RELEASE_PIN)
        ),
        None,
    )


def install(
    store: ToolStore,
    mirror: Mirror,
    platform: Platform,
    folder: Path,
    version: Release,
    libraries: Sequence[str],
    separate: Sequence[str],
) -> list[str]:
    """Fill `folder` as NVIDIA's installer would, and return the pins. Those that the store has locked are replayed."""
    locked = store.locked.get("cuda", ())
    if locked:
        wheels = [pin for pin in locked if "==" in pin]
        release, manifest = mirror.manifest(release_in(locked) or version)
        components = _replayed(
            manifest, platform, [pin for pin in locked if re.fullmatch(r"\w+=[^=]+=\w+", pin)]
        )
    else:
        _require_packages(version, libraries)
        release, manifest = mirror.manifest(version)
        components = _wanted(manifest, platform, release, libraries)
    require_space(
        folder, _UNPACKED_PER_PACKED * sum(part.size for part in components), f"CUDA {release}"
    )
    pins = [f"{_RELEASE_PIN}{release}", *(part.pin for part in components)]
    try:
        if not locked:  # what is released apart from the toolkit comes from PyPI, as it will for the wheel's users
            wheels = separate_libraries.resolve(store, platform, separate)
        pins += (
            nvidia_wheels.install(store, platform, folder / "wheels", wheels, dependencies=False)
            if wheels
            else []
        )
    except CommandError as error:
        if "No solution found" not in error.output:
            raise
        raise ArchiveUnavailable(error.output) from None
    _unpack(store, mirror, components, folder)
    if platform is not Platform.WIN_AMD64:
        nvidia_wheels.link_into(_arrange(folder, _PLATFORMS[platform]), folder / "wheels")
    return pins


def _require_packages(version: Release, libraries: Sequence[str]) -> None:
    wanted = [cuda_libraries()[name] for name in libraries]
    if lacking := [
        library.package(version.major) for library in wanted if library.since > version.major
    ]:
        raise ArchiveUnavailable(
            f"NVIDIA publishes no {' and no '.join(lacking)}, which the wheel would require."
        )


def _wanted(
    manifest: Mapping[str, Any], platform: Platform, release: Release, libraries: Sequence[str]
) -> list[Component]:
    own = [library for name in libraries if not (library := cuda_libraries()[name]).separate]
    needed = {"cuda_nvcc", *(library.component(release) for library in own)}
    # Which of these exist differs from release to release.
    welcome = {
        "cuda_cccl",
        "cuda_thrust",
        *(cuda_libraries()[name].redist for lib in own for name in lib.brings),
    }
    found = {
        name: part
        for name in sorted(needed | welcome)
        if (part := _component(manifest, platform, name))
    }
    if missing := sorted(needed - found.keys()):
        raise ArchiveUnavailable(
            f"NVIDIA's manifest of it lists no {' and no '.join(missing)} for {_PLATFORMS[platform]}."
        )
    return list(found.values())


def _replayed(
    manifest: Mapping[str, Any], platform: Platform, pins: Sequence[str]
) -> list[Component]:
    components = []
    for pin in pins:
        name, version, _ = pin.split("=")
        if (part := _component(manifest, platform, name)) is None or part.pin != pin:
            raise GpuwheelError(
                f"the mirror's {name} is not the {version} whose sha256 the record has", _MIRROR_FIX
            )
        components.append(part)
    return components


def _component(manifest: Mapping[str, Any], platform: Platform, name: str) -> Component | None:
    try:
        if (entry := manifest.get(name, {}).get(_PLATFORMS[platform])) is None:
            return None
        part = Component(
            name,
            manifest[name]["version"],
            entry["relative_path"],
            entry["sha256"],
            int(entry["size"]),
        )
        if re.fullmatch(r"\w+=[\w.-]+=[0-9a-f]{64}", part.pin) and re.fullmatch(
            r"(\w[\w.+-]*/)*\w[\w.+-]*", part.path
        ):
            return part
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise GpuwheelError(
        f"the manifest's entry for {name} lacks a valid version, path, sha256 or size", _MIRROR_FIX
    )


def _unpack(
    store: ToolStore, mirror: Mirror, components: Sequence[Component], folder: Path
) -> None:
    """In a process of its own, which the host can cancel: a library takes minutes."""
    archives = {f"{mirror.url}/{part.path}": part.sha256 for part in components}
    request = json.dumps({"folder": str(folder), "archives": archives}).encode()
    result = store.host.run(
        Command([sys.executable, "-P", "-m", f"{__name__}_worker"], stdin=request)
    )
    if result.status:
        raise CommandError("unpacking NVIDIA's archives failed", result.output)
    if problem := result.stdout.decode():
        raise GpuwheelError(
            f"{problem} (from {mirror})", f"Nothing of it was kept, so try again. {_MIRROR_FIX}"
        )
    if not any(folder.glob("bin/nvcc*")) or not all(
        (folder / part).is_dir() for part in ("include", "lib")
    ):
        raise GpuwheelError(f"the archives at {mirror} hold no CUDA toolkit", _MIRROR_FIX)


def _arrange(folder: Path, system: str) -> Path:
    """The archives have include and lib at the top. nvcc and build systems look in targets, or in lib64."""
    target = Path("targets", f"{system.removeprefix('linux-')}-linux")
    (folder / target).mkdir(parents=True)
    for part in ("include", "lib"):
        (folder / part).rename(folder / target / part)
    for link, part in {"include": "include", "lib64": "lib"}.items():
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(target / part)
    return folder / target
