import re

import pytest
from support.files import write_files

from gpuwheel.core.libraries import cuda_libraries

pytestmark = pytest.mark.compiler

PROGRAM = """
    #include <filesystem>
    #include <iostream>
    int main() {
      try { std::filesystem::file_size("missing"); }
      catch (const std::runtime_error&) { std::cout << "caught " << 1.5; }
    }
"""


def test_new_cxx_runs_on_the_libraries_of_manylinux_2_28(harness):
    output = harness.run({"main.cpp": PROGRAM}, "g++ main.cpp; ./a.out; readelf -V -d a.out").output
    assert output.startswith("caught 1.5")
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", output))) <= 24
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", output))) <= 28
    assert "RPATH" not in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cuda", "nvcc"), [("12.1", "V12.1."), ("12.4", "V12.4."), ("12.8.1", "V12.8.93"), ("13.4", "V13.4.")]
)
def test_each_toolkit_compiles_and_links(harness, cuda, nvcc):
    files = {"k.cu": "#include <cuda/std/array>\n__global__ void k() {}\nint main() { k<<<1, 1>>>(); }"}
    done = harness.run(files, "nvcc --version; nvcc -c k.cu; nvcc k.o -lcuda", cuda=cuda)
    assert nvcc in done.output
    assert (done.targets(), len(done.ran)) == ("9.0", 5)


@pytest.mark.slow
@pytest.mark.parametrize("cuda", ["12.9", "13.4"])  # from conda-forge, and from PyPI
def test_every_library_can_be_included_and_linked(gpuwheel, cuda):
    libraries = cuda_libraries().values()
    odd = {"cublas": "cublas_v2.h", "cusolver": "cusolverDn.h", "nvtx": "nvtx3/nvToolsExt.h"}
    headers = [odd.get(lib.name) or lib.headers[0].replace("*", "") for lib in libraries if lib.headers]
    source = "".join(f"#include <{header}>\n" for header in headers) + "int main() {}"
    settings = f"cuda = {cuda}\ncuda-libraries = {[library.name for library in libraries]}"
    write_files(gpuwheel.folder, {"gpuwheel.toml": settings, "k.cu": source})
    links = [f"-l{lib.files[0].removeprefix('lib')}" for lib in libraries if lib.files and lib.name != "nvtx"]
    gpuwheel("exec", "--python=3.12", "--arch=9.0", "--", "nvcc", "k.cu", *links)
