"""The advice for a failed build comes from the error that stopped it, and from no other text in the log."""

import pytest

from gpuwheel.build.diagnose import diagnose

NOISE = [
    "{'NVCC_APPEND_FLAGS': '--not-the-nvcc-of-gpuwheel', 'PATH': '/bin'}",
    "UserWarning: Failed to initialize NumPy: No module named 'numpy'",
    'k.cu(3): warning #177-D: unused\n    puts("out of memory");',
    "-- Could not connect to the license server, going on",
]
# An error as its tool prints it, and a part of the advice.
ERRORS = {
    "error: the flux capacitor is missing": "",
    "k.cpp:1:1: error: 'x' does not name a type": "",
    "nvcc fatal   : Unknown option '--not-the-nvcc-of-gpuwheel'": "by a fixed path",
    "nvcc fatal   : Unsupported gpu architecture 'compute_60'": "compute_60",
    "ModuleNotFoundError: No module named 'torch'": "--torch",
    "RuntimeError: \nThe detected CUDA version (12.8) mismatches the version that was used to compile": "CUDA major",
    "CMake Error at x.cmake:7 (message):\n  Compiling failed.\n\n  Output:\n\n\n  -- unsupported GNU version!": "`gcc`",
    "make[2]: *** No rule to make target 'k.cu', needed by 'k.o'.  Stop.\nerror: it failed": "source file is missing",
    "k.o:(.text+0x1): relocation truncated to fit: R_X86_64_PC32\ncollect2: error: ld returned 1": "2 GiB",
    "cc1plus: out of memory allocating 65536 bytes\nerror: it failed": "larger machine",
    "error: Failed to fetch\n  Caused by: dns error": "network",
    "OSError: [Errno 28] No space left on device\nk.cpp:1:1: error: 'x' does not name a type": "disk is full",
}


@pytest.mark.parametrize("error", ERRORS)
def test_other_text_changes_no_advice(error):
    fix = diagnose(error).fix
    assert ERRORS[error] in fix
    assert bool(fix) == bool(ERRORS[error])
    for noise in NOISE:
        assert diagnose(f"{noise}\n{error}\n{noise}").fix == fix
