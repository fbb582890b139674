"""Reads what a Windows DLL or program asks of the loader."""

import mmap
import struct
from typing import Any

from gpuwheel.wheels.linkage import GPU_SECTIONS, Import, Linkage
from gpuwheel.wheels.view import Damaged, View

_MACHINES = {0x8664: "amd64", 0xAA64: "arm64", 0x14C: "win32"}
_EXPORT_AND_IMPORT = [0, 1]  # These are the indexes of the two data directories.
_PARSE_ERRORS = (struct.error, ValueError, LookupError, AttributeError, TypeError)
_MAX_EXPORTS = 65536


def parse_pe(view: View) -> Linkage:
    """Return the linkage of a PE file, or raise Damaged. `view` must be of a file on disk."""
    pe = _read_tables(view)
    needed = []
    imports = []
    for library in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ()):
        library_name = _text(library.dll)
        needed.append(library_name)
        for symbol in library.imports:
            if symbol.name:
                imports.append(Import(_text(symbol.name), library=library_name))
    exports = pe.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(pe, "DIRECTORY_ENTRY_EXPORT") else ()
    extents = {_text(section.Name.rstrip(b"\0")): _extent(section) for section in pe.sections}
    return Linkage(
        needed=tuple(needed),
        imports=tuple(imports),
        exports=frozenset(_text(symbol.name) for symbol in exports if symbol.name),
        format="pe",
        machine=_MACHINES.get(pe.FILE_HEADER.Machine, hex(pe.FILE_HEADER.Machine)),
        gpu_sections={name: extents[name[:8]] for name in GPU_SECTIONS if name[:8] in extents},
        constants=extents.get(".rdata", range(0)),
    )


def _read_tables(view: View) -> Any:
    """Parse the file with pefile, which takes a memory mapping and touches only the tables."""
    import pefile

    with mmap.mmap(view.file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            pe = pefile.PE(data=data, fast_load=True, max_symbol_exports=_MAX_EXPORTS)
            for section in pe.sections:
                if section.PointerToRawData + section.SizeOfRawData > view.size:
                    raise Damaged("a section ends outside the file")
            pe.parse_data_directories(_EXPORT_AND_IMPORT)
        except (pefile.PEFormatError, *_PARSE_ERRORS) as error:
            raise Damaged(f"its PE headers are unusable: {error}") from None
    return pe


def _extent(section: Any) -> range:
    size = min(section.Misc_VirtualSize, section.SizeOfRawData)
    return range(section.PointerToRawData, section.PointerToRawData + size)


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
