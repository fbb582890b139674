"""One native file of a wheel: the facts that the rules judge."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from gpuwheel.core.arch import Targets
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.libraries import cuda_major_of, is_torch_library
from gpuwheel.wheels import fatbin, hip
from gpuwheel.wheels.archive import installed_path
from gpuwheel.wheels.elf import is_loadable_header, parse_elf
from gpuwheel.wheels.gpu_code import CodeContainer, Image, targets_of
from gpuwheel.wheels.linkage import Linkage
from gpuwheel.wheels.numpy_abi import NumpyUse, read_numpy_use
from gpuwheel.wheels.pe import parse_pe
from gpuwheel.wheels.view import Damaged, View

_TORCH_CXX_SYMBOL = re.compile(
    r"_Z(?:Thn\d+_)?[A-Z]*(?:3c10|2at|5torch|6caffe2|8pybind116detail11type_casterIN(?:2at|3c10))"
    r"|\?(?:[^@]+@)+?(?:c10|at|torch|caffe2)@@"
)
_TORCH_C_SYMBOL = re.compile(r"(aoti_)?torch_|THP[A-Z]|_Z\d+THP")
LIBRARY_NAME = re.compile(r".*\.(so(\.\d+)*|pyd|dll)", re.IGNORECASE)
_CODE_SUFFIXES = (".a", ".o", ".lib", ".obj", ".fatbin", ".cubin", ".ptx")


@dataclass(frozen=True, eq=False)
class Binary:
    path: PurePosixPath
    linkage: Linkage | None  # None for a file that only holds GPU code
    containers: tuple[CodeContainer, ...] = ()
    size: int = 0
    has_code_elsewhere: bool = False
    numpy: NumpyUse | None = None

    @property
    def elf(self) -> Linkage | None:
        return self.linkage if self.linkage and self.linkage.format == "elf" else None

    @property
    def needed(self) -> tuple[str, ...]:
        return self.linkage.needed if self.linkage else ()

    @property
    def installed(self) -> PurePosixPath:
        return installed_path(str(self.path))

    @cached_property
    def images(self) -> list[Image]:
        return [image for container in self.containers for image in container.images]

    @cached_property
    def kernels(self) -> list[CodeContainer]:
        """The containers that have something to run."""
        return [container for container in self.containers if not container.is_empty]

    @cached_property
    def targets(self) -> Targets:
        return targets_of(image for container in self.kernels for image in container.images)

    @cached_property
    def cuda_major(self) -> int | None:
        """By the libraries that it needs, or else by the toolkit that made its code."""
        linked = [major for name in self.needed if (major := cuda_major_of(name))]
        return max(
            linked or [image.toolkit.major for image in self.images if image.toolkit], default=None
        )

    @cached_property
    def is_module(self) -> bool:
        """Whether Python can import it."""
        return self.linkage is not None and any(
            n.startswith(("PyInit_", "PyModExport_")) for n in self.linkage.exports
        )

    @cached_property
    def _required_symbols(self) -> list[str]:
        return [
            symbol.name
            for symbol in (self.linkage.imports if self.linkage else ())
            if not symbol.is_weak
        ]

    @cached_property
    def torch_cxx_imports(self) -> list[str]:
        """The imports that tie it to one torch version."""
        return list(filter(_TORCH_CXX_SYMBOL.match, self._required_symbols))

    @cached_property
    def torch_imports(self) -> list[str]:
        return [*self.torch_cxx_imports, *filter(_TORCH_C_SYMBOL.match, self._required_symbols)]

    @property
    def uses_torch(self) -> bool:
        by_symbol = self.torch_cxx_imports or any(
            name.startswith("aoti_torch_") for name in self.torch_imports
        )
        return bool(by_symbol) or any(map(is_torch_library, self.needed))

    @cached_property
    def torch_cxx11_abi(self) -> bool | None:
        """None where none of torch's symbols that it imports has a string in it."""
        if any("cxx11" in name for name in self.torch_cxx_imports):
            return True
        return False if self.elf and any(map(_has_old_string, self.torch_cxx_imports)) else None


def needed_file_names(binaries: Iterable[Binary]) -> set[str]:
    """Return the file names of all the libraries that these binaries link."""
    names = set()
    for binary in binaries:
        for name in binary.needed:
            names.add(posixpath.basename(name))
    return names


def offers_cxx11_abi(exports: Iterable[str]) -> bool:
    """Of one of torch's libraries. One with the old ABI still has a few symbols of the new, from libstdc++."""
    return not any(map(_has_old_string, filter(_TORCH_CXX_SYMBOL.match, exports)))


def _has_old_string(symbol: str) -> bool:
    """`Ss` is the old std::string, unless it is part of a name."""
    position = 0
    for match in re.finditer(r"[1-9]\d{0,3}|S[0-9A-Z]*_|Ss", symbol):
        if match.start() >= position:
            if match[0] == "Ss":
                return True
            position = match.end() + (int(match[0]) if match[0].isdigit() else 0)
    return False


def may_be_binary(path: PurePosixPath, start: bytes) -> bool:
    """`start` is at least its first 64 bytes."""
    is_pe = start.startswith(b"MZ") and path.suffix.lower() in (".pyd", ".dll", ".exe")
    return (
        start.startswith(b"\x7fELF")
        or is_pe
        or hip.starts_a_bundle(start)
        or path.suffix in _CODE_SUFFIXES
    )


def read_binary(path: PurePosixPath, view: View) -> Binary | None:
    """Raises Damaged only for a library. Any other file may be test data that is broken on purpose."""
    try:
        return _read(path, view)
    except Damaged:
        if LIBRARY_NAME.fullmatch(path.name):
            raise
        return None


def read_linkage(view: View) -> Linkage | None:
    start = view.head(64)
    return (
        parse_pe(view)
        if start.startswith(b"MZ")
        else parse_elf(view)
        if is_loadable_header(start)
        else None
    )


def _read(path: PurePosixPath, view: View) -> Binary | None:
    if linkage := read_linkage(view):
        sections = linkage.gpu_sections
        is_elsewhere = hip.is_kept_elsewhere(view, sections.get(".hipFatBinSegment", range(0)))
        bundles = sections.get(".hip_fatbin", range(0)) if not is_elsewhere else range(0)
        containers = (*fatbin.find_containers(view, sections), *hip.find_bundles(view, bundles))
        return Binary(
            path, linkage, containers, view.size, is_elsewhere, read_numpy_use(view, linkage)
        )
    if hip.starts_a_bundle(view.head(64)):
        containers = tuple(hip.find_bundles(view, range(view.size)))
    else:
        containers = (
            (loose,)
            if (loose := fatbin.loose_code(view))
            else tuple(fatbin.find_containers(view, {}))
        )
    return Binary(path, None, containers, view.size) if containers else None


def read_binaries(folder: Path) -> Iterator[Binary]:
    """Those of an unpacked wheel."""
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            name = PurePosixPath(path.relative_to(folder).as_posix())
            try:
                if may_be_binary(name, file.read(64)) and (binary := read_binary(name, View(file))):
                    yield binary
            except Damaged as error:
                raise GpuwheelError(f"{name} is damaged: {error}") from None
