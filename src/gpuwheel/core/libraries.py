"""Recognises the libraries that a GPU wheel uses but must never bundle.

Those are NVIDIA's, AMD's, the driver's and torch's.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from gpuwheel.core.compat import read_data
from gpuwheel.core.versions import Release

LATEST = "==latest"  # after a name in `cuda-libraries`
IN_EVERY_TOOLKIT = ("cudart", "driver")

_TORCH_LIBRARY = re.compile(
    r"lib(torch(_cpu|_cuda\w*|_hip|_xpu|_python|_global_deps)?|c10(_cuda|_hip|_xpu)?)"
)
_DLL = re.compile(r"(?:lib)?(.+?)((?<!hip)64)?(_\d+(?:\.\d{1,4})*)*([-.][0-9a-f]{8,})?\.(?i:dll)")
_DRIVER_DLLS = {"nvcuda": "libcuda", "nvml": "libnvidia-ml"}
_ROCM_RUNTIME = re.compile(r"lib(amdhip64|hsa-runtime64|amd_comgr|hsakmt|rocprofiler-register)")
_ROCM_LIBRARY = re.compile(
    r"lib(hip(blas|fft|rand|solver|sparse|rtc|tensor)\w*"
    r"|roc(blas|fft|rand|solver|sparse|tx64|tracer64|m_smi64)|rccl|MIOpen)"
)


@dataclass(frozen=True)
class CudaLibrary:
    """One entry of data/libraries.toml, which explains the fields."""

    name: str
    conda: str
    redist: str = ""
    redist_before_11_8: str = ""
    files: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    pypi: str = ""
    folder: str = ""
    since: int = 11
    separate: bool = False
    toolkit_version: bool = False
    toolkit_soname: bool = False
    with_torch: bool = True
    brings: tuple[str, ...] = ()
    oldest: tuple[tuple[str, str], ...] = ()

    def oldest_for(self, cuda: Release) -> str:
        """Return the version to link with this CUDA, from the last entry that is not newer."""
        chosen = self.oldest[0][1]
        for since, version in self.oldest:
            if Release.parse(since) <= cuda:
                chosen = version
        return chosen

    def component(self, cuda: Release) -> str:
        """Return the name of its archive in NVIDIA's manifest of that toolkit."""
        if self.redist_before_11_8 and cuda < Release((11, 8)):
            return self.redist_before_11_8
        return self.redist

    def package(self, cuda_major: int) -> str:
        """Return the name of its package on PyPI. CUDA 13's own libraries have no suffix."""
        if self.separate or cuda_major < 13:
            return f"{self.pypi}-cu{cuda_major}"
        return self.pypi

    def site_folder(self, cuda_major: int) -> str:
        """Return the folder below site-packages in which its package puts it."""
        if self.separate or cuda_major < 13:
            return f"nvidia/{self.folder}/lib"
        return f"nvidia/cu{cuda_major}/lib"


@cache
def cuda_libraries() -> dict[str, CudaLibrary]:
    libraries = {}
    for name, entry in read_data("libraries").items():
        fields = {key.replace("-", "_"): value for key, value in entry.items()}
        fields.update({key: tuple(entry.get(key, ())) for key in ("files", "headers", "brings")})
        fields["oldest"] = tuple(entry.get("oldest", {}).items())
        libraries[name] = CudaLibrary(name, **fields)
    return libraries


def separate_names() -> list[str]:
    """Return the libraries that NVIDIA releases apart from the toolkit, such as cuDNN."""
    return [name for name, library in cuda_libraries().items() if library.separate]


def library_linked_as(name: str) -> CudaLibrary | None:
    """Return the optional library that -lNAME, CUDA::NAME or find_package(NAME) means."""
    name = name.lower().removesuffix("_static").replace("nvtx3", "nvtx")
    for library in cuda_libraries().values():
        is_meant = name == library.name or f"lib{name}" in map(str.lower, library.files)
        # "profiler" is only gpuwheel's name for some headers. -lprofiler is gperftools.
        if is_meant and library.files and library.name not in IN_EVERY_TOOLKIT:
            return library
    return None


def library_with_header(header: str) -> CudaLibrary | None:
    """Return the optional library that has this header, which is spelled as in an #include."""
    for library in cuda_libraries().values():
        if any(fnmatchcase(header, glob) for glob in library.headers):
            return library
    return None


def split_version(text: str) -> tuple[str, str]:
    """Split an entry of `cuda-libraries`, such as nccl>=2.28, into its name and the rest."""
    name = re.split("[<>=!~]", text)[0]
    return name, text.removeprefix(name)


def library_stem(file_name: str) -> str:
    """Return a library's name without its version, such as libcudart for libcudart.so.13.

    The hash that repair tools add, as in libcudart-1a2b3c4d.so.13, goes too. A DLL gets the stem
    that it has on Linux, so cudart64_12.dll is also libcudart.
    """
    dll = _DLL.fullmatch(file_name)
    if dll:
        return _DRIVER_DLLS.get(dll[1].lower(), f"lib{dll[1]}")
    return re.sub(r"([-.][0-9a-f]{8})?\.so($|\..*)", "", file_name)


def cuda_dll_globs() -> list[str]:
    """Return globs for NVIDIA's DLLs, such as cudart64_12, nvJitLink_120_0 and cusparseLt."""
    globs = []
    for library in cuda_libraries().values():
        if not library.pypi:
            continue
        for stem in library.files:
            name = stem.removeprefix("lib")
            globs += [f"{name}64_*.dll", f"{name}_1*.dll", f"{name}.dll"]
    return globs + [f"{name}.dll" for name in _DRIVER_DLLS]


def cuda_major_of(file_name: str) -> int | None:
    """Return the CUDA major version of a library, if its file name tells it."""
    library = cuda_library_of(file_name)
    number = re.search(r"(?:\.so\.|64_)(1\d)", file_name)
    if library and library.toolkit_soname and number:
        return int(number[1])
    return None


def is_rocm_runtime(file_name: str) -> bool:
    return bool(_ROCM_RUNTIME.fullmatch(library_stem(file_name)))


def is_rocm_library(file_name: str) -> bool:
    return is_rocm_runtime(file_name) or bool(_ROCM_LIBRARY.fullmatch(library_stem(file_name)))


def cuda_library_of(file_name: str) -> CudaLibrary | None:
    stem = library_stem(file_name)
    for library in cuda_libraries().values():
        if stem in library.files:
            return library
    return None


def is_torch_library(file_name: str) -> bool:
    return bool(_TORCH_LIBRARY.fullmatch(library_stem(file_name)))
