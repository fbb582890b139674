"""The libraries that a GPU wheel uses and must never bundle: NVIDIA's, the driver's and torch's."""

import re
from dataclasses import dataclass
from functools import cache

from gpuwheel.core.compat import read_data

_TORCH_LIBRARY = re.compile(r"lib(torch(_cpu|_cuda\w*|_hip|_python|_global_deps)?|c10(_cuda|_hip)?)")


@dataclass(frozen=True)
class CudaLibrary:
    """One entry of data/libraries.toml, which explains the fields."""

    name: str
    conda: str
    files: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    pypi: str = ""
    folder: str = ""
    separate: bool = False
    toolkit_version: bool = False

    def package(self, cuda_major: int) -> str:
        return f"{self.pypi}-cu{cuda_major}" if self.separate or cuda_major < 13 else self.pypi

    def site_folder(self, cuda_major: int) -> str:
        """Where its package puts it, below site-packages."""
        return f"nvidia/{self.folder if self.separate or cuda_major < 13 else f'cu{cuda_major}'}/lib"


@cache
def cuda_libraries() -> dict[str, CudaLibrary]:
    libraries = {}
    for name, entry in read_data("libraries").items():
        fields = {key.replace("-", "_"): value for key, value in entry.items()}
        fields.update({key: tuple(entry.get(key, ())) for key in ("files", "headers")})
        libraries[name] = CudaLibrary(name, **fields)
    return libraries


def library_stem(file_name: str) -> str:
    """libcudart for libcudart.so.13, and for libcudart-1a2b3c4d.so.13 as auditwheel renames it."""
    return re.sub(r"(-[0-9a-f]{8})?\.so($|\..*)", "", file_name)


def cuda_library_of(file_name: str) -> CudaLibrary | None:
    stem = library_stem(file_name)
    return next((library for library in cuda_libraries().values() if stem in library.files), None)


def is_torch_library(file_name: str) -> bool:
    return bool(_TORCH_LIBRARY.fullmatch(library_stem(file_name)))
