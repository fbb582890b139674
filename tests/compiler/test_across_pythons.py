"""What is shared between Pythons although the text differs, and what must not be."""

import pybind11
import pytest

from gpuwheel.compiler.reuse.same_own_text import SAME_OWN_TEXT

pytestmark = pytest.mark.compiler

GXX = "g++ -O2 $PYINC -Ivendor -c k.cpp -o k.o"
BY_ACCIDENT = "#include <Python.h>\n"


def test_a_file_that_does_not_use_python_is_compiled_once(harness):
    files = {"k.cu": BY_ACCIDENT + '__global__ void k() { printf("Please tell PyTorch"); }'}
    first = harness.run(files, "nvcc $PYINC -c k.cu -o k.o")
    second = harness.run_as_if_fresh(files, "nvcc $PYINC -c k.cu -o k.o", python="3.14t")
    assert second.ran == []
    assert second.digest() == first.digest()


def test_nor_does_it_matter_that_the_file_uses_what_pythons_headers_include(harness):
    files = {"k.cpp": BY_ACCIDENT + 'long size() { struct stat s; stat(".", &s); return abs(s.st_size) + time(0); }'}
    harness.run(files, GXX)
    assert harness.run_as_if_fresh(files, GXX, python="3.13").ran == []


def test_exact_reuse_keeps_the_real_headers(harness):
    files = {"k.cpp": BY_ACCIDENT + "int one() { return 1; }"}
    harness.run(files, GXX, reuse="exact")
    assert harness.run(files, GXX, reuse="exact", python="3.13").ran == ["host"]


def program(declarations, expression):
    return f'{BY_ACCIDENT}{declarations}\nint main() {{ printf("%g", (double)({expression})); }}'


IS_COMPLETE = (
    "template <class T> auto size_of(int) -> decltype(sizeof(T)) { return sizeof(T); }\n"
    "template <class T> size_t size_of(long) { return 0; }"
)
# Each prints the same with and without the stand-ins only if gpuwheel notices that Python matters to it.
TIED = {
    "a version test": program("#if PY_VERSION_HEX >= 0x030d0000\n#define N 13\n#else\n#define N 12\n#endif", "N"),
    "a version as a value": program("", "PY_MINOR_VERSION"),
    "a macro of pyconfig.h": program("#ifdef HAVE_FORK\n#define N 1\n#else\n#define N 0\n#endif", "N"),
    "a header that only Python has": program(
        "#if __has_include(<cpython/pyatomic.h>)\nint n = 1;\n#else\nint n;\n#endif", "n"
    ),
    "the size of an object": program("", "sizeof(PyTypeObject)"),
    "a layout in a vendor's header": program("#include <boxed.h>", "sizeof(Boxed)"),
    "a type of Python with a plain name": program("", "sizeof(_typeobject)"),
    "an overload that Python's includes bring": program("", "abs(-1.5)"),
    "a header that Python includes": program("", "sizeof(pthread_key_t) + sizeof(timeval)"),
    "a type that every Python's includes complete": program(IS_COMPLETE, "size_of<struct stat>(0)"),
    "a type that only some Pythons' includes complete": program(IS_COMPLETE, "size_of<struct itimerval>(0)"),
    "a type that Python completes": program(IS_COMPLETE, "size_of<struct _object>(0)"),
    "a function that only some Pythons' includes declare": program(
        "template <class T> auto has(T t) -> decltype(gettimeofday(t, nullptr)) { return 1; }\n"
        "int has(...) { return 0; }",
        "has((timeval*)nullptr)",
    ),
    "a typedef of Python that hides a function": program(
        "namespace lib { struct C { operator unsigned() { return 55; } }; int digit(C) { return 7; } }",
        "digit(lib::C{})",
    ),
    "a type that a feature macro picks": program("#include <typeinfo>", "strlen(typeid(fpos_t).name())"),
}


@pytest.mark.parametrize("case", TIED)
def test_a_file_that_depends_on_python_behaves_as_with_the_real_headers(harness, case):
    files = {"k.cpp": TIED[case], "vendor/boxed.h": "struct Boxed { PyTypeObject head; int value; };"}
    script = f"{GXX}; g++ k.o -o main; ./main"
    for python in ("3.12", "3.14t"):
        real = harness.run(files, script, python=python, reuse="exact", mode="fresh").output
        assert harness.run(files, script, python=python).output == real


def test_the_stand_ins_add_no_overload_that_the_limited_api_leaves_out(harness):
    """With <stdlib.h>, div(long, long) would give a larger result."""
    files = {"k.cpp": program("#include <cstdio>\n#include <cstdlib>", "sizeof(div(1L, 1L))")}
    assert harness.run(files, f"{GXX} -DPy_LIMITED_API=0x030b0000; g++ k.o -o main; ./main").output == "8"


def test_a_failure_without_python_is_remembered(harness):
    files = {"k.cpp": BY_ACCIDENT + "int size() { return sizeof(_typeobject); }"}
    harness.run(files, GXX)
    assert [step.reused for step in harness.run(files, GXX).steps] == [True]


def test_an_unused_include_of_pybind11_is_not_shared(harness):
    """g++ keeps code of pybind11 that calls into one Python, even if nothing uses it."""
    files = {"k.cpp": "#include <pybind11/pytypes.h>\nint one() { return 1; }"}
    script = f"g++ $PYINC -I{pybind11.get_include()} -c k.cpp -o k.o"
    harness.run(files, script)
    assert harness.run(files, script, python="3.13").ran == ["host"]


# The real pybind11 takes half a minute for each of these. What the rule sees of it is its folder and its macro.
SMALL_PYBIND11 = """
    #include <Python.h>
    namespace pybind11 { struct instance { PyTypeObject head; }; struct module_ { void def(void (*)()); }; }
    #define PYBIND11_MODULE(name, m) void init(pybind11::module_&); \\
        extern "C" int PyInit_##name() { return PY_MINOR_VERSION; } void init(pybind11::module_& m)
"""
KERNEL = """
#include <pybind11/pybind11.h>
template <int N> __global__ void k(int* x) { *x = N; }
template <int N> void launch() { k<N><<<1, 1>>>(nullptr); }
"""
ARCHS = "8.0 9.0"


def with_bindings(code):
    return {"k.cu": f"{KERNEL}{code}\n", "include/pybind11/pybind11.h": SMALL_PYBIND11}


def module(argument):
    return f"PYBIND11_MODULE(ext, m) {{\n  m.def(&launch<{argument}>);\n}}"


def ciccs(done):
    return [step for step in done.ran if step.startswith("cicc")]


@pytest.mark.parametrize("include", ["include", pytest.param(pybind11.get_include(), marks=pytest.mark.slow)])
def test_a_file_with_bindings_runs_cicc_for_one_architecture(harness, include):
    files = with_bindings(module(1) if include == "include" else module(1).replace("def(", 'def("launch", '))
    script = f"nvcc $PYINC -I{include} -c k.cu -o k.o"
    harness.run(files, script, archs=ARCHS)
    second = harness.run_as_if_fresh(files, script, archs=ARCHS, python="3.13")
    assert ciccs(second) == ["cicc compute_90"]
    assert second.reason("cicc compute_80") == SAME_OWN_TEXT


def test_what_a_fingerprint_found_never_serves_the_default_level(harness):
    files, script = with_bindings(module(1)), "nvcc $PYINC -Iinclude -c k.cu -o k.o"
    harness.run(files, script, archs=ARCHS, reuse="torch")
    assert ciccs(harness.run(files, script, archs=ARCHS, python="3.13", reuse="torch")) == []
    assert ciccs(harness.run(files, script, archs=ARCHS, python="3.13")) == ["cicc compute_80", "cicc compute_90"]


def test_a_library_that_changes_for_one_architecture_is_compiled_again(harness):
    script = "nvcc $PYINC -Iinclude -c k.cu -o k.o"
    for value in (1, 2):
        files = with_bindings(module(1))
        files["include/pybind11/pybind11.h"] += f"#if __CUDA_ARCH__ == 800\n__device__ int value = {value};\n#endif"
        assert "cicc compute_80" in harness.run(files, script, archs=ARCHS).ran


DEVICE_CODE_DIFFERS = {
    "a type of pybind11 picks the kernel": module("sizeof(pybind11::instance)"),
    "a type of Python picks the kernel": module("sizeof(PyTypeObject)"),
    "a version picks the kernel": module("PY_MINOR_VERSION"),
    "a version test for one architecture": "#if PY_MINOR_VERSION > 12 && __CUDA_ARCH__ == 800\n__device__ int extra;\n"
    f"#endif\n{module(1)}",
    "a size that only one architecture uses": "__global__ void sized(int* x) {\n#if __CUDA_ARCH__ == 800\n"
    f"*x = sizeof(pybind11::instance);\n#endif\n}}\n{module(1)}",
}


@pytest.mark.parametrize("case", DEVICE_CODE_DIFFERS)
def test_device_code_that_python_decides_is_compiled_again(harness, case):
    files, script = with_bindings(DEVICE_CODE_DIFFERS[case]), "nvcc $PYINC -Iinclude -c k.cu -o k.o"
    harness.run(files, script, archs=ARCHS)
    second = harness.run(files, script, archs=ARCHS, python="3.14t")
    assert ciccs(second) == ["cicc compute_80", "cicc compute_90"]
    assert "ptxas sm_80" in second.ran  # so the PTX does differ
