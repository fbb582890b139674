"""Reads a wheel in one pass, without unpacking it whole and without running any of it."""

import csv
import hashlib
import io
import re
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement

from gpuwheel.core.errors import UsageError
from gpuwheel.wheels.archive import WheelName, installed_path, record_digest
from gpuwheel.wheels.binary import Binary, may_be_binary, read_binary
from gpuwheel.wheels.unzip import open_zip
from gpuwheel.wheels.view import Damaged, View

BUILDS_FILE = "gpuwheel-builds.json"  # Only a combined wheel has it, in its .dist-info.
MAX_METADATA = 16 << 20
MAX_HEADERS = 512 << 10  # Some projects put a whole licence there.
_CHUNK = 1 << 20
_THREADS = 4
_MOST_NAMED = 100
# Python code with one of these words may load a file as a plain library, and not by `import`.
_LOADS_LIBRARIES = re.compile(
    rb"CDLL|PyDLL|LoadLibrary|load_library|dlopen|pathfinder|RTLD_GLOBAL|ExtensionFileLoader"
)
_LOADS_GLOBALLY = re.compile(rb"RTLD_GLOBAL|setdlopenflags")
_LIBRARY_NAME = re.compile(
    rb"""(?<![\w+-])([\w+-]{1,99})\.so\b|find_library\(\s*["']([\w+-]{1,99})"""
)
# This finds importlib.metadata.version("NAME") on either side of == or !=.
_VERSION_OF = rb"""version\(\s*["']([\w.-]{1,99})["']\s*\)"""
_COMPARED_VERSION = re.compile(rb"%s\s*[=!]=|[=!]=\s*[\w.]{0,30}%s(?![.\[])" % ((_VERSION_OF,) * 2))
_VARIANT_MARKER = re.compile(
    r"""("[^"]*"|'[^']*') ?(in|not in|==|!=) ?variant_(namespaces|features|properties|label)"""
    r"""|variant_label ?(in|not in|==|!=) ?("[^"]*"|'[^']*')"""
)


@dataclass(frozen=True)
class Member:
    """One file in a wheel. `Wheel` explains the fields about libraries."""

    info: zipfile.ZipInfo
    digest: str  # This is in RECORD's form, and by the algorithm that RECORD names for the file.
    binary: Binary | None
    loads_libraries: bool
    loads_globally: bool = False
    named_libraries: frozenset[str] = frozenset()
    # Its Python code compares the installed versions of these packages as plain text.
    compared_versions: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Wheel:
    """Everything that was read from a wheel file."""

    path: Path
    name: WheelName
    size: int
    members: Sequence[Member]
    info_folders: Sequence[str]  # These are its .dist-info folders. A valid wheel has one.
    info: Mapping[str, str]  # This has the texts of METADATA, WHEEL, RECORD and any BUILDS_FILE.

    @cached_property
    def binaries(self) -> list[Binary]:
        return [member.binary for member in self.members if member.binary]

    @cached_property
    def metadata(self) -> Message:
        return HeaderParser().parsestr(self.info.get("METADATA", ""))

    @cached_property
    def wheel_file(self) -> Message:
        """The headers in its file WHEEL."""
        return HeaderParser().parsestr(self.info.get("WHEEL", ""))

    @cached_property
    def record(self) -> dict[str, str]:
        """The digests in its RECORD, by file name."""
        return _read_record(self.info.get("RECORD", ""))

    @cached_property
    def requirement_lines(self) -> list[str]:
        return [" ".join(line.split()) for line in self.metadata.get_all("Requires-Dist", [])]

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Its valid requirements.

        packaging cannot read the markers that only variant wheels have, so those count as true.
        """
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
        names = set()
        for member in self.members:
            parts = installed_path(member.info.filename).parts  # The first part is the root.
            if len(parts) > 1:
                names.add(parts[1].partition(".")[0])
        return {name for name in names if name.isidentifier()}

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
        names: set[str] = set()
        for member in self.members:
            names |= member.named_libraries
        return names


def read_wheel(path: Path) -> Wheel:
    """Read a wheel file, or raise a UsageError that says why it is unusable."""
    name = WheelName.of_file(path)
    try:
        with open_zip(path) as archive:
            files = [member for member in archive.infolist() if not member.is_dir()]
            folders = _info_folders(files, name)
            info = _read_info(archive, files, folders[0]) if folders else {}
            _check_headers(info)
            members = _read_members(archive, files, _read_record(info.get("RECORD", "")))
    except Damaged as error:
        raise UsageError(f"{path.name} is not a usable wheel: {error}") from None
    return Wheel(path, name, path.stat().st_size, members, folders, info)


def _info_folders(files: list[zipfile.ZipInfo], name: WheelName) -> list[str]:
    """Return the .dist-info folders, with the one that matches the wheel's name first."""
    tops = {member.filename.partition("/")[0] for member in files}
    folders = [top for top in tops if top.endswith(".dist-info")]
    expected = f"{name.stem}.dist-info".lower()
    return sorted(folders, key=lambda folder: (folder.lower() != expected, folder))


def _read_info(
    archive: zipfile.ZipFile, files: list[zipfile.ZipInfo], folder: str
) -> dict[str, str]:
    """Return the texts for `Wheel.info`, as far as this folder has them."""
    info = {}
    for member in files:
        top, _, rest = member.filename.partition("/")
        if top == folder and rest in ("METADATA", "WHEEL", "RECORD", BUILDS_FILE):
            info[rest] = _read_text(archive, member)
    return info


def _read_text(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    if member.file_size > MAX_METADATA:
        raise Damaged(f"{member.filename!r} is larger than the limit of 16 MiB")
    with archive.open(member) as file:
        return file.read(MAX_METADATA).decode(errors="replace")


def _check_headers(info: Mapping[str, str]) -> None:
    for name in info.keys() - {"RECORD", BUILDS_FILE}:
        headers, _, _ = info[name].replace("\r\n", "\n").partition("\n\n")
        if len(headers) > MAX_HEADERS:
            raise Damaged(f"the headers of its {name} are larger than the limit of 512 KiB")


def _read_record(text: str) -> dict[str, str]:
    """Return the digests in a RECORD by file name. A row without one gives an empty digest."""
    digests = {}
    try:
        for row in csv.reader(io.StringIO(text, newline="")):
            if row:
                digests[row[0]] = row[1] if len(row) > 1 else ""
    except csv.Error as error:
        raise Damaged(f"its RECORD is not CSV: {error}") from None
    return digests


def _read_members(
    archive: zipfile.ZipFile, files: list[zipfile.ZipInfo], record: Mapping[str, str]
) -> list[Member]:
    """Read every member, the large ones in threads.

    Decompressing takes most of the time, and releases the GIL.
    """
    stop = threading.Event()

    def read(info: zipfile.ZipInfo) -> Member:
        algorithm = record.get(info.filename, "").partition("=")[0]
        try:
            return _read_member(archive, info, algorithm, stop)
        except Damaged as error:
            raise Damaged(f"{info.filename!r}: {error}") from None

    large = [info for info in files if info.file_size > _CHUNK]
    large.sort(key=lambda info: info.file_size, reverse=True)
    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            futures = {info: pool.submit(read, info) for info in large}
            small = {info: read(info) for info in files if info not in futures}
            return [small.get(info) or futures[info].result() for info in files]
        finally:
            stop.set()  # After a failure or Ctrl-C, the other threads need not finish.


def _read_member(
    archive: zipfile.ZipFile, info: zipfile.ZipInfo, algorithm: str, stop: threading.Event
) -> Member:
    """Read one member. A binary goes through a temporary file, since its tables are at its end."""
    path = PurePosixPath(info.filename)
    is_python = path.suffix in (".py", ".pth")
    loads_libraries = False
    loads_globally = False
    named: set[str] = set()
    compared: set[str] = set()
    digest = hashlib.new(algorithm if algorithm in ("sha384", "sha512") else "sha256")
    with archive.open(info) as source, ExitStack() as stack:
        chunk = source.read(_CHUNK)
        copy = None
        if may_be_binary(path, chunk):
            copy = stack.enter_context(tempfile.TemporaryFile())
        while chunk and not stop.is_set():
            digest.update(chunk)
            if copy:
                copy.write(chunk)
            if is_python and _LOADS_LIBRARIES.search(chunk):
                loads_libraries = True
                loads_globally |= bool(_LOADS_GLOBALLY.search(chunk))
                named.update(_library_names(chunk))
            if is_python and b"importlib" in chunk:
                compared.update(_compared_versions(chunk))
            chunk = source.read(_CHUNK)
        if source.tell() != info.file_size:
            raise Damaged("it is shorter than the list of members says")
        binary = read_binary(path, View(copy)) if copy else None
    digest_text = record_digest(digest.name, digest.digest())
    return Member(
        info,
        digest_text,
        binary,
        loads_libraries,
        loads_globally,
        frozenset(named),
        frozenset(compared),
    )


def _compared_versions(source: bytes) -> Iterator[str]:
    for on_the_left, on_the_right in _COMPARED_VERSION.findall(source)[:_MOST_NAMED]:
        yield (on_the_left or on_the_right).decode()


def _library_names(source: bytes) -> Iterator[str]:
    """Yield the libraries that Python code names, without `lib` and `.so`."""
    for file_stem, searched_name in _LIBRARY_NAME.findall(source)[:_MOST_NAMED]:
        yield (file_stem.removeprefix(b"lib") or searched_name).decode()
