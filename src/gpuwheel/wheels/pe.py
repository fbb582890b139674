"""Reads what a Windows DLL or program asks of the loader."""

import mmap
import struct
from typing import Any

from gpuwheel.wheels.linkage import GPU_SECTIONS, Import, Linkage
from gpuwheel.wheels.view import Damaged, View

_MACHINES = {0x8664: "amd64", 0xAA64: "arm64", 0x14C: "win32"}
_EXPORT_AND_IMPORT = [0, 1]
_MAX_EXPORTS = 65536


def parse_pe(view: View) -> Linkage:
    """`view` must be of a real file: pefile takes a mapping, of which it touches only the tables."""
    import pefile

    with mmap.mmap(view.file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            pe = pefile.PE(data=data, fast_load=True, max_symbol_exports=_MAX_EXPORTS)
            if any(
                section.PointerToRawData + section.SizeOfRawData > view.size
                for section in pe.sections
            ):
                raise Damaged("a section ends outside the file")
            pe.parse_data_directories(_EXPORT_AND_IMPORT)
        except (
            pefile.PEFormatError,
            struct.error,
            ValueError,
            LookupError,
            AttributeError,
            TypeError,
        ) as error:
            raise Damaged(f"its PE headers are unusable: {error}") from None
    libraries = getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())
    exports = pe.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(pe, "DIRECTORY_ENTRY_EXPORT") else ()
    extents = {_text(section.Name.rstrip(b"\0")): _extent(section) for section in pe.sections}
    return Linkage(
        needed=tuple(_text(library.dll) for library in libraries),
        imports=tuple(
            Import(_text(i.name), library=_text(lib.dll))
            for lib in libraries
            for i in lib.imports
            if i.name
        ),
        exports=frozenset(_text(symbol.name) for symbol in exports if symbol.name),
        format="pe",
        machine=_MACHINES.get(pe.FILE_HEADER.Machine, hex(pe.FILE_HEADER.Machine)),
        gpu_sections={name: extents[name[:8]] for name in GPU_SECTIONS if name[:8] in extents},
        constants=extents.get(".rdata", range(0)),
    )


def _extent(section: Any) -> range:
    size = min(section.Misc_VirtualSize, section.SizeOfRawData)
    return range(section.PointerToRawData, section.PointerToRawData + size)


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
