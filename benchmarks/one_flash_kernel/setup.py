"""Replaces flash-attn's setup.py, to build one of its kernel files with its own flags."""

from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

CSRC = Path(__file__).resolve().parent / "csrc"
ALLOWED = ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
FLAGS = "-O3 -std=c++17 --expt-relaxed-constexpr --expt-extended-lambda --use_fast_math"

kernel = CUDAExtension(
    "one_flash_kernel",
    ["csrc/flash_attn/src/flash_fwd_hdim128_fp16_sm80.cu"],
    include_dirs=[
        str(CSRC / folder) for folder in ("flash_attn", "flash_attn/src", "cutlass/include")
    ],
    extra_compile_args={"nvcc": [*FLAGS.split(), *(f"-U__CUDA_NO_{name}__" for name in ALLOWED)]},
)
setup(
    name="one-flash-kernel",
    version="1",
    packages=[],
    ext_modules=[kernel],
    cmdclass={"build_ext": BuildExtension},
)
