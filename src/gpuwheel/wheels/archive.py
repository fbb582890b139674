"""Parses a wheel's file name, and unpacks and packs its zip file."""

import base64
import csv
import re
import shutil
import stat
import time
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import unquote

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.files import sha256_of
from gpuwheel.core.versions import Python

ZIP_EPOCH = 315532800  # This is 1980-01-01, the first date that a zip file can hold.
_UNIX = 3
# A variant wheel (PEP 825) has one more part after its tags. The Python tag must be a real one, or
# a name with a stray part before the tags would pass for a variant.
_VARIANT = re.compile(
    r"(?P<plain>[^-]+-[^-]+(-\d[^-]*)?-(py|cp|pp)\d[^-]*-[^-]+-[^-]+)-(?P<variant>[0-9a-z_.]+)\.whl"
)


@dataclass(frozen=True)
class WheelName:
    """The parts of a wheel's file name."""

    distribution: str
    version: Version
    build: str
    python: str
    abi: str
    platform: str
    variant: str = ""
    spelling: str = field(default="", compare=False)  # This is the version as it was written.

    @classmethod
    def parse(cls, file_name: str) -> Self:
        """Parse a file name that follows the wheel standard exactly."""
        try:
            name, version, build, _ = parse_wheel_filename(file_name)
        except InvalidWheelFilename as error:
            raise GpuwheelError(str(error)) from None
        _, spelling, *_, python, abi, platform = file_name.removesuffix(".whl").split("-")
        distribution = name.replace("-", "_")
        build_tag = "".join(map(str, build))
        return cls(distribution, version, build_tag, python, abi, platform, spelling=spelling)

    @classmethod
    def of_file(cls, path: Path) -> Self:
        """Read the name of anyone's wheel. Unlike `parse`, this accepts a variant wheel."""
        file_name = own_name(path)
        variant = ""
        match = _VARIANT.fullmatch(file_name)
        if match:
            file_name = f"{match['plain']}.whl"
            variant = match["variant"]
        try:
            return replace(cls.parse(file_name), variant=variant)
        except (GpuwheelError, ValueError):
            raise UsageError(
                f"{path.name} is not named like a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
            ) from None

    @property
    def known_platform(self) -> Platform | None:
        """The platform that the tag is for, if it is one that gpuwheel supports."""
        is_windows = self.platform.startswith("win")
        for platform in Platform:
            is_same_system = platform.startswith("win") == is_windows
            if is_same_system and self.platform.endswith(platform.machine):
                return platform
        return None

    @property
    def oldest_python(self) -> Python | None:
        """The oldest Python that the tag names. A tag such as py3 names none."""
        minors = re.findall(r"(?:cp|py)3(\d\d?)", self.python)
        if not minors:
            return None
        return Python(min(map(int, minors)))

    @property
    def stem(self) -> str:
        """The name and version, as they start the names of the .dist-info and .data folders.

        The version keeps its upper-case letters, since some installers compare the exact text.
        """
        if self.spelling.lower() == str(self.version):
            return f"{self.distribution}-{self.spelling}"
        return f"{self.distribution}-{self.version}"

    def __str__(self) -> str:
        parts = (self.stem, self.build, self.python, self.abi, self.platform, self.variant)
        return "-".join(part for part in parts if part) + ".whl"

    def installs_on(self, python: Python) -> bool:
        """Whether the tags in this name allow this Python."""
        if self.abi.startswith("cp"):
            return self.abi.removesuffix("m") == python.tag
        oldest = (self.oldest_python or Python(0)).minor
        if self.abi == "none":
            if self.python.startswith("cp"):
                return oldest == python.minor
            return oldest <= python.minor
        if python.free_threaded and "abi3t" not in self.abi:
            return False
        return oldest <= python.minor


def own_name(path: Path) -> str:
    """Return a file's name without what a browser does to it, such as %2B for + or " (1)"."""
    return re.sub(r" ?\(\d+\)(?=\.whl$)", "", unquote(path.name))


def installed_path(member: str) -> PurePosixPath:
    """Return where a member of a wheel is installed, with site-packages as the root."""
    return PurePosixPath("/", re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", member))


def dist_info(folder: Path) -> Path:
    """Return the .dist-info folder of an unpacked wheel."""
    found = list(folder.glob("*.dist-info"))
    if len(found) != 1:
        raise GpuwheelError(f"the wheel has {len(found)} .dist-info folders, not one")
    return found[0]


def unpack(wheel: Path, folder: Path) -> None:
    """Extract a wheel. Of each file's mode, only the executable bit is kept."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                if not member.is_dir():
                    extracted = Path(archive.extract(member, folder))
                    extracted.chmod(_plain_mode(member.external_attr >> 16))
    except zipfile.BadZipFile as error:
        raise GpuwheelError(f"{wheel.name} is damaged: {error}") from None


def pack(folder: Path, wheel: Path, *, epoch: int = ZIP_EPOCH, compress: bool = True) -> None:
    """Write `folder` as a wheel, with a new RECORD.

    The wheel is reproducible: of each file, only its name, contents and executable bit count.
    """
    info = dist_info(folder)
    record = info / "RECORD"
    files = [path for path in folder.rglob("*") if path.is_file() and path != record]
    files.sort(key=lambda path: (path.is_relative_to(info), path.parts))  # .dist-info comes last.
    _write_record(record, folder, files)

    timestamp = time.gmtime(max(epoch, ZIP_EPOCH))[:6]
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in (*files, record):
            status = path.stat()
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix(), timestamp)
            member.create_system = _UNIX  # Installers would otherwise ignore its mode.
            member.external_attr = (stat.S_IFREG | _plain_mode(status.st_mode)) << 16
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            member.file_size = status.st_size  # This tells zipfile when it needs ZIP64.
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)


def record_digest(algorithm: str, digest: bytes) -> str:
    """Return a digest in the form that RECORD has."""
    encoded = base64.urlsafe_b64encode(digest).decode().rstrip("=")
    return f"{algorithm}={encoded}"


def _write_record(record: Path, folder: Path, files: list[Path]) -> None:
    with record.open("w", encoding="utf-8", newline="") as stream:
        rows = csv.writer(stream, lineterminator="\n")
        for path in files:
            digest = record_digest("sha256", bytes.fromhex(sha256_of(path)))
            rows.writerow((path.relative_to(folder).as_posix(), digest, path.stat().st_size))
        rows.writerow((record.relative_to(folder).as_posix(), "", ""))


def _plain_mode(mode: int) -> int:
    return 0o755 if mode & stat.S_IXUSR else 0o644
