"""Reads an installed package as if it were a wheel, so that the same rules apply to it."""

import base64
import csv
import hashlib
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
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import LIBRARY_NAME, Binary
from gpuwheel.wheels.wheel import Member, Wheel

# Many wheels put such folders into site-packages by mistake, and slim images delete them.
NEVER_IMPORTED = {"benchmarks", "doc", "docs", "examples", "scripts", "test", "tests"}


class RecordEntry(NamedTuple):
    """One line of a RECORD. An installer may leave out the hash and the size."""

    name: str
    hash: str  # This is written as in sha256=DIGEST.
    size: int | None

    def has_hash_of(self, path: Path) -> bool | None:
        """Whether a file has the recorded hash, or None if that cannot be told."""
        algorithm, _, recorded = self.hash.partition("=")
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, algorithm).digest()
        except (OSError, TypeError, ValueError):
            return None
        # The standard asks for unpadded base64, but some build tools pad it or write hex digits.
        spellings = (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())
        return recorded.rstrip("=").replace("+", "-").replace("/", "_") in spellings


@dataclass(frozen=True)
class InstalledPackage:
    """A package in an environment, as its .dist-info or .egg-info folder describes it."""

    name: str
    version: Version
    distribution: importlib.metadata.Distribution

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def _text(self, file: str) -> str:
        """Return one of its metadata files, or nothing if that is absent or not UTF-8."""
        with suppress(UnicodeError):
            return self.distribution.read_text(file) or ""
        return ""

    @property
    def installer(self) -> str:
        return self._text("INSTALLER").strip()

    @property
    def tag(self) -> str:
        """The first tag of the wheel that it came from."""
        match = re.search(r"(?m)^Tag: (\w+-\w+-[\w.]+)", self._text("WHEEL"))
        return match[1] if match else "py3-none-any"

    @property
    def is_unrepaired(self) -> bool:
        """Whether it has a plain linux tag, as a local build does, and a few renamed wheels."""
        return self.tag.rpartition("-")[2].startswith("linux_")

    @cached_property
    def origin(self) -> dict[str, Any]:
        """The contents of its direct_url.json, which are empty for a package from an index."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self._text("direct_url.json")))
        return {}

    @property
    def is_editable(self) -> bool:
        info = self.origin.get("dir_info")
        return self._is_developed or (isinstance(info, dict) and info.get("editable") is True)

    @property
    def _is_developed(self) -> bool:
        """Whether it is the .egg-info folder that `setup.py develop` leaves among the sources."""
        return not self._text("METADATA") and not self.site.name.endswith("-packages")

    @property
    def site(self) -> Path:
        """The folder that holds its metadata folder, which is usually site-packages."""
        return Path(str(self.distribution.locate_file("")))

    @cached_property
    def source_folder(self) -> Path | None:
        """The folder that it was installed from, if there was one and it still exists."""
        if self._is_developed:
            return self.site.parent if self.site.name == "src" else self.site
        if "dir_info" not in self.origin or self.installer == "conda":
            return None
        folder = _path_of(str(self.origin.get("url")))
        return folder if folder.is_dir() else None

    @property
    def archive(self) -> str | None:
        """The URL or path of the wheel or sdist that it was installed from, unless that is gone."""
        if "archive_info" not in self.origin or self.installer == "conda":
            return None
        url = str(self.origin.get("url"))
        if not url.startswith("file:"):
            return url or None
        path = _path_of(url)
        return str(path) if path.is_file() else None

    @cached_property
    def record(self) -> list[RecordEntry]:
        """The lines of its RECORD. importlib is not asked, since it hides the missing files."""
        entries = []
        with suppress(csv.Error):
            for row in csv.reader(self._text("RECORD").splitlines()):
                name, digest, size = (*row, "", "", "")[:3]
                if name:
                    known_size = int(size) if size.isdecimal() else None
                    entries.append(RecordEntry(name.removeprefix("./"), digest, known_size))
        return entries

    @cached_property
    def files(self) -> dict[PurePosixPath, Path]:
        """Its files, by the names that they would have in a wheel."""
        names = [entry.name for entry in self.record]
        files = {}
        for name in names:
            if not name.startswith(("..", "/")):
                files[PurePosixPath(name)] = self.site / name
        has_pth = any(name.endswith(".pth") for name in names)
        has_code = any(name.endswith(".py") or LIBRARY_NAME.fullmatch(name) for name in names)
        if not names or (has_pth and (self.is_editable or not has_code)):
            files |= self._unrecorded_files()
        return files

    def _unrecorded_files(self) -> dict[PurePosixPath, Path]:
        """Find the files that its RECORD lacks, through its top_level.txt and its .pth files."""
        root = self.source_folder or self.site
        listed = self._text("top_level.txt").split()
        tops_by_folder = {root: listed, root / "src": listed}
        for folder in self._added_folders():
            tops_by_folder[folder] = listed or [self.name.replace("-", "_"), *_tops_in(folder)]
        files = {}
        for folder, tops in tops_by_folder.items():
            for top in set(tops):
                for path in _below(folder, top):
                    files[PurePosixPath(path.relative_to(folder).as_posix())] = path
        return files

    def _added_folders(self) -> Iterator[Path]:
        """Yield the folders that its .pth files put on Python's path."""
        for entry in self.record:
            if not entry.name.endswith(".pth") or "/" in entry.name:
                continue
            with suppress(OSError, ValueError):
                for line in (self.site / entry.name).read_text("utf-8").splitlines():
                    folder = self.site / line.rstrip()
                    is_a_path = not line.startswith(("#", "import ", "import\t"))
                    if is_a_path and folder != self.site and folder.is_dir():
                        yield folder

    def count_stale_entries(self) -> int:
        """Count the files that are missing, or have another size than its RECORD says."""
        count = 0
        for entry in self.record:
            try:
                count += entry.size not in (None, (self.site / entry.name).stat().st_size)
            except (OSError, ValueError):
                count += 1
        return count

    @property
    def libraries(self) -> dict[PurePosixPath, Path]:
        """Its shared libraries and extension modules, by the names they would have in a wheel."""
        libraries = {}
        for name, path in self.files.items():
            if LIBRARY_NAME.fullmatch(name.name) and path.is_file():
                libraries[name] = path
        return libraries

    @cached_property
    def top_level(self) -> set[str]:
        """The names that can be imported from it."""
        names = set(map(top_level_of, self.files))
        return {name for name in names if name.isidentifier() and name != "__pycache__"}

    def as_wheel(self, binaries: Iterable[Binary]) -> Wheel:
        """Return a wheel with its name and requirements, and with only these binaries in it."""
        python, abi, platform = self.tag.split("-")
        name = WheelName(self.name.replace("-", "_"), self.version, "", python, abi, platform)
        headers = "".join(f"Requires-Dist: {line}\n" for line in self.distribution.requires or ())
        members = []
        for binary in binaries:
            info = zipfile.ZipInfo(str(binary.path))
            members.append(Member(info, digest="", binary=binary, loads_libraries=False))
        return Wheel(
            self.site, name, size=0, members=members, info_folders=(), info={"METADATA": headers}
        )


def top_level_of(file: PurePosixPath) -> str:
    """Return the top-level name under which a file is imported.

    A folder such as auditwheel's NAME.libs keeps its dot, which shows that it is no module.
    """
    if len(file.parts) > 1:
        return file.parts[0]
    return file.name.partition(".")[0]


def _path_of(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _tops_in(folder: Path) -> set[str]:
    """Return the packages and extension modules in a folder, which may be a project's root."""
    tops = {start.parent.name for start in folder.glob("*/__init__.py")}
    for file in folder.glob("*.*"):
        if LIBRARY_NAME.fullmatch(file.name):
            tops.add(file.name.partition(".")[0])
    return tops - NEVER_IMPORTED


def _below(folder: Path, top: str) -> Iterator[Path]:
    """Yield the files of the module or package `top` in a folder."""
    if not top.isidentifier():
        return
    yield from folder.glob(f"{top}.*")
    for parent, _, names in os.walk(folder / top):
        for name in names:
            yield Path(parent, name)


def installed_packages(path: Sequence[Path]) -> dict[str, InstalledPackage]:
    """Return the packages in the folders of `path`, by their normalised names.

    A package is left out if one in an earlier folder hides it, or if its metadata is unusable.
    Of two versions in one folder, the one whose files are there counts.
    """
    packages: dict[str, InstalledPackage] = {}
    for package in registered_packages(path):
        first = packages.setdefault(package.name, package)
        if first is not package and first.site == package.site:
            packages[package.name] = min(first, package, key=InstalledPackage.count_stale_entries)
    return packages


def registered_packages(path: Sequence[Path]) -> Iterator[InstalledPackage]:
    """Yield each package with usable metadata in these folders, even several of one name."""
    for distribution in importlib.metadata.distributions(path=list(map(str, path))):
        with suppress(InvalidVersion, KeyError, TypeError, ValueError, OSError):
            headers = distribution.metadata
            name = canonicalize_name(headers["Name"], validate=True)
            yield InstalledPackage(name, Version(headers["Version"]), distribution)
