"""Tells from the name of a symbol which library it belongs to."""

import re

PYTHON = "python"
ROCM = "rocm"

# The keys of NVIDIA's libraries are those of core/data/libraries.toml.
_FAMILIES = {
    PYTHON: r"_?Py[A-Z_]",
    "cudart": r"(__)?cuda[A-Z]",
    "cufile": r"cuFile",
    "driver": r"cu[A-Z]",
    "nvml": r"nvml[A-Z]",
    "cublas": r"cublas[A-Z]",
    "cufft": r"cufft[A-Z]|fftwf?_",
    "curand": r"curand[A-Z]",
    "cusolver": r"cusolver[A-Z]",
    "cusparselt": r"cusparseLt",
    "cusparse": r"cusparse[A-Z]",
    "nvrtc": r"nvrtc[A-Z]",
    "nvjitlink": r"(__)?nvJitLink",
    "cupti": r"cupti[A-Z]",
    "nvtx": r"nvtx[A-Z]",
    "npp": r"npp[is]?[A-Z]",
    "nvjpeg": r"nvjpeg[A-Z]",
    "cudnn": r"cudnn[A-Z]|_ZNK?5cudnn",
    "nccl": r"p?nccl[A-Z]",
    "nvshmem": r"(_Z\d+)?nvshmem",
    ROCM: r"(_Z\d+|__)?(hip|miopen)[A-Z]"
    r"|(_Z\d+)?(hip|roc)(blas|fft|rand|solver|sparse|rtc|tensor|tx|tracer)"
    r"|_ZNK?\d+(hip|roc|miopen)|hsa_|amd_comgr|rsmi_",
}
_ANY_FAMILY = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _FAMILIES.items()))
_DEVICE_LINK = re.compile(r"__cudaRegisterLinkedBinary|__fatbinwrap_|__hip_(fatbin|gpubin_handle)")
# This matches a C++ function, variable, vtable or typeinfo outside std and the reserved namespaces.
_PROJECTS_CXX = re.compile(r"_Z(T[VIST])?(N[KVRO]*)?\d+(?!\d|__)")


def family_of(symbol: str) -> str | None:
    """Return the library that names its symbols like this one, if it is a known one."""
    match = _ANY_FAMILY.match(symbol)
    return match.lastgroup if match else None


def is_of_device_link(symbol: str) -> bool:
    """Whether only the device link of relocatable GPU code defines it."""
    return bool(_DEVICE_LINK.match(symbol))


def is_foreign_to_c_libraries(symbol: str) -> bool:
    """Whether the name alone shows that neither a system's C libraries nor libstdc++ have it."""
    return bool(_PROJECTS_CXX.match(symbol)) or family_of(symbol) not in (None, ROCM)


def plain_name(symbol: str) -> str:
    """Return the name that a C++ function outside any namespace would have as `extern "C"`."""
    match = re.match(r"_Z(\d{1,4})", symbol)
    if not match:
        return symbol
    return symbol[match.end() : match.end() + int(match[1])]
