"""Reads a wheel in one pass, without unpacking it whole and without running any of it."""

import base64
import csv
import hashlib
import io
import re
import tempfile
import threading
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement

from gpuwheel.core.errors import UsageError
from gpuwheel.wheels.archive import WheelName, installed_path
from gpuwheel.wheels.binary import Binary, may_be_binary, read_binary
from gpuwheel.wheels.unzip import open_zip
from gpuwheel.wheels.view import Damaged, View

MAX_METADATA = 16 << 20
MAX_HEADERS = 512 << 10  # some projects put a whole licence there
_CHUNK = 1 << 20
_THREADS = 4
_MOST_NAMED = 100
_LOADS_LIBRARIES = re.compile(
    rb"CDLL|PyDLL|LoadLibrary|load_library|dlopen|pathfinder|RTLD_GLOBAL"  # as plain libraries
    rb"|ExtensionFileLoader"
)
_LOADS_GLOBALLY = re.compile(rb"RTLD_GLOBAL|setdlopenflags")
_LIBRARY_NAME = re.compile(
    rb"""(?<![\w+-])([\w+-]{1,99})\.so\b|find_library\(\s*["']([\w+-]{1,99})"""
)
_VARIANT_MARKER = re.compile(
    r"""("[^"]*"|'[^']*') ?(in|not in|==|!=) ?variant_(namespaces|features|properties|label)"""
    r"""|variant_label ?(in|not in|==|!=) ?("[^"]*"|'[^']*')"""
)


@dataclass(frozen=True)
class Member:
    info: zipfile.ZipInfo
    digest: str  # as RECORD spells it, by the algorithm that RECORD names
    binary: Binary | None
    loads_libraries: bool
    loads_globally: bool = False
    named_libraries: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: WheelName
    size: int
    members: Sequence[Member]
    info_folders: Sequence[str]
    info: Mapping[str, str]  # the text of METADATA, WHEEL and RECORD, where it has them

    @cached_property
    def binaries(self) -> list[Binary]:
        return [member.binary for member in self.members if member.binary]

    @cached_property
    def metadata(self) -> Message:
        return HeaderParser().parsestr(self.info.get("METADATA", ""))

    @cached_property
    def wheel_file(self) -> Message:
        return HeaderParser().parsestr(self.info.get("WHEEL", ""))

    @cached_property
    def record(self) -> dict[str, str]:
        return _read_record(self.info.get("RECORD", ""))

    @cached_property
    def requirement_lines(self) -> list[str]:
        return [" ".join(line.split()) for line in self.metadata.get_all("Requires-Dist", [])]

    @cached_property
    def requirements(self) -> list[Requirement]:
        """The valid ones. packaging cannot read a variant wheel's own markers, so they count as true."""
        lines = self.requirement_lines
        if self.name.variant:
            lines = [_VARIANT_MARKER.sub('python_version >= "3"', line) for line in lines]
        found = []
        for line in lines:
            with suppress(InvalidRequirement, RecursionError):
                found.append(Requirement(line))
        return found

    @cached_property
    def top_level(self) -> set[str]:
        """The names that can be imported from it."""
        paths = (installed_path(member.info.filename) for member in self.members)
        return set(
            filter(
                str.isidentifier,
                {top.partition(".")[0] for path in paths for top in path.parts[1:2]},
            )
        )

    @cached_property
    def loads_libraries(self) -> bool:
        """Whether its Python code may load libraries itself, before a module needs them."""
        return any(member.loads_libraries for member in self.members)

    @cached_property
    def loads_globally(self) -> bool:
        """Whether its Python code may make a library's symbols visible to all modules."""
        return any(member.loads_globally for member in self.members)

    @cached_property
    def named_libraries(self) -> set[str]:
        """The libraries that are named in Python code that loads some, without `lib` and `.so`."""
        return {name for member in self.members for name in member.named_libraries}


def read_wheel(path: Path) -> Wheel:
    name = WheelName.of_file(path)
    try:
        with open_zip(path) as archive:
            files = [member for member in archive.infolist() if not member.is_dir()]
            folders = sorted(
                {top for m in files if (top := m.filename.partition("/")[0]).endswith(".dist-info")}
            )
            folders.sort(key=lambda folder: folder.lower() != f"{name.stem}.dist-info".lower())
            wanted = {
                f"{folder}/{file}": file
                for folder in folders[:1]
                for file in ("METADATA", "WHEEL", "RECORD")
            }
            info = {
                wanted[m.filename]: _read_text(archive, m) for m in files if m.filename in wanted
            }
            _check_headers(info)
            members = _read_members(archive, files, _read_record(info.get("RECORD", "")))
    except Damaged as error:
        raise UsageError(f"{path.name} is not a usable wheel: {error}") from None
    return Wheel(path, name, path.stat().st_size, members, folders, info)


def _read_text(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    if member.file_size > MAX_METADATA:
        raise Damaged(f"{member.filename!r} is larger than the limit of 16 MiB")
    with archive.open(member) as file:
        return file.read(MAX_METADATA).decode(errors="replace")


def _check_headers(info: Mapping[str, str]) -> None:
    for name in info.keys() - {"RECORD"}:
        if len(info[name].replace("\r\n", "\n").partition("\n\n")[0]) > MAX_HEADERS:
            raise Damaged(f"the headers of its {name} are larger than the limit of 512 KiB")


def _read_record(text: str) -> dict[str, str]:
    try:
        return {
            row[0]: "".join(row[1:2]) for row in csv.reader(io.StringIO(text, newline="")) if row
        }
    except csv.Error as error:
        raise Damaged(f"its RECORD is not CSV: {error}") from None


def _read_members(
    archive: zipfile.ZipFile, files: list[zipfile.ZipInfo], record: Mapping[str, str]
) -> list[Member]:
    """Inflating takes most of the time, and leaves the GIL, so the large members are read side by side."""
    stop = threading.Event()

    def read(info: zipfile.ZipInfo) -> Member:
        try:
            return _read_member(
                archive, info, record.get(info.filename, "").partition("=")[0], stop
            )
        except Damaged as error:
            raise Damaged(f"{info.filename!r}: {error}") from None

    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            large = sorted(
                (info for info in files if info.file_size > _CHUNK),
                key=lambda info: -info.file_size,
            )
            started = {info: pool.submit(read, info) for info in large}
            members = {info: read(info) for info in files if info not in started}
            return [members.get(info) or started[info].result() for info in files]
        finally:
            stop.set()


def _read_member(
    archive: zipfile.ZipFile, info: zipfile.ZipInfo, algorithm: str, stop: threading.Event
) -> Member:
    """A binary is inflated into a temporary file, since its tables lie at its end."""
    path, loads_libraries, loads_globally = PurePosixPath(info.filename), False, False
    named: set[str] = set()
    digest = hashlib.new(algorithm if algorithm in ("sha384", "sha512") else "sha256")
    with archive.open(info) as source, ExitStack() as stack:
        chunk = source.read(_CHUNK)
        copy = stack.enter_context(tempfile.TemporaryFile()) if may_be_binary(path, chunk) else None
        while chunk and not stop.is_set():
            digest.update(chunk)
            if copy:
                copy.write(chunk)
            if path.suffix in (".py", ".pth") and _LOADS_LIBRARIES.search(chunk):
                loads_libraries = True
                loads_globally |= bool(_LOADS_GLOBALLY.search(chunk))
                for file, stem in _LIBRARY_NAME.findall(chunk)[:_MOST_NAMED]:
                    named.add((file.removeprefix(b"lib") or stem).decode())
            chunk = source.read(_CHUNK)
        if source.tell() != info.file_size:
            raise Damaged("it is shorter than the list of members says")
        binary = read_binary(path, View(copy)) if copy else None
    spelt = f"{digest.name}={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}"
    return Member(info, spelt, binary, loads_libraries, loads_globally, frozenset(named))
