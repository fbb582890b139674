"""A wheel's name, and its zip file."""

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

ZIP_EPOCH = 315532800  # 1980-01-01, the first date that a zip file can hold
_UNIX = 3
# A variant wheel (PEP 825) has one more part after its tags. The Python tag must be a real one, or
# a name with a stray part before the tags would pass for a variant.
_VARIANT = re.compile(
    r"(?P<plain>[^-]+-[^-]+(-\d[^-]*)?-(py|cp|pp)\d[^-]*-[^-]+-[^-]+)-(?P<variant>[0-9a-z_.]+)\.whl"
)


@dataclass(frozen=True)
class WheelName:
    distribution: str
    version: Version
    build: str
    python: str
    abi: str
    platform: str
    variant: str = ""
    spelling: str = field(default="", compare=False)  # the version with its upper-case letters

    @classmethod
    def parse(cls, file_name: str) -> Self:
        try:
            name, version, build, _ = parse_wheel_filename(file_name)
        except InvalidWheelFilename as error:
            raise GpuwheelError(str(error)) from None
        _, spelling, *_, python, abi, platform = file_name.removesuffix(".whl").split("-")
        distribution, number = name.replace("-", "_"), "".join(map(str, build))
        return cls(distribution, version, number, python, abi, platform, spelling=spelling)

    @classmethod
    def of_file(cls, path: Path) -> Self:
        """Read the name of anyone's wheel. Unlike `parse`, this accepts a variant wheel."""
        file_name, variant = own_name(path), ""
        match = _VARIANT.fullmatch(file_name)
        if match:
            file_name, variant = f"{match['plain']}.whl", match["variant"]
        try:
            return replace(cls.parse(file_name), variant=variant)
        except (GpuwheelError, ValueError):
            raise UsageError(
                f"{path.name} is not named like a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
            ) from None

    @property
    def known_platform(self) -> Platform | None:
        is_windows = self.platform.startswith("win")
        return next(
            (
                p
                for p in Platform
                if self.platform.endswith(p.machine) and p.startswith("win") == is_windows
            ),
            None,
        )

    @property
    def oldest_python(self) -> Python | None:
        return min(
            (Python(int(minor)) for minor in re.findall(r"(?:cp|py)3(\d\d?)", self.python)),
            default=None,
        )

    @property
    def stem(self) -> str:
        """How the .dist-info and .data folders start. Some installers go by the exact letters."""
        if self.spelling.lower() == str(self.version):
            return f"{self.distribution}-{self.spelling}"
        return f"{self.distribution}-{self.version}"

    def __str__(self) -> str:
        parts = (self.stem, self.build, self.python, self.abi, self.platform, self.variant)
        return "-".join(filter(None, parts)) + ".whl"


def own_name(path: Path) -> str:
    """A file's name before a browser saved it, with %2B or with " (1)"."""
    return re.sub(r" ?\(\d+\)(?=\.whl$)", "", unquote(path.name))


def installed_path(member: str) -> PurePosixPath:
    """Where a member of a wheel lands, with site-packages as the root."""
    return PurePosixPath("/", re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", member))


def dist_info(folder: Path) -> Path:
    found = list(folder.glob("*.dist-info"))
    if len(found) != 1:
        raise GpuwheelError(f"the wheel has {len(found)} .dist-info folders, not one")
    return found[0]


def unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                if not member.is_dir():
                    is_executable = member.external_attr >> 16 & stat.S_IXUSR
                    Path(archive.extract(member, folder)).chmod(0o755 if is_executable else 0o644)
    except zipfile.BadZipFile as error:
        raise GpuwheelError(f"{wheel.name} is damaged: {error}") from None


def pack(folder: Path, wheel: Path, *, epoch: int = ZIP_EPOCH, compress: bool = True) -> None:
    """Write `folder` with a new RECORD. The bytes depend on names, contents and the executable bit alone."""
    info = dist_info(folder)
    record = info / "RECORD"
    files = [path for path in folder.rglob("*") if path.is_file() and path != record]
    files.sort(key=lambda path: (path.is_relative_to(info), path.parts))
    with record.open("w", encoding="utf-8", newline="") as stream:
        rows = csv.writer(stream, lineterminator="\n")
        for path in files:
            digest = base64.urlsafe_b64encode(bytes.fromhex(sha256_of(path))).decode().rstrip("=")
            rows.writerow(
                (path.relative_to(folder).as_posix(), f"sha256={digest}", path.stat().st_size)
            )
        rows.writerow((record.relative_to(folder).as_posix(), "", ""))
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in (*files, record):
            member = zipfile.ZipInfo(
                path.relative_to(folder).as_posix(), time.gmtime(max(epoch, ZIP_EPOCH))[:6]
            )
            member.create_system = _UNIX  # or its mode would not count
            member.external_attr = (
                stat.S_IFREG | (0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)
            ) << 16
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            member.file_size = path.stat().st_size  # so that zipfile knows when it needs ZIP64
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)
