"""What is in an unpacked wheel: the facts that the rules judge."""

import mmap
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.core.libraries import is_torch_library
from gpuwheel.wheels.elf import Elf, is_loadable, read_elf
from gpuwheel.wheels.fatbin import Container, find_containers, loose_code

_TORCH_CXX_SYMBOL = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2)")
_TORCH_C_SYMBOL = re.compile(r"(aoti_)?torch_")
_CODE_SUFFIXES = (".a", ".o", ".fatbin", ".cubin", ".ptx")


@dataclass(frozen=True)
class Binary:
    path: PurePosixPath
    elf: Elf | None  # None for a file that only holds GPU code
    containers: tuple[Container, ...]

    @property
    def needed(self) -> tuple[str, ...]:
        return self.elf.needed if self.elf else ()

    @property
    def torch_cxx_imports(self) -> list[str]:
        """The imports that tie it to one torch version."""
        return [i.name for i in (self.elf.imports if self.elf else ()) if _TORCH_CXX_SYMBOL.match(i.name)]

    @property
    def uses_torch(self) -> bool:
        by_c_abi = self.elf is not None and any(_TORCH_C_SYMBOL.match(i.name) for i in self.elf.imports)
        return by_c_abi or any(map(is_torch_library, self.needed)) or bool(self.torch_cxx_imports)


def read_binaries(folder: Path) -> tuple[Binary, ...]:
    binaries = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size):
        elf = read_elf(path) if is_loadable(path) else None
        if elf or path.suffix in _CODE_SUFFIXES:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                containers = (loose,) if (loose := loose_code(data)) else tuple(find_containers(data))
            if elf or containers:
                binaries.append(Binary(PurePosixPath(path.relative_to(folder)), elf, containers))
    return tuple(binaries)
