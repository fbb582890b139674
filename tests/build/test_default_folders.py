"""CUDA's default folders lead to the cell's toolkit, whether or not the machine has a CUDA there."""

import re
from pathlib import Path

import pytest
from support.projects import member, tiny

pytestmark = pytest.mark.compiler

KERNEL = {"k.cu": "__global__ void k(float *x) { x[0] = 1; }"}
LOAD = "ctypes.CDLL('/usr/local/cuda/lib64/libcudart.so').cudaRuntimeGetVersion(ctypes.byref(v))"
QUESTIONS = {
    "/usr/local/cuda/bin/nvcc --version": "release 12.8",
    "/usr/local/cuda-11.2//bin/ptxas --version": "release 12.8",
    "bash -c 'test -x /opt/cuda/bin/nvcc && cd /opt/cuda/ && bin/nvcc --version'": "release 12.8",
    "PATH=/usr/local/cuda/bin:$PATH env nvcc --version": "release 12.8",
    "ln -s /usr/local/cuda linked; linked/bin/nvcc --version": "release 12.8",
    "make -s": "release 12.8",
    "python -c \"import subprocess as s; s.run(['/usr/local/cuda/bin/nvcc', '-V'])\"": "release 12.8",
    "cat /usr/local/cuda/version.json": '"version" : "12.8.',
    "grep 'define CUDA_VERSION' /usr/local/cuda/include/cuda.h": "12080",
    "echo /usr/local/cuda/lib64/libcudart.so.*": "libcudart.so.12",
    "ls -lL /usr/local/cuda/lib64/libcudart.so.12 2>&1 | cut -c1-2 | xargs": "-r\n",
    "cat $(realpath /usr/local/cuda/include/cuda.h) | grep 'define CUDA_VERSION'": "12080",
    f'python -c "import ctypes; v = ctypes.c_int(); {LOAD}; print(v.value)"': "12080",
    """printf '#include "/usr/local/cuda/include/cuda.h"\\nCUDA_VERSION' | gcc -E - | tail -1""": "12080",
    "test -e /usr/local/cuda-x/bin/nvcc || test -e /usr/local/cudax/include || echo other": "other",
}
CMAKE = """
cmake_minimum_required(VERSION 3.24)
set(CUDA_DIR /usr/local/cuda)
set(CMAKE_CUDA_COMPILER ${CUDA_DIR}/bin/nvcc)
project(old CXX CUDA)
message(STATUS "nvcc is ${CMAKE_CUDA_COMPILER_VERSION}")
add_executable(show show.cpp k.cu)
set_target_properties(show PROPERTIES CUDA_RUNTIME_LIBRARY None INSTALL_RPATH ${CUDA_DIR}/lib64)
target_include_directories(show PRIVATE ${CUDA_DIR}/include)
target_link_libraries(show ${CUDA_DIR}/lib64/libcudart.so)
install(TARGETS show)
"""
SHOW = """#include <cstdio>
#include <cuda_runtime.h>
int main() { int v; cudaRuntimeGetVersion(&v); printf("built with %d, runs with %d", CUDART_VERSION, v); }
"""


def test_every_way_to_ask_for_the_version_gives_the_cells(harness):
    makefile = "all: /usr/local/cuda/lib64/libcudart.so.12\n\t/usr/local/cuda/bin/nvcc --version"
    done = harness.run({"Makefile": makefile}, "\necho @@\n".join(QUESTIONS), cuda="12.8")
    answers = done.output.split("@@\n")
    for (question, expected), answer in zip(QUESTIONS.items(), answers, strict=True):
        assert expected in answer, question


def test_nvcc_by_its_path_compiles_as_the_cells_does(harness):
    by_path = harness.run(KERNEL, "/usr/local/cuda/bin/nvcc -c k.cu", cuda="12.8")
    assert by_path.ran
    assert by_path.digest() == harness.run(KERNEL, "nvcc -c k.cu", cuda="12.8").digest()


@pytest.mark.parametrize(
    ("probe", "variables"),
    [("<nvrtc.h>", "CPATH=/usr/local/cuda/include"), ('"/usr/local/cuda/include/nvrtc.h"', "")],
)
def test_a_new_header_in_the_default_folder_is_noticed(harness, probe, variables):
    files = {"a.c": f'#if __has_include({probe})\nchar text[] = "present";\n#else\nchar text[] = "absent";\n#endif\n'}
    script = f"sleep 2.5; {variables} gcc -c a.c; grep -aoE 'present|absent' a.o"
    assert harness.run(files, script).output == "absent\n"
    assert harness.run(files, script, **{"cuda-libraries": "nvrtc"}).output == "present\n"


def test_a_cpu_cell_finds_no_cuda(harness):
    script = "test ! -e /usr/local/cuda/bin/nvcc; test ! -e /usr/local/cuda/include/cuda.h; echo none"
    assert harness.run({}, script, cuda="", cpu="true").output == "none\n"


def test_programs_load_libraries_as_they_do_elsewhere(harness):
    main = '#include <dlfcn.h>\n#include <stdio.h>\nint main() { puts(dlopen("libown.so", 2) ? "found" : dlerror()); }'
    script = """
        mkdir own; echo 'int x;' | gcc -shared -xc - -o own/libown.so
        gcc main.c -ldl -Wl,--enable-new-dtags,-rpath,'$ORIGIN/own' -o plain; ./plain
        gcc -fsanitize=address main.c -ldl -o checked
        export ASAN_OPTIONS=detect_leaks=0
        LD_LIBRARY_PATH=own:$(dirname $(gcc -print-file-name=libasan.so)) ./checked
    """
    assert harness.run({"main.c": main}, script).output == "found\nfound\n"


@pytest.mark.parametrize("generator", ["Ninja", pytest.param("Unix Makefiles", marks=pytest.mark.slow)])
def test_a_cmake_project_with_fixed_paths_builds_installs_and_runs(gpuwheel, generator):
    settings = f"""
        [[tasks]]
        name = "cmake"
        run = ["cmake -G '{generator}' -B {{build}}", "cmake --build {{build}}", "cmake --install {{build}}"]
        installed = "show"
    """
    tiny(gpuwheel.folder, settings, {"CMakeLists.txt": CMAKE, "show.cpp": SHOW, **KERNEL})
    output = gpuwheel("exec", "--task=cmake", "--cuda=12.8").stdout
    assert "nvcc is 12.8" in output
    assert "built with 12080, runs with 12080" in output


def test_a_program_that_loaded_the_machines_library_is_stopped(harness):
    script = """
        g++ show.cpp -I$CUDA_HOME/include -lcudart -o show
        LD_LIBRARY_PATH=$CUDA_HOME/lib64:/usr/local/cuda/lib64 ./show
        LD_LIBRARY_PATH=/usr/local/cuda/lib64:$CUDA_HOME/lib64 ./show
    """
    machines = Path("/usr/local/cuda/lib64/libcudart.so.13")
    status = 127 if machines.exists() else 0
    output = harness.run({"show.cpp": SHOW}, script, cuda="13.0", status=status).output
    assert output.startswith("built with 13000, runs with 13000")
    assert (f"show: error: it would run with the machine's {machines}" in output) == machines.exists()


def test_a_wheel_keeps_no_rpath_to_the_default_folder(gpuwheel):
    tiny(gpuwheel.folder, 'environment.LDFLAGS = "-Wl,-rpath,/usr/local/cuda/lib64 -Wl,-R/usr/local/cuda/lib"')
    (wheel,) = gpuwheel("build", "--cuda=12.8", "--json").json["wheels"]
    assert not re.search(rb"/usr/local/cuda|/toolchain/lib", member(Path(wheel["path"]), ".so"))
