"""Reads one native file of a wheel, and gives the facts about it that the rules check."""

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
from gpuwheel.wheels.gpu_code import CodeContainer, Image, images_in, targets_of
from gpuwheel.wheels.linkage import Linkage
from gpuwheel.wheels.numpy_abi import NumpyUse, read_numpy_use
from gpuwheel.wheels.pe import parse_pe
from gpuwheel.wheels.view import Damaged, View

_TORCH_CXX_SYMBOL = re.compile(
    r"_Z(?:Thn\d+_)?[A-Z]*(?:3c10|2at|5torch|6caffe2|8pybind116detail11type_casterIN(?:2at|3c10))"
    r"|\?(?:[^@]+@)+?(?:c10|at|torch|caffe2)@@"
)
_TORCH_C_SYMBOL = re.compile(r"(aoti_)?torch_|THP[A-Z]|_Z\d+THP")
# ROCm keeps the names of NCCL, and those of torch's GPU part.
_OF_BOTH_TOOLKITS = r"nccl[A-Z]|_ZNK?(3c10|2at)(4cuda|3hip)|aoti_torch_\w*cuda"
_GPU_LIBRARIES = "(blas|dnn|fft|rand|solver|sparse)"
_GPU_SYMBOLS = {
    "cuda": re.compile(f"(cu|cuda|nvml|nvrtc)[A-Z]|cu{_GPU_LIBRARIES}|{_OF_BOTH_TOOLKITS}"),
    "rocm": re.compile(f"hip[A-Z]|(hip|roc){_GPU_LIBRARIES}|{_OF_BOTH_TOOLKITS}"),
}
_OPENS_LIBRARIES = re.compile(r"dlopen$|LoadLibrary")
_DRIVER_NAMES = {
    b"libcuda.so": "cuda",
    b"nvcuda.dll": "cuda",
    b"libnvidia-ml.so": "cuda",
    b"libamdhip64.so": "rocm",
}
LIBRARY_NAME = re.compile(r".*\.(so(\.\d+)*|pyd|dll)", re.IGNORECASE)
_CODE_SUFFIXES = (".a", ".o", ".lib", ".obj", ".fatbin", ".cubin", ".ptx")


@dataclass(frozen=True, eq=False)
class Binary:
    """A shared library, a program, or a file of GPU code."""

    path: PurePosixPath
    linkage: Linkage | None  # It is None for a file that only holds GPU code.
    containers: tuple[CodeContainer, ...] = ()
    size: int = 0
    has_code_elsewhere: bool = False  # If so, ROCm has moved its GPU code into .kpack files.
    numpy: NumpyUse | None = None
    # A binary without GPU code may load the driver by name, as the static CUDA runtime does.
    drivers_loaded: tuple[str, ...] = ()  # Each is "cuda" or "rocm".

    @property
    def elf(self) -> Linkage | None:
        """Its linkage, if it is an ELF file."""
        if self.linkage and self.linkage.format == "elf":
            return self.linkage
        return None

    @property
    def needed(self) -> tuple[str, ...]:
        """The names of the libraries that it links."""
        return self.linkage.needed if self.linkage else ()

    @property
    def installed(self) -> PurePosixPath:
        """Where it is installed, with site-packages as the root."""
        return installed_path(str(self.path))

    @cached_property
    def images(self) -> list[Image]:
        return images_in(self.containers)

    @cached_property
    def kernels(self) -> list[CodeContainer]:
        """The containers that have something to run."""
        return [container for container in self.containers if not container.is_empty]

    @cached_property
    def targets(self) -> Targets:
        """The architectures that its kernels are compiled for."""
        return targets_of(images_in(self.kernels))

    @cached_property
    def cuda_major(self) -> int | None:
        """The CUDA major version of the libraries that it links, or else of its GPU code."""
        majors = [major for major in map(cuda_major_of, self.needed) if major]
        if not majors:
            majors = [image.toolkit.major for image in self.images if image.toolkit]
        return max(majors, default=None)

    @cached_property
    def is_module(self) -> bool:
        """Whether Python can import it."""
        if self.linkage is None:
            return False
        return any(name.startswith(("PyInit_", "PyModExport_")) for name in self.linkage.exports)

    @property
    def toolkits_called(self) -> set[str]:
        """Of "cuda" and "rocm", those whose driver, libraries or part of torch it calls."""
        imports = self.linkage.imports if self.linkage else ()
        called = set(self.drivers_loaded)
        for toolkit, pattern in _GPU_SYMBOLS.items():
            if any(pattern.match(symbol.name) for symbol in imports):
                called.add(toolkit)
        return called

    @cached_property
    def _required_symbols(self) -> list[str]:
        if self.linkage is None:
            return []
        return [symbol.name for symbol in self.linkage.imports if not symbol.is_weak]

    @cached_property
    def torch_cxx_imports(self) -> list[str]:
        """The symbols of torch's C++ API that it imports, which tie it to one torch version."""
        return list(filter(_TORCH_CXX_SYMBOL.match, self._required_symbols))

    @cached_property
    def torch_imports(self) -> list[str]:
        """All the symbols of torch that it imports, in C++ and in C."""
        return [*self.torch_cxx_imports, *filter(_TORCH_C_SYMBOL.match, self._required_symbols)]

    @property
    def uses_torch(self) -> bool:
        """Whether it imports torch's symbols or links one of torch's libraries."""
        if self.torch_cxx_imports:
            return True
        if any(name.startswith("aoti_torch_") for name in self.torch_imports):
            return True
        return any(map(is_torch_library, self.needed))

    @cached_property
    def torch_cxx11_abi(self) -> bool | None:
        """Whether it calls torch with the new C++ ABI.

        Only symbols with a std::string in them show that. If it imports none, this is None.
        """
        if any("cxx11" in name for name in self.torch_cxx_imports):
            return True
        if self.elf and any(map(_has_old_string, self.torch_cxx_imports)):
            return False
        return None


def needed_file_names(binaries: Iterable[Binary]) -> set[str]:
    """Return the file names of all the libraries that these binaries link."""
    names = set()
    for binary in binaries:
        for name in binary.needed:
            names.add(posixpath.basename(name))
    return names


def offers_cxx11_abi(exports: Iterable[str]) -> bool:
    """Whether the torch library with these exports is built with the new C++ ABI.

    This looks for old symbols, since a library with the old ABI has a few new ones from libstdc++.
    """
    return not any(map(_has_old_string, filter(_TORCH_CXX_SYMBOL.match, exports)))


def _has_old_string(symbol: str) -> bool:
    """Whether a mangled symbol has `Ss`, the old std::string, other than inside a name."""
    end_of_name = 0
    for match in re.finditer(r"[1-9]\d{0,3}|S[0-9A-Z]*_|Ss", symbol):
        if match.start() < end_of_name:
            continue
        if match[0] == "Ss":
            return True
        if match[0].isdigit():  # A number gives the length of the name that follows it.
            end_of_name = match.end() + int(match[0])
    return False


def may_be_binary(path: PurePosixPath, start: bytes) -> bool:
    """Whether a file is worth reading as a binary. `start` is at least its first 64 bytes."""
    is_pe = start.startswith(b"MZ") and path.suffix.lower() in (".pyd", ".dll", ".exe")
    return (
        start.startswith(b"\x7fELF")
        or is_pe
        or hip.starts_a_bundle(start)
        or path.suffix in _CODE_SUFFIXES
    )


def read_binary(path: PurePosixPath, view: View) -> Binary | None:
    """Read a file, or return None if it is neither linked nor holds GPU code.

    This raises Damaged only for a library. Any other file may be test data, broken on purpose.
    """
    try:
        return _read(path, view)
    except Damaged:
        if LIBRARY_NAME.fullmatch(path.name):
            raise
        return None


def read_linkage(view: View) -> Linkage | None:
    """Read the linkage of a PE or ELF file, or return None for any other file."""
    start = view.head(64)
    if start.startswith(b"MZ"):
        return parse_pe(view)
    if is_loadable_header(start):
        return parse_elf(view)
    return None


def _read(path: PurePosixPath, view: View) -> Binary | None:
    linkage = read_linkage(view)
    if linkage:
        return _read_linked(path, view, linkage)
    containers = _unlinked_code(view)
    if containers:
        return Binary(path, None, containers, view.size)
    return None


def _read_linked(path: PurePosixPath, view: View, linkage: Linkage) -> Binary:
    sections = linkage.gpu_sections
    is_elsewhere = hip.is_kept_elsewhere(view, sections.get(".hipFatBinSegment", range(0)))
    containers = list(fatbin.find_containers(view, sections))
    if ".hip_fatbin" in sections and not is_elsewhere:
        containers += hip.find_bundles(view, sections[".hip_fatbin"])
    numpy = read_numpy_use(view, linkage)
    has_kernels = any(not container.is_empty for container in containers)
    drivers = () if has_kernels else tuple(_drivers_loaded(view, linkage))
    return Binary(path, linkage, tuple(containers), view.size, is_elsewhere, numpy, drivers)


def _drivers_loaded(view: View, linkage: Linkage) -> Iterator[str]:
    if not any(_OPENS_LIBRARIES.match(symbol.name) for symbol in linkage.imports):
        return
    literals = linkage.constants or range(view.size)
    for name, toolkit in _DRIVER_NAMES.items():
        if view.find(name, literals.start, literals.stop) >= 0:
            yield toolkit


def _unlinked_code(view: View) -> tuple[CodeContainer, ...]:
    """Return the GPU code in a file that is not linked, such as a cubin or a static library."""
    if hip.starts_a_bundle(view.head(64)):
        return tuple(hip.find_bundles(view, range(view.size)))
    loose = fatbin.loose_code(view)
    if loose:
        return (loose,)
    return tuple(fatbin.find_containers(view, {}))


def read_binaries(folder: Path) -> Iterator[Binary]:
    """Yield the binaries of an unpacked wheel."""
    for path in sorted(folder.rglob("*")):
        if not path.is_file():
            continue
        name = PurePosixPath(path.relative_to(folder).as_posix())
        with path.open("rb") as file:
            if not may_be_binary(name, file.read(64)):
                continue
            try:
                binary = read_binary(name, View(file))
            except Damaged as error:
                raise GpuwheelError(f"{name} is damaged: {error}") from None
        if binary:
            yield binary
