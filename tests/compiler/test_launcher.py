"""The launcher behaves as the compiler that it stands in for."""

import os

import pytest
from support.files import write_files
from support.projects import TOOLS

from gpuwheel.compiler.drivers import nvcc
from gpuwheel.core.files import write_script
from gpuwheel.core.versions import Release

pytestmark = pytest.mark.compiler

KERNEL = {"k.cu": "__global__ void k(int* x) { *x = 1; }"}


def test_errors_are_the_real_compilers(harness):
    done = harness.run({"k.cu": "__global__ void k() { missing(); }"}, "nvcc -c k.cu -o k.o", status=2)
    assert 'k.cu(1): error: identifier "missing" is undefined' in done.output
    assert not (done.folder / "k.o").exists()


def test_warnings_are_repeated_from_the_store_with_this_runs_paths(harness):
    files = {"k.cpp": "int f() { int spare; return 1; }"}
    harness.run(files, "g++ -Wall -c k.cpp")
    again = harness.run(files, "g++ -Wall -c k.cpp")
    assert again.ran == []
    assert f"{again.folder}/k.cpp:1:15: warning: unused variable" in again.output


def test_a_call_that_is_not_understood_reaches_the_real_compiler(harness):
    done = harness.run({"k.cpp": "int f() { return 1; }"}, "g++ -fstack-usage -c k.cpp")
    assert done.reason("whole compile") == "not understood: -fstack-usage"
    assert (done.folder / "k.su").exists()


def test_questions_and_standard_input_pass_through(harness):
    done = harness.run({}, "nvcc --version; echo __GNUC__ | cc -E -P -")
    assert "release 13.0" in done.output
    assert done.output.endswith("\n13\n")


def test_any_bytes_in_arguments_and_variables_reach_the_compiler(harness):
    script = r"""
        odd=$(printf 'a\nb\\n\\u00e9 \303\251 \360\237\230\200 \377=')
        mkdir "$odd" "x$odd"; echo 'int first;' > "$odd/a.h"; echo 'int second;' > "x$odd/b.h"
        printf '#include <a.h>\n#include <b.h>\n' | EMPTY= CPATH="x$odd" gcc -I "$odd" -E -P -
    """
    assert harness.run({}, script).output.split() == ["int", "first;", "int", "second;"]


@pytest.mark.parametrize("compile_it", ["g++ -MMD -MP -x c++", "nvcc -MD -MP"])
def test_make_learns_of_headers_also_from_a_reused_compile(harness, compile_it):
    files = {
        "k.cu": '#include "a b.h"',
        "a b.h": "",
        "Makefile": f"k.o: k.cu\n\t{compile_it} -c k.cu -o k.o\n-include k.d\n",
    }
    harness.run(files, "make")
    assert harness.run(files, "make; make -q; touch -d tomorrow 'a b.h'; make -q", status=1).ran == []


def test_compiles_and_links_in_one_call(harness):
    files = {"a.c": "int two(void) { return 2; }", "main.c": "int two(void);\nint main(void) { return two(); }"}
    assert harness.run(files, "gcc a.c main.c -o main; ./main", status=2).ran == ["host", "host"]
    assert harness.run(files, "gcc a.c main.c -o main; ./main", status=2).ran == []


def test_relocatable_device_code_links(harness):
    files = {
        "f.cu": "__device__ int f() { return 1; }",
        "k.cu": "__device__ int f();\n__global__ void k(int* x) { *x = f(); }",
    }
    done = harness.run(files, "nvcc -dc f.cu k.cu; nvcc -dlink f.o k.o -o linked.o")
    assert done.targets("linked.o") == "9.0"


def test_targets_that_nobody_asked_for_are_dropped_and_reported(harness):
    flags = "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_90a,code=sm_90a"
    done = harness.run(KERNEL, f"nvcc {flags} -c k.cu")
    assert done.targets() == "9.0a"
    assert done.notices == ["dropped targets that were not asked for: sm_75"]


def test_the_cells_abi_wins_over_the_projects(harness):
    files = {"k.cpp": "static_assert(_GLIBCXX_USE_CXX11_ABI == 0);"}
    assert harness.run(files, "g++ -D_GLIBCXX_USE_CXX11_ABI=1 -c k.cpp", cxx11_abi=False).ran == ["host"]


def test_the_machines_cuda_is_out_of_reach(harness, tmp_path, monkeypatch):
    """An installed CUDA that is on PATH, in the usual variables, and named by the project."""
    home = tmp_path / "installed" / "cuda"
    for program in ("nvcc", "ptxas", "cicc"):
        write_script(home / "bin" / program, f"touch {tmp_path}/leaked; exit 1")
    write_files(home, {"include/cuda_runtime_api.h": "#error the machine's header"})
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("CPATH", str(home / "include"))
    files = {"k.cu": "static_assert(CUDART_VERSION == 12080 && __CUDACC_VER_MINOR__ == 8);\n" + KERNEL["k.cu"]}
    script = f"$CUDA_HOME/bin/nvcc -I{home}/include -I/usr/local/cuda/include -c k.cu; nvcc -ptx k.cu; ptxas --version"
    done = harness.run(files, script, cuda="12.8")
    assert "release 12.8" in done.output
    assert "release 12.8" in (done.folder / "k.ptx").read_text()
    assert not (tmp_path / "leaked").exists()


def test_another_nvcc_refuses_to_run(harness):
    other = TOOLS.cuda(Release.parse("12.8"), ())
    assert nvcc.GUARD in harness.run(KERNEL, f"{other.nvcc} -c k.cu", status=1).output


def test_a_build_can_make_a_socket_in_its_temporary_folder(harness):
    """The cell's own folder has a longer path than a socket may have."""
    script = "python -c 'import multiprocessing; print(multiprocessing.Manager().list([1]))'"
    assert harness.run({}, script, resources={"cache": harness.root / ("deep" * 20)}).output == "[1]\n"
