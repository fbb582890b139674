"""Reads what an ELF file asks of the dynamic loader.

pyelftools supplies the layouts. Its section objects are not used: they parse whole hash and symbol tables,
which takes seconds for one torch library, and they take the links between sections on trust.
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
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and section of an Elf64_Sym
_RELOCATION = struct.Struct("<12xI8x")  # the symbol of an Elf64_Rela
_RELOCATIONS_AT_ONCE = 65536 * _RELOCATION.size
_WEAK = 2
_MAX_SYMBOLS = 1_000_000
_MAX_ENTRIES = 2000  # of the dynamic table, and of the version needs
_MACHINES = {
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_PPC64": "ppc64le",
    "EM_RISCV": "riscv64",
}
_GPU_MACHINES = (b"\xbe\0", b"\xe0\0")
_X86_LEVEL_NEEDED = struct.pack("<II", 0xC0008002, 4)


def is_loadable_header(header: bytes) -> bool:
    """Whether this starts a 64-bit program or shared library for a CPU, as opposed to an object or GPU code."""
    is_linked = header[:6] == b"\x7fELF\x02\x01" and header[16:18] in (b"\2\0", b"\3\0")
    return is_linked and header[18:20] not in _GPU_MACHINES


class _Strings:
    def __init__(self, data: bytes) -> None:
        self.data, self._room = (
            data,
            4 * len(data) + 65536,
        )  # names may share their ends, but not without limit

    def __getitem__(self, start: int) -> str:
        if (end := self.data.find(0, start)) < 0:
            raise Damaged("a name lies outside its table")
        self._room -= end - start
        if self._room < 0:
            raise Damaged("its names overlap without end")
        return self.data[start:end].decode(errors="replace")


class _Elf:
    def __init__(self, view: View) -> None:
        self.view = view
        self.header = header = self._entry(_LAYOUTS.Elf_Ehdr, 0)
        self.segments = self._table(_LAYOUTS.Elf_Phdr, header.e_phoff, header.e_phnum)
        self.sections = self._table(_LAYOUTS.Elf_Shdr, header.e_shoff, header.e_shnum)
        self.loads = [segment for segment in self.segments if segment.p_type == "PT_LOAD"]
        ends = [load.p_offset + load.p_filesz for load in self.loads if load.p_filesz]
        if max([0, *ends, *(_extent(section).stop for section in self.sections)]) > view.size:
            raise Damaged("a segment or section ends outside the file")

    def _entry(self, layout: Any, offset: int) -> Any:
        return layout.parse(self.view.exactly(layout.sizeof(), offset))

    def _table(self, layout: Any, offset: int, count: int) -> list[Any]:
        return [self._entry(layout, offset + number * layout.sizeof()) for number in range(count)]

    def offset_of(self, address: int) -> int:
        for load in self.loads:
            if 0 <= address - load.p_vaddr < load.p_filesz:
                return int(address - load.p_vaddr + load.p_offset)
        raise Damaged("a table lies in no segment")

    def contents(self, section: Any) -> bytes:
        return self.view.exactly(len(extent := _extent(section)), extent.start)

    @cached_property
    def extents(self) -> dict[str, range]:
        """The place of each section in the file, by its name."""
        if not 0 < self.header.e_shstrndx < len(self.sections):
            return {}
        names = _Strings(self.contents(self.sections[self.header.e_shstrndx]))
        return {names[section.sh_name]: _extent(section) for section in self.sections}

    @cached_property
    def dynamic(self) -> dict[str, list[int]]:
        """From the segment, as the loader does."""
        values = defaultdict(list)
        for segment in [segment for segment in self.segments if segment.p_type == "PT_DYNAMIC"][
            -1:
        ]:
            for number in range(min(segment.p_filesz // 16, _MAX_ENTRIES)):
                entry = self._entry(_LAYOUTS.Elf_Dyn, segment.p_offset + 16 * number)
                if entry.d_tag == "DT_NULL":
                    break
                values[entry.d_tag].append(entry.d_val)
        return values

    @cached_property
    def strings(self) -> _Strings:
        address, size = self.dynamic["DT_STRTAB"], self.dynamic["DT_STRSZ"]
        return _Strings(
            self.view.exactly(size[0], self.offset_of(address[0])) if address and size else b""
        )

    def versions(self) -> dict[int, tuple[str, str]]:
        """Each needed symbol version with its library, by its index."""
        found: list[tuple[int, tuple[str, str]]] = []
        for address in self.dynamic["DT_VERNEED"][:1]:
            for offset, need in self._chain(
                _LAYOUTS.Elf_Verneed, self.offset_of(address), "vn_next"
            ):
                library = self.strings[need.vn_file]
                chain = self._chain(_LAYOUTS.Elf_Vernaux, offset + need.vn_aux, "vna_next")
                found += [
                    (entry.vna_other & 0x7FFF, (self.strings[entry.vna_name], library))
                    for _, entry in chain
                ]
                if len(found) > _MAX_ENTRIES:
                    raise Damaged("it needs more symbol versions than any real file")
        return dict(found)

    def defined_versions(self) -> frozenset[str]:
        names = set()
        for address in self.dynamic["DT_VERDEF"][:1]:
            for offset, entry in self._chain(
                _LAYOUTS.Elf_Verdef, self.offset_of(address), "vd_next"
            ):
                first = self._entry(_LAYOUTS.Elf_Verdaux, offset + entry.vd_aux)
                names.add(self.strings[first.vda_name])
        return frozenset(names)

    def relocated_symbols(self) -> set[int]:
        """Return the indexes of the symbols that the loader looks up."""
        indexes: set[int] = set()
        for table, size in (("DT_RELA", "DT_RELASZ"), ("DT_JMPREL", "DT_PLTRELSZ")):
            if not any(self.dynamic[size][:1]) or not self.dynamic[table]:
                continue
            start = self.offset_of(self.dynamic[table][0])
            end = start + self.dynamic[size][0] // _RELOCATION.size * _RELOCATION.size
            for offset in range(start, end, _RELOCATIONS_AT_ONCE):
                data = self.view.exactly(min(_RELOCATIONS_AT_ONCE, end - offset), offset)
                indexes.update(index for (index,) in _RELOCATION.iter_unpack(data))
                if len(indexes) > _MAX_SYMBOLS:
                    raise Damaged("it relocates more symbols than any real file")
        return indexes

    def _chain(self, layout: Any, offset: int, link: str) -> Iterator[tuple[int, Any]]:
        for _ in range(_MAX_ENTRIES + 1):
            yield offset, (entry := self._entry(layout, offset))
            if not entry[link]:
                return
            offset += entry[link]

    def symbols(
        self, versions: dict[int, tuple[str, str]]
    ) -> tuple[dict[int, Import], frozenset[str]]:
        """Return the imports by their index, and the exports."""
        by_type = {section.sh_type: section for section in self.sections}
        table, indexes = (
            self.contents(by_type[t]) if t in by_type else b""
            for t in ("SHT_DYNSYM", "SHT_GNU_versym")
        )
        if len(table) % _SYMBOL.size or len(table) > _MAX_SYMBOLS * _SYMBOL.size:
            raise Damaged(f"its symbol table has {len(table):,} bytes")
        imports, exports = {}, set()
        for number, (start, info, section) in enumerate(
            _SYMBOL.iter_unpack(table) if self.strings.data else ()
        ):
            if start and section:
                exports.add(self.strings[start])
            elif start:
                index = int.from_bytes(indexes[2 * number : 2 * number + 2], "little") & 0x7FFF
                imports[number] = Import(
                    self.strings[start], *versions.get(index, ("", "")), info >> 4 == _WEAK
                )
        return imports, frozenset(exports)

    def x86_level(self) -> int:
        notes = b"".join(
            self.view.head(256, s.p_offset) for s in self.segments if s.p_type == "PT_GNU_PROPERTY"
        )
        return max(
            int.from_bytes(notes.partition(_X86_LEVEL_NEEDED)[2][:4], "little").bit_length(), 1
        )


def _extent(section: Any) -> range:
    return (
        range(0)
        if section.sh_type == "SHT_NOBITS"
        else range(section.sh_offset, section.sh_offset + section.sh_size)
    )


def parse_elf(view: View) -> Linkage:
    elf = _Elf(view)
    versions, dynamic = elf.versions(), elf.dynamic
    imports, exports = elf.symbols(versions)
    rpath = "".join(
        elf.strings[start] for start in (dynamic["DT_RUNPATH"] or dynamic["DT_RPATH"])[-1:]
    )
    stacks = [segment.p_flags for segment in elf.segments if segment.p_type == "PT_GNU_STACK"]
    machine = _MACHINES.get(elf.header.e_machine, str(elf.header.e_machine))
    unused = imports.keys() - elf.relocated_symbols()
    return Linkage(
        needed=tuple(elf.strings[start] for start in dynamic["DT_NEEDED"]),
        rpath=tuple(rpath.split(":")) if rpath else (),
        imports=tuple(imports.values()),
        exports=exports,
        machine=machine,
        is_runpath=bool(dynamic["DT_RUNPATH"]),
        versions=tuple(versions.values()),
        gpu_sections={name: elf.extents[name] for name in GPU_SECTIONS if name in elf.extents},
        # Without the segment, x86 takes the stack to be executable.
        executable_stack=bool(stacks[-1] & 1)
        if stacks
        else machine == "x86_64" and bool(dynamic["DT_STRTAB"]),
        misaligned_segments=sum((load.p_vaddr - load.p_offset) % 4096 != 0 for load in elf.loads),
        x86_level=elf.x86_level() if machine == "x86_64" else 1,
        is_program=any(segment.p_type == "PT_INTERP" for segment in elf.segments),
        defined_versions=elf.defined_versions(),
        unused_imports=frozenset(imports[index].name for index in unused),
        constants=elf.extents.get(".rodata", range(0)),
    )


def is_loadable(path: Path) -> bool:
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
    with _open(path) as view:
        return parse_elf(view)


def rpath_room(path: Path) -> tuple[int, int] | None:
    """The offset of the RPATH text in the file, and the bytes up to the next text."""
    with _open(path) as view:
        elf = _Elf(view)
        if len(starts := {*elf.dynamic["DT_RPATH"], *elf.dynamic["DT_RUNPATH"]}) != 1:
            return None
        rest = elf.strings.data[(start := starts.pop()) :]
        return elf.offset_of(elf.dynamic["DT_STRTAB"][0]) + start, len(rest) - len(
            rest[rest.index(0) :].lstrip(b"\0")
        )


def code_digest(path: Path) -> str:
    """Identifies a linked file across renaming, stripping and changes to its RPATH."""
    digest = hashlib.sha256()
    with _open(path) as view:
        text = _Elf(view).extents.get(".text", range(0))
        for start in text[::MAX_TABLE]:
            digest.update(view.exactly(min(MAX_TABLE, text.stop - start), start))
    return digest.hexdigest()
