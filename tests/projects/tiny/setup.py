"""Calls nvcc itself, as projects without torch or CMake do."""

import os
import subprocess

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LIBRARIES = os.path.join(os.environ.get("CUDA_HOME", ""), "lib64")  # noqa: PTH118


class WithKernel(build_ext):
    def build_extension(self, extension):
        if "CUDA_HOME" in os.environ and not os.environ.get("TINY_NO_CUDA"):
            flags = os.environ.get("TINY_FLAGS", "").split()
            subprocess.run(["nvcc", "-Xcompiler=-fPIC", *flags, "-c", "kernel.cu"], check=True)
            extension.extra_objects, extension.libraries = ["kernel.o"], ["cudart"]
            extension.library_dirs = extension.runtime_library_dirs = [LIBRARIES]
        super().build_extension(extension)


setup(packages=[], ext_modules=[Extension("tiny", ["module.cpp"])], cmdclass={"build_ext": WithKernel})
