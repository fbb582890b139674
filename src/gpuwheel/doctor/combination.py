"""Reads an installed combined wheel, and tells which of its builds the loader takes."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import UsageError
from gpuwheel.wheels.choice import build_for
from gpuwheel.wheels.combined import Build, Contents, parse_contents
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.wheel import BUILDS_FILE


@dataclass(frozen=True)
class Combination:
    """An installed combined wheel, beside its environment's torch."""

    package: InstalledPackage
    contents: Contents
    build: Build | None  # It is None if no build fits.

    @property
    def loader_files(self) -> list[str]:
        """The modules that choose and load the build, as RECORD names them."""
        prefix = f"{self.contents.loader}/"
        return [path for path in self.contents.added if path.startswith(prefix)]

    @property
    def stored(self) -> dict[str, str]:
        """Where the chosen build's own files are stored, by their usual paths."""
        if self.build is None:
            return {}
        return {path: stored for path, stored in self.build.files.items() if stored}

    @property
    def idle_files(self) -> set[str]:
        """The stored files that only the other builds use."""
        idle: set[str] = set()
        for build in self.contents.builds:
            idle.update(filter(None, build.files.values()))
        return idle - set(self.stored.values())

    @property
    def libraries(self) -> dict[PurePosixPath, Path]:
        """The chosen build's libraries by their usual paths, with the files that get loaded."""
        if self.build is None:
            return {}
        installed = self.package.libraries
        libraries = {}
        for name, path in installed.items():
            if name.parts[0] != self.contents.loader and str(name) not in self.build.files:
                libraries[name] = path
        for usual, stored in self.stored.items():
            if PurePosixPath(stored) in installed:
                libraries[PurePosixPath(usual)] = installed[PurePosixPath(stored)]
        return libraries


def is_combined(package: InstalledPackage) -> bool:
    """Whether it came as a combined wheel, even if its list of builds is lost."""
    return any(entry.name.endswith(f".dist-info/{BUILDS_FILE}") for entry in package.record)


def read_combination(package: InstalledPackage, environment: Environment) -> Combination:
    """Read a combined package's list of builds, or raise a UsageError that says why not."""
    try:
        text = package.distribution.read_text(BUILDS_FILE) or ""
    except (OSError, UnicodeError):
        raise UsageError(f"{package} is damaged: its {BUILDS_FILE} cannot be read") from None
    contents = parse_contents(text, str(package))
    torch = environment.torch
    build = None
    if torch:
        build = build_for(contents, torch.version, torch.build, torch.cxx11_abi)
    return Combination(package, contents, build)
