"""Reads what an ELF file asks of the dynamic loader.

pyelftools supplies only the layouts. Its section objects parse whole hash and symbol tables, which
takes seconds for one torch library, and they trust the links between sections.
"""

import hashlib
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from elftools.elf.structs import ELFStructs

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.linkage import GPU_SECTIONS, Import, Linkage
from gpuwheel.wheels.view import MAX_TABLE, Damaged, View

_LAYOUTS: Any = ELFStructs(little_endian=True, elfclass=64)
_LAYOUTS.create_basic_structs()
_LAYOUTS.create_advanced_structs()
_SYMBOL = struct.Struct("<IBxH16x")  # This reads the name, binding and section of an Elf64_Sym.
_RELOCATION = struct.Struct("<12xI8x")  # This reads the symbol of an Elf64_Rela.
_RELOCATIONS_AT_ONCE = 65536 * _RELOCATION.size
_WEAK = 2  # This is the binding STB_WEAK.
_EXECUTABLE = 1  # This is the segment flag PF_X.
_MAX_SYMBOLS = 1_000_000
_MAX_ENTRIES = 2000  # This limits the dynamic table and the version tables.
_VERSION_INDEX = 0x7FFF  # The top bit of the field is a flag.
_MACHINES = {
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_PPC64": "ppc64le",
    "EM_RISCV": "riscv64",
}
_GPU_MACHINES = (b"\xbe\0", b"\xe0\0")  # These are EM_CUDA and EM_AMDGPU.
# This starts the note GNU_PROPERTY_X86_ISA_1_NEEDED, whose four bytes have a bit for each level.
_X86_LEVEL_NEEDED = struct.pack("<II", 0xC0008002, 4)


def is_loadable_header(header: bytes) -> bool:
    """Whether this starts a 64-bit program or shared library, and not an object or GPU code."""
    is_linked = header[:6] == b"\x7fELF\x02\x01" and header[16:18] in (b"\2\0", b"\3\0")
    return is_linked and header[18:20] not in _GPU_MACHINES


class _Strings:
    """A string table, which gives a name for its offset."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        # Names may share their ends. The limit keeps a small table from yielding gigabytes of them.
        self._room = 4 * len(data) + 65536

    def __getitem__(self, start: int) -> str:
        end = self.data.find(0, start)
        if end < 0:
            raise Damaged("a name lies outside its table")
        self._room -= end - start
        if self._room < 0:
            raise Damaged("its names overlap without end")
        return self.data[start:end].decode(errors="replace")


class _Elf:
    """The tables of one ELF file."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.header = header = self._entry(_LAYOUTS.Elf_Ehdr, 0)
        self.machine = _MACHINES.get(header.e_machine, str(header.e_machine))
        self.segments = self._table(_LAYOUTS.Elf_Phdr, header.e_phoff, header.e_phnum)
        self.sections = self._table(_LAYOUTS.Elf_Shdr, header.e_shoff, header.e_shnum)
        self.loads = self.segments_of_type("PT_LOAD")
        ends = [load.p_offset + load.p_filesz for load in self.loads if load.p_filesz]
        ends += [_extent(section).stop for section in self.sections]
        if max(ends, default=0) > view.size:
            raise Damaged("a segment or section ends outside the file")

    def _entry(self, layout: Any, offset: int) -> Any:
        return layout.parse(self.view.exactly(layout.sizeof(), offset))

    def _table(self, layout: Any, offset: int, count: int) -> list[Any]:
        return [self._entry(layout, offset + number * layout.sizeof()) for number in range(count)]

    def offset_of(self, address: int) -> int:
        """Return the offset in the file of an address in memory."""
        for load in self.loads:
            if 0 <= address - load.p_vaddr < load.p_filesz:
                return int(address - load.p_vaddr + load.p_offset)
        raise Damaged("a table lies in no segment")

    def contents(self, section: Any) -> bytes:
        extent = _extent(section)
        return self.view.exactly(len(extent), extent.start)

    def segments_of_type(self, kind: str) -> list[Any]:
        return [segment for segment in self.segments if segment.p_type == kind]

    def _last_section_of_type(self, kind: str) -> bytes:
        for section in reversed(self.sections):
            if section.sh_type == kind:
                return self.contents(section)
        return b""

    @cached_property
    def extents(self) -> dict[str, range]:
        """The place of each section in the file, by its name."""
        if not 0 < self.header.e_shstrndx < len(self.sections):
            return {}
        names = _Strings(self.contents(self.sections[self.header.e_shstrndx]))
        return {names[section.sh_name]: _extent(section) for section in self.sections}

    @cached_property
    def dynamic(self) -> dict[str, list[int]]:
        """The values in the dynamic table, by their tag. A tag that is absent has an empty list.

        Like the loader, this reads the last dynamic segment, and not the section.
        """
        values: dict[str, list[int]] = defaultdict(list)
        segments = self.segments_of_type("PT_DYNAMIC")
        if not segments:
            return values
        segment = segments[-1]
        entry_size = _LAYOUTS.Elf_Dyn.sizeof()
        for number in range(min(segment.p_filesz // entry_size, _MAX_ENTRIES)):
            entry = self._entry(_LAYOUTS.Elf_Dyn, segment.p_offset + entry_size * number)
            if entry.d_tag == "DT_NULL":
                break
            values[entry.d_tag].append(entry.d_val)
        return values

    @cached_property
    def strings(self) -> _Strings:
        """The string table that the dynamic table and the dynamic symbols refer to."""
        addresses = self.dynamic["DT_STRTAB"]
        sizes = self.dynamic["DT_STRSZ"]
        if not addresses or not sizes:
            return _Strings(b"")
        return _Strings(self.view.exactly(sizes[0], self.offset_of(addresses[0])))

    def versions(self) -> dict[int, tuple[str, str]]:
        """Return each symbol version that the file needs, with its library, by its index."""
        if not self.dynamic["DT_VERNEED"]:
            return {}
        start = self.offset_of(self.dynamic["DT_VERNEED"][0])
        found = []
        for offset, need in self._chain(_LAYOUTS.Elf_Verneed, start, "vn_next"):
            library = self.strings[need.vn_file]
            for _, entry in self._chain(_LAYOUTS.Elf_Vernaux, offset + need.vn_aux, "vna_next"):
                index = entry.vna_other & _VERSION_INDEX
                found.append((index, (self.strings[entry.vna_name], library)))
            if len(found) > _MAX_ENTRIES:
                raise Damaged("it needs more symbol versions than any real file")
        return dict(found)

    def defined_versions(self) -> frozenset[str]:
        """Return the symbol versions that the file defines."""
        if not self.dynamic["DT_VERDEF"]:
            return frozenset()
        start = self.offset_of(self.dynamic["DT_VERDEF"][0])
        names = set()
        for offset, entry in self._chain(_LAYOUTS.Elf_Verdef, start, "vd_next"):
            first = self._entry(_LAYOUTS.Elf_Verdaux, offset + entry.vd_aux)
            names.add(self.strings[first.vda_name])
        return frozenset(names)

    def relocated_symbols(self) -> set[int]:
        """Return the indexes of the symbols that the loader looks up."""
        indexes: set[int] = set()
        for table_tag, size_tag in (("DT_RELA", "DT_RELASZ"), ("DT_JMPREL", "DT_PLTRELSZ")):
            addresses = self.dynamic[table_tag]
            sizes = self.dynamic[size_tag]
            if not addresses or not sizes or sizes[0] == 0:
                continue
            start = self.offset_of(addresses[0])
            end = start + sizes[0] // _RELOCATION.size * _RELOCATION.size
            for offset in range(start, end, _RELOCATIONS_AT_ONCE):
                data = self.view.exactly(min(_RELOCATIONS_AT_ONCE, end - offset), offset)
                indexes.update(index for (index,) in _RELOCATION.iter_unpack(data))
                if len(indexes) > _MAX_SYMBOLS:
                    raise Damaged("it relocates more symbols than any real file")
        return indexes

    def _chain(self, layout: Any, offset: int, link: str) -> Iterator[tuple[int, Any]]:
        """Yield the entries of a linked list with their offsets. `link` leads to the next one."""
        for _ in range(_MAX_ENTRIES + 1):
            entry = self._entry(layout, offset)
            yield offset, entry
            if not entry[link]:
                return
            offset += entry[link]

    def symbols(
        self, versions: dict[int, tuple[str, str]]
    ) -> tuple[dict[int, Import], frozenset[str]]:
        """Return the imports by their index, and the exports."""
        table = self._last_section_of_type("SHT_DYNSYM")
        version_table = self._last_section_of_type("SHT_GNU_versym")
        if len(table) % _SYMBOL.size or len(table) > _MAX_SYMBOLS * _SYMBOL.size:
            raise Damaged(f"its symbol table has {len(table):,} bytes")
        strings = self.strings
        if not strings.data:
            return {}, frozenset()
        imports = {}
        exports = set()
        for number, (name_offset, info, section) in enumerate(_SYMBOL.iter_unpack(table)):
            if not name_offset:
                continue
            if section:  # A symbol without a section is undefined, and so is an import.
                exports.add(strings[name_offset])
                continue
            field = int.from_bytes(version_table[2 * number : 2 * number + 2], "little")
            version, library = versions.get(field & _VERSION_INDEX, ("", ""))
            is_weak = info >> 4 == _WEAK
            imports[number] = Import(strings[name_offset], version, library, is_weak)
        return imports, frozenset(exports)

    def rpath(self) -> tuple[str, ...]:
        """Return the entries of the RUNPATH, or else of the RPATH."""
        starts = self.dynamic["DT_RUNPATH"] or self.dynamic["DT_RPATH"]
        if not starts:
            return ()
        text = self.strings[starts[-1]]
        return tuple(text.split(":")) if text else ()

    def has_executable_stack(self) -> bool:
        stacks = self.segments_of_type("PT_GNU_STACK")
        if stacks:
            return bool(stacks[-1].p_flags & _EXECUTABLE)
        # Without the segment, the loader on x86 takes the stack to be executable.
        is_dynamic = bool(self.dynamic["DT_STRTAB"])
        return is_dynamic and self.machine == "x86_64"

    def x86_level(self) -> int:
        """Return the level that the file declares it needs, such as 3 for x86-64-v3, or else 1."""
        if self.machine != "x86_64":
            return 1
        segments = self.segments_of_type("PT_GNU_PROPERTY")
        notes = b"".join(self.view.head(256, segment.p_offset) for segment in segments)
        _, _, rest = notes.partition(_X86_LEVEL_NEEDED)
        levels = int.from_bytes(rest[:4], "little")
        return max(levels.bit_length(), 1)


def _extent(section: Any) -> range:
    """Return the offsets of a section's bytes in the file."""
    if section.sh_type == "SHT_NOBITS":
        return range(0)
    return range(section.sh_offset, section.sh_offset + section.sh_size)


def parse_elf(view: View) -> Linkage:
    """Return the linkage of an ELF file, or raise Damaged."""
    elf = _Elf(view)
    versions = elf.versions()
    imports, exports = elf.symbols(versions)
    rpath = elf.rpath()
    unused = imports.keys() - elf.relocated_symbols()
    return Linkage(
        needed=tuple(elf.strings[start] for start in elf.dynamic["DT_NEEDED"]),
        rpath=rpath,
        imports=tuple(imports.values()),
        exports=exports,
        machine=elf.machine,
        is_runpath=bool(elf.dynamic["DT_RUNPATH"]),
        versions=tuple(versions.values()),
        gpu_sections={name: elf.extents[name] for name in GPU_SECTIONS if name in elf.extents},
        executable_stack=elf.has_executable_stack(),
        misaligned_segments=sum((load.p_vaddr - load.p_offset) % 4096 != 0 for load in elf.loads),
        x86_level=elf.x86_level(),
        is_program=bool(elf.segments_of_type("PT_INTERP")),
        defined_versions=elf.defined_versions(),
        unused_imports=frozenset(imports[index].name for index in unused),
        constants=elf.extents.get(".rodata", range(0)),
    )


def is_loadable(path: Path) -> bool:
    """Whether the file is a 64-bit ELF program or shared library."""
    with path.open("rb") as file:
        return is_loadable_header(file.read(20))


@contextmanager
def _open(path: Path) -> Iterator[View]:
    try:
        with path.open("rb") as file:
            yield View(file)
    except Damaged as error:
        raise GpuwheelError(f"{path.name} is a damaged ELF file: {error}") from None


def read_elf(path: Path) -> Linkage:
    """Return the linkage of the ELF file at `path`."""
    with _open(path) as view:
        return parse_elf(view)


def soname_of(path: Path) -> str:
    """Return the name by which those that link the library at `path` ask for it."""
    with _open(path) as view:
        elf = _Elf(view)
        starts = elf.dynamic["DT_SONAME"]
        return elf.strings[starts[-1]] if starts else path.name


def rpath_room(path: Path) -> tuple[int, int] | None:
    """Return the offset of the RPATH's text in the file, and the bytes up to the next text.

    The result is None unless the file has exactly one such text.
    """
    with _open(path) as view:
        elf = _Elf(view)
        starts = {*elf.dynamic["DT_RPATH"], *elf.dynamic["DT_RUNPATH"]}
        if len(starts) != 1:
            return None
        start = starts.pop()
        from_rpath = elf.strings.data[start:]
        from_next_text = from_rpath[from_rpath.index(0) :].lstrip(b"\0")
        table_offset = elf.offset_of(elf.dynamic["DT_STRTAB"][0])
        return table_offset + start, len(from_rpath) - len(from_next_text)


def code_digest(path: Path) -> str:
    """Return a digest of the file's code, which renaming, stripping and a new RPATH leave alone."""
    digest = hashlib.sha256()
    with _open(path) as view:
        text = _Elf(view).extents.get(".text", range(0))
        for start in text[::MAX_TABLE]:
            digest.update(view.exactly(min(MAX_TABLE, text.stop - start), start))
    return digest.hexdigest()
