"""Reads what an ELF file asks of the dynamic loader."""

import hashlib
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from gpuwheel.core.errors import GpuwheelError

_SYMBOL = struct.Struct("<I2xH16x")  # name and section of an Elf64_Sym


@dataclass(frozen=True)
class Import:
    name: str
    version: str = ""
    library: str = ""  # known only for a versioned symbol


@dataclass(frozen=True)
class Elf:
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    imports: tuple[Import, ...]


def is_loadable(path: Path) -> bool:
    """Whether `path` is a 64-bit program or shared library for the CPU, as opposed to an object or a cubin."""
    with path.open("rb") as file:
        header = file.read(20)
    return header[:6] == b"\x7fELF\x02\x01" and header[16:18] in (b"\2\0", b"\3\0") and header[18:] != b"\xbe\0"


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield ELFFile(file)
    except (ELFError, struct.error, ValueError) as error:
        raise GpuwheelError(f"{path.name} is a damaged ELF file: {error}") from None


def read_elf(path: Path) -> Elf:
    with _open(path) as elf:
        tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
        paths = {tag.entry.d_tag: tag for tag in tags}
        rpath = getattr(paths.get("DT_RUNPATH"), "runpath", None) or getattr(paths.get("DT_RPATH"), "rpath", None)
        return Elf(
            needed=tuple(tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"),
            rpath=tuple(rpath.split(":")) if rpath else (),
            imports=tuple(_imports(elf)),
        )


def _imports(elf: Any) -> Iterator[Import]:
    """pyelftools takes seconds to parse the symbols of one torch library, so the table is unpacked here."""
    versions = {
        entry["vna_other"]: (entry.name, need.name)
        for section in elf.iter_sections("SHT_GNU_verneed")
        for need, entries in section.iter_versions()
        for entry in entries
    }
    indexes = b"".join(section.data() for section in elf.iter_sections("SHT_GNU_versym"))
    for table in elf.iter_sections("SHT_DYNSYM"):
        names = table.stringtable.data()
        for number, (start, section) in enumerate(_SYMBOL.iter_unpack(table.data())):
            if start and not section:
                index = int.from_bytes(indexes[2 * number : 2 * number + 2], "little") & 0x7FFF
                name = names[start : names.index(0, start)].decode(errors="replace")
                yield Import(name, *versions.get(index, ()))


def rpath_room(path: Path) -> tuple[int, int] | None:
    """The offset of the RPATH text in the file, and the bytes up to the next text."""
    with _open(path) as elf:
        for section in elf.iter_sections("SHT_DYNAMIC"):
            table = elf.get_section(section["sh_link"])
            starts = {t.entry.d_val for t in section.iter_tags() if t.entry.d_tag in ("DT_RPATH", "DT_RUNPATH")}
            if len(starts) == 1:
                rest = table.data()[(start := starts.pop()) :]
                return table["sh_offset"] + start, len(rest) - len(rest[rest.index(0) :].lstrip(b"\0"))
    return None


def code_digest(path: Path) -> str:
    """Identifies a linked file across renaming, stripping and changes to its RPATH."""
    with _open(path) as elf:
        section = elf.get_section_by_name(".text")
        return hashlib.sha256(section.data() if section else b"").hexdigest()
