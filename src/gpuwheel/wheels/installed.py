"""Reads an installed package as the wheel that it came from, so that the same rules apply to it."""

import importlib.metadata
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import LIBRARY_NAME, Binary
from gpuwheel.wheels.wheel import Member, Wheel


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: Version
    distribution: importlib.metadata.Distribution

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def _text(self, file: str) -> str:
        with suppress(UnicodeError):
            return self.distribution.read_text(file) or ""
        return ""

    @property
    def installer(self) -> str:
        return self._text("INSTALLER").strip()

    @property
    def tag(self) -> str:
        return (
            match[1]
            if (match := re.search(r"(?m)^Tag: (\w+-\w+-[\w.]+)", self._text("WHEEL")))
            else "py3-none-any"
        )

    @property
    def is_unrepaired(self) -> bool:
        """As a build on the user's own machine is. PyPI takes no such wheel."""
        return self.tag.rpartition("-")[2].startswith("linux_")

    @cached_property
    def origin(self) -> dict[str, Any]:
        """Its direct_url.json, which a package from an index lacks."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self._text("direct_url.json")))
        return {}

    @property
    def is_editable(self) -> bool:
        return (
            isinstance(info := self.origin.get("dir_info"), dict) and info.get("editable") is True
        )

    @property
    def site(self) -> Path:
        return Path(str(self.distribution.locate_file("")))

    @cached_property
    def source_folder(self) -> Path | None:
        """For a package that was installed from a folder, while that exists."""
        if not self._text("METADATA") and not self.site.name.endswith(
            "-packages"
        ):  # by `setup.py develop`
            return self.site.parent if self.site.name == "src" else self.site
        folder = Path(url2pathname(urlsplit(str(self.origin.get("url"))).path))
        return (
            folder
            if "dir_info" in self.origin and self.installer != "conda" and folder.is_dir()
            else None
        )

    @property
    def archive(self) -> str | None:
        """The wheel or sdist that it was installed from by address or path, while that can be had."""
        url = (
            str(self.origin.get("url"))
            if "archive_info" in self.origin and self.installer != "conda"
            else ""
        )
        if not url.startswith("file:"):
            return url or None
        return str(path) if (path := Path(url2pathname(urlsplit(url).path))).is_file() else None

    @cached_property
    def _files(self) -> dict[PurePosixPath, Path]:
        """By their names in a wheel. RECORD is read as text, since importlib would look at every file."""
        names = [line.rsplit(",", 2)[0].strip('"') for line in self._text("RECORD").splitlines()]
        files = {
            PurePosixPath(name): self.site / name
            for name in names
            if not name.startswith(("..", "/"))
        }
        if (self.is_editable and any(name.endswith(".pth") for name in names)) or not names:
            root = self.source_folder or self.site
            for top in self._text("top_level.txt").split():
                for folder in (root, root / "src"):
                    files |= {
                        PurePosixPath(path.relative_to(folder).as_posix()): path
                        for path in _below(folder, top)
                    }
        return files

    @property
    def libraries(self) -> dict[PurePosixPath, Path]:
        return {
            name: path
            for name, path in self._files.items()
            if LIBRARY_NAME.fullmatch(name.name) and path.is_file()
        }

    @cached_property
    def top_level(self) -> set[str]:
        return set(filter(str.isidentifier, map(top_level_of, self._files))) - {"__pycache__"}

    def as_wheel(self, binaries: Iterable[Binary]) -> Wheel:
        """With only these for its members."""
        name = WheelName(self.name.replace("-", "_"), self.version, "", *self.tag.split("-"))
        headers = "".join(f"Requires-Dist: {line}\n" for line in self.distribution.requires or ())
        members = [
            Member(zipfile.ZipInfo(str(binary.path)), "", binary, False) for binary in binaries
        ]
        return Wheel(self.site, name, 0, members, (), {"METADATA": headers})


def top_level_of(file: PurePosixPath) -> str:
    """What is imported to reach it. A folder such as auditwheel's NAME.libs keeps its dot, and so is no module."""
    return file.parts[0] if file.parts[1:] else file.name.partition(".")[0]


def _below(folder: Path, top: str) -> Iterator[Path]:
    if top.isidentifier():
        yield from folder.glob(f"{top}.*")
        yield from (
            Path(parent, name) for parent, _, names in os.walk(folder / top) for name in names
        )


def installed_packages(path: Sequence[Path]) -> dict[str, InstalledPackage]:
    """By their normal names, without those that an earlier folder hides, or whose metadata is unusable."""
    packages: dict[str, InstalledPackage] = {}
    for distribution in importlib.metadata.distributions(path=list(map(str, path))):
        with suppress(InvalidVersion, KeyError, TypeError, ValueError, OSError):
            headers = distribution.metadata
            name = canonicalize_name(headers["Name"], validate=True)
            packages.setdefault(
                name, InstalledPackage(name, Version(headers["Version"]), distribution)
            )
    return packages
