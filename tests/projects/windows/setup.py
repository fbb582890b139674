"""Calls nvcc itself, for more targets than it is asked for, and links to a DLL that it leaves out of the wheel."""

import subprocess

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

COMMANDS = (
    "nvcc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -Xcompiler /MD -c kernel.cu",
    "cl /c /Tchelper.c",
    "link /DLL helper.obj",
    "link /LIB /MACHINE:X64 /DEF:cudart.def /OUT:runtime.lib",
)


class WithKernel(build_ext):
    def build_extension(self, extension):
        for command in COMMANDS:
            subprocess.run(command, check=True)
        super().build_extension(extension)


native = Extension("tiny._native", ["module.c"], extra_objects=["kernel.obj", "helper.lib", "runtime.lib"])
setup(packages=["tiny"], ext_modules=[native], cmdclass={"build_ext": WithKernel})
