"""Like many torch extensions, it has no pyproject.toml, and takes torch's C++ ABI whatever a variable asks for."""

import setuptools
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setuptools.setup(
    name="old_abi",
    version="1.0",
    packages=[],
    ext_modules=[CUDAExtension("old_abi", ["module.cpp", "kernel.cu"])],
    cmdclass={"build_ext": BuildExtension},
    description=f"Built by setuptools {setuptools.__version__}",
)
