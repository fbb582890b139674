"""Steps with identical input are reused, and no others."""

import os
import time

import pytest

pytestmark = pytest.mark.compiler

NVCC = "nvcc -c k.cu -o k.o"
# Only files of some age let the launcher skip the preprocessor the next time.
GXX = "sleep 0.2; g++ -Ifirst -Isecond -c k.cpp -o k.o"
KERNEL = {"k.cu": '#include "scale.h"\n__global__ void k(float* x) { *x *= kScale; }', "scale.h": "#define kScale 2"}


def test_a_rebuild_in_another_folder_compiles_nothing(harness):
    first, second = harness.run(KERNEL, NVCC), harness.run(KERNEL, NVCC, python="3.13")
    assert first.ran == ["cicc compute_90", "cudafe++", "fatbinary", "host", "ptxas sm_90"]
    assert second.ran == []
    assert second.digest() == first.digest()


@pytest.mark.parametrize(
    "include", ["", "#include <cub/util_type.cuh>\n__global__ void c(cub::NullType*) {}"], ids=["plain", "cub"]
)
def test_one_more_architecture_compiles_only_that_one(harness, include):
    files = {"k.cu": f"{include}\n__global__ void k(int* x) {{ *x = 1; }}"}
    harness.run(files, NVCC, archs="9.0")
    more = harness.run_as_if_fresh(files, NVCC, archs="8.0 9.0")
    assert [step for step in more.ran if step.startswith("cicc")] == ["cicc compute_80"]
    assert more.targets() == "8.0;9.0"


def test_explains_which_input_differs(harness):
    harness.run(KERNEL, NVCC)
    edited = harness.run(KERNEL | {"scale.h": "#define kScale 3"}, NVCC)
    assert edited.reason("cicc compute_90") == "changed: src/scale.h"
    assert edited.reason("ptxas sm_90") == "changed: the PTX"
    assert "the flags (-v)" in harness.run(KERNEL, NVCC + " -Xptxas=-v").reason("ptxas sm_90")


def test_two_calls_that_need_one_step_run_it_once(harness):
    script = "nvcc -c k.cu -o k.o & nvcc -c k.cu -o k.o; wait"
    assert len(harness.run(KERNEL, script).ran) == 5


VALUE = "int value() { return VALUE; }"
CHANGES = {
    "a new header hides an old one": (
        {"k.cpp": f"#include <v.h>\n{VALUE}", "second/v.h": "#define VALUE 1"},
        {"first/v.h": "#define VALUE 2"},
    ),
    "a new header beside the one that includes it": (
        {"k.cpp": f'#include "sub/a.h"\n{VALUE}', "sub/a.h": '#include "v.h"', "second/v.h": "#define VALUE 1"},
        {"sub/v.h": "#define VALUE 2"},
    ),
    "a new header hides one of the toolchain": (
        {"k.cpp": "#include <climits>\nint value() { return INT_MAX; }"},
        {"first/climits": "#define INT_MAX 7"},
    ),
    "a new header answers __has_include": (
        {"k.cpp": f"#if __has_include(<v.h>)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n{VALUE}"},
        {"second/v.h": ""},
    ),
    "a header whose name is put together by macros": (
        {
            "k.cpp": f"#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#include NAME(v)\n{VALUE}",
            "second/v.h": "#define VALUE 1",
        },
        {"first/v.h": "#define VALUE 2"},
    ),
    "a header that __has_include asks for by a name that macros put together": (
        {
            "k.cpp": "#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#if __has_include(NAME(v))\n"
            f"#define VALUE 2\n#else\n#define VALUE 1\n#endif\n{VALUE}"
        },
        {"first/v.h": ""},
    ),
    "the same tokens on another line": (
        {"k.cpp": "int value() { return __builtin_LINE(); }"},
        {"k.cpp": "\n/**/\nint value() { return __builtin_LINE(); }"},
    ),
    "data that the assembler reads": (
        {"k.cpp": 'asm(".section .rodata\\n.incbin \\"table.bin\\"\\n.text");', "table.bin": b"old"},
        {"table.bin": b"new"},
    ),
    "a new header hides the one that gcc includes by itself": (
        {"k.cpp": f"#ifndef VALUE\n#define VALUE 1\n#endif\n{VALUE}"},
        {"first/stdc-predef.h": "#define VALUE 2"},
    ),
    "a new header answers a __has_include that is split over lines": (
        {"k.cpp": f"#if __has_inc\\\nlude(/**/<v>)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n{VALUE}"},
        {"second/v": ""},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_a_list_of_dependencies_would_miss(harness, change):
    files, changed = CHANGES[change]
    before = harness.run(files, GXX)
    assert harness.run_as_if_fresh(files | changed, GXX).digest() != before.digest()


def test_flags_that_change_overflow_are_part_of_the_key(harness):
    files = {"k.cpp": "bool grows(int x) { return x + 1 > x; }"}
    assert harness.run(files, f"{GXX} -O2").digest() != harness.run(files, f"{GXX} -O2 -fwrapv").digest()


def test_the_time_of_a_file_is_not_taken_from_an_earlier_build(harness):
    files = {"k.cpp": "const char* stamp = __TIMESTAMP__;"}
    for year in (2001, 2002):
        done = harness.run(files, f"touch -d {year}-06-01 k.cpp; {GXX}")
        assert str(year).encode() in (done.folder / "k.o").read_bytes()


def test_a_header_that_is_rewritten_within_one_run_is_read_again(harness):
    script = f"{GXX}; cp k.o before.o; touch -r v.h stamp; echo '#define VALUE 2' > v.h; touch -r stamp v.h; {GXX}"
    done = harness.run({"k.cpp": f'#include "v.h"\n{VALUE}', "v.h": "#define VALUE 1\n"}, script)
    assert done.digest() != done.digest("before.o")


EVERY_NAME = {
    "k.cu": """
        #include <cassert>
        #include <cstdio>
        #include "inc/where.cuh"
        namespace { __global__ void hidden(int* x) { assert(*x); printf("%s %s", __FILE__, where()); } }
        template <class F> __global__ void apply(F f) { f(); }
        static void launch() { hidden<<<1, 1>>>(nullptr); apply<<<1, 1>>>([] __device__() {}); }
        static auto kept [[gnu::used]] = launch;
        static const char* built [[gnu::used]] = __DATE__ " " __TIME__ " " __FILE__;
    """,
    "inc/where.cuh": "__device__ inline const char* where() { return __FILE__; }",
}


@pytest.mark.parametrize("cuda", ["12.8", "13.0"])
@pytest.mark.parametrize("flags", ["", "-lineinfo -g", "-rdc=true"])
def test_an_object_holds_no_trace_of_folder_time_or_process(harness, cuda, flags):
    script = f'nvcc --extended-lambda {flags} -I"$PWD" -c "$PWD/k.cu" -o k.o'
    first = harness.run(EVERY_NAME, script, mode="fresh", cuda=cuda)
    second = harness.run(EVERY_NAME, f"touch -d 2001-01-01 k.cu; {script}", mode="fresh", cuda=cuda)
    assert len(first.ran) == 5
    assert first.digest() == second.digest()
    assert os.fsencode(harness.root) not in (first.folder / "k.o").read_bytes()
    assert time.strftime("%Y ").encode() not in (first.folder / "k.o").read_bytes()


@pytest.mark.parametrize(
    "script",
    [
        "nvcc -Xcompiler=-fPIC -dc k.cu -o in.o; nvcc -dlink in.o -L$CUDA_HOME/lib64 -o k.o",
        "nvcc -Xcompiler=-fPIC -dc k.cu -o in.o; nvcc -shared in.o -L$PWD -Xlinker '-rpath,\\$ORIGIN' -o k.o",
        "g++ -fstack-usage -c $PWD/k.cpp -o k.o",
    ],
    ids=["device link", "link by nvcc", "whole compile"],
)
def test_nor_does_what_the_real_compiler_makes(harness, script):
    files = {"k.cu": "__global__ void k() {}", "k.cpp": "const char* name = __FILE__;"}
    assert len({harness.run(files, f"{script}; strip --strip-unneeded k.o").digest() for _ in range(2)}) == 1


def test_a_marked_fall_through_does_not_keep_a_file_from_the_store(harness):
    files = {"k.cpp": "int f(int x) { switch (x) { case 1: x++; // fall through\n case 2: x++; } return x; }"}
    assert harness.run(files, f"{GXX} -Wextra -Werror").ran == ["host"]


PRIVATE = (
    "namespace { template <int> __attribute__((noinline)) int own() { return N; } }\nint NAME() { return own<0>(); }"
)
MAIN = '#include <cstdio>\nint one(), two();\nint main() { printf("%d %d", one(), two()); }'


@pytest.mark.parametrize(
    "script",
    [
        "nvcc -c a/k.cu -o a.o; nvcc -c b/k.cu -o b.o",
        "cd a; nvcc -c k.cu -o k.o; cd ../b; nvcc -c k.cu -o k.o; cd ..; mv a/k.o a.o; mv b/k.o b.o",
        "nvcc -DN=1 -DNAME=one -c k.cu -o k.o; mv k.o a.o; nvcc -DN=2 -DNAME=two -c k.cu -o k.o; mv k.o b.o",
        "cp a/k.cu g.cu; nvcc -c g.cu -o k.o; mv k.o a.o; cp b/k.cu g.cu; nvcc -c g.cu -o k.o; mv k.o b.o",
    ],
    ids=["one name in two folders", "one command in two folders", "one file twice", "one generated name twice"],
)
def test_the_private_functions_of_two_objects_stay_apart(harness, script):
    files = {"k.cu": PRIVATE, "main.cpp": MAIN}
    files["a/k.cu"], files["b/k.cu"] = (
        f"#define N {n}\n#define NAME {s}\n{PRIVATE}" for n, s in ((1, "one"), (2, "two"))
    )
    assert harness.run(files, f"{script}; nvcc a.o b.o main.cpp -o main; ./main").output == "1 2"
