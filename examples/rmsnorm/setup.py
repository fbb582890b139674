from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    ext_modules=[CUDAExtension("rmsnorm._C", ["csrc/bindings.cpp", "csrc/rmsnorm.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
