"""A call means the same through the launcher as it does to the plain compiler."""

import pytest

pytestmark = pytest.mark.compiler

PRINTS = '\n#include <stdio.h>\nint main() { printf("%d\\n", (int)(V)); }\n'
RUN = "; g++ k.o -o k; ./k"
SIZE = {"k.cpp": f"#define V sizeof(N){PRINTS}"}
EMPTY = {"k.cpp": "int main() {}", "k.cu": "__global__ void k() {}"}
FILE_NAME = {"k.cpp": '#include <stdio.h>\nint main() { printf("%s %s", __FILE__, __builtin_FILE()); }'}
SM_90 = "-gencode=arch=compute_90,code=sm_90"

CALLS = {
    "#pragma GCC target in C": (
        {"k.c": f'#pragma GCC target("avx2")\n#ifdef __AVX2__\n#define V 1\n#else\n#define V 0\n#endif{PRINTS}'},
        f"gcc -c k.c{RUN}",
    ),
    "#pragma GCC optimize in C": (
        {"k.c": f'_Pragma("GCC optimize(2)")\n#ifdef __OPTIMIZE__\n#define V 1\n#else\n#define V 0\n#endif{PRINTS}'},
        f"gcc -c k.c{RUN}",
    ),
    "a column": (
        {"k.cpp": f"#include <source_location>\nint   V   =   std::source_location::current().column();{PRINTS}"},
        f"g++ -std=c++20 -c k.cpp{RUN}",
    ),
    "directives in a raw string": (
        {
            "k.cpp": '#include <stdio.h>\nchar q = \'"\'; const char *no = "R", *s = u8R"x(\n#include <a.h>\n'
            '# 1 "a.h"\n)")x" R"(\n#include "b.h"\n)";\nint main() { puts(s); }'
        },
        f"g++ -c k.cpp{RUN}",
    ),
    "a raw string after a string that ends in R": (
        {"k.cpp": '#include <stdio.h>\nint main() { printf("%s%s", "VECTOR",R"(\n#include <a.h>\n)"); }'},
        f"g++ -c k.cpp{RUN}",
    ),
    "#pragma GCC target in C++": (
        {"k.cpp": f'#pragma GCC target("avx2")\n#ifdef __AVX2__\n#define V 1\n#else\n#define V 0\n#endif{PRINTS}'},
        f"g++ -c k.cpp{RUN}",
    ),
    "quotes in a variable of nvcc": (SIZE, f"NVCC_APPEND_FLAGS='-DN=\"1 2\"' nvcc -c k.cpp -o k.o{RUN}"),
    "quotes that only nvcc can read": (SIZE, f'NVCC_PREPEND_FLAGS=\'-DN=1 -DX="a\\"b"\' nvcc -c k.cpp -o k.o{RUN}'),
    "escaped quotes in an options file": (SIZE | {"o": r"-DN=\"12\""}, f"nvcc -optf o -c k.cpp -o k.o{RUN}"),
    "twice escaped quotes there": (SIZE | {"o": r"-DN=\\\"12\\\""}, f"nvcc -optf o -c k.cpp -o k.o{RUN}"),
    "single quotes there": (SIZE | {"o": "-optf p", "p": "-DN='1'"}, f"nvcc -optf o -c k.cpp -o k.o{RUN}"),
    "quotes in gcc's @file": (SIZE | {"o": "@p", "p": r"""'-DN="\\n\t"'"""}, f"g++ @o -c k.cpp{RUN}"),
    "a word that nvcc's shell expands": (
        {"k.cpp": f"#include <v.h>{PRINTS}", "inc/v.h": "#define V 1", "i?c/v.h": "#define V 2"},
        f"nvcc -Xcompiler '-I i[n]c' -c k.cpp -o k.o{RUN}",
    ),
    "/dev/stdin": ({}, "echo 'not C' | gcc -x c /dev/stdin -c -o k.o 2>/dev/null || echo refused"),
    "another descriptor": (SIZE, f"echo '#define N 1L' | g++ -include /dev/fd/3 -c k.cpp 3<&0{RUN}"),
    "a header on standard input": (
        {"k.cpp": f'#define V 1\n#include "/dev/stdin"{PRINTS}'},
        f"printf '#undef V\\n#define V 2\\n' | g++ -c k.cpp{RUN}",
    ),
    "a pipe": (SIZE, f"mkfifo p.cpp; cat k.cpp >p.cpp & g++ -DN=1 -c p.cpp -o k.o{RUN}"),
    "an object on standard output": (EMPTY, "g++ -S k.cpp -o /dev/stdout | grep -c main:"),
    "an output that is a link": (EMPTY, "ln -s elsewhere.o k.o; g++ -c k.cpp; ls"),
    "an output that is the input": (EMPTY, "g++ -c k.cpp -o k.cpp 2>/dev/null || cat k.cpp"),
    "a program that would replace its source": (EMPTY, "g++ k.cpp -o ./k.cpp 2>/dev/null || cat k.cpp"),
    "an output that is a folder": (EMPTY, "for o in . out/; do g++ -MD -c k.cpp -o $o 2>/dev/null || echo no; done"),
    "the caller's own folder": (EMPTY, "g++ -c k.cpp -o /proc/self/cwd/x.o; ls"),
    "more objects than fit on a command line": (
        EMPTY | {"e.c": "", "o": f"{'./' * 1000}e.o " * 1500},
        "gcc -c e.c k.cpp; g++ k.o @o -o k; ls",
    ),
    "two inputs of a device link with one name": (
        {f"{name}/k.cu": f"__device__ void {name}() {{}}" for name in "xy"},
        f"for d in x y; do nvcc {SM_90} -rdc=true -ptx $d/k.cu -o $d/k.ptx; done; nvcc {SM_90} -dlink ?/k.ptx; ls",
    ),
    "dependencies without system headers": (
        {"k.cpp": '#include <stdio.h>\n#include "a.h"\n#include <b.h>', "a.h": "", "system/b.h": ""},
        "for run in 1 2; do sleep 0.2; g++ -isystem system -MMD -c k.cpp; xargs <k.d | tr -d '\\n ' ; done",
    ),
    "a header that is a system header only once": (
        {"k.cpp": '#include <b.h>\n#include "./system/b.h"', "system/b.h": ""},
        "g++ -isystem system -MMD -c k.cpp; grep -l b.h k.d",
    ),
    "a flag without its value": (EMPTY, "g++ -c k.cpp -o 2>/dev/null || echo refused"),
    "an equals sign in a value": (EMPTY, "g++ -c k.cpp -o=k.o; ls"),
    "long names of flags": (EMPTY, "g++ --compile k.cpp --output=other.o; ls"),
    "side outputs of a compile and link": (EMPTY, "g++ --coverage -fstack-usage k.cpp -o k; ./k; ls"),
    "an error in one of several files": (EMPTY | {"bad.cpp": "?"}, "g++ -c bad.cpp k.cpp 2>/dev/null || ls"),
    "the project's macro map": (FILE_NAME, f"g++ -fmacro-prefix-map=$PWD/= -c $PWD/k.cpp{RUN}"),
    "the project's file map": (FILE_NAME, f"g++ -ffile-prefix-map=$PWD=. -c $PWD/k.cpp{RUN}"),
    "its map in a whole compile": (FILE_NAME, f"g++ -fstack-usage -fmacro-prefix-map=$PWD=. -c $PWD/k.cpp{RUN}"),
    "its map under nvcc": (FILE_NAME, f"nvcc -Xcompiler -fmacro-prefix-map=$PWD=. -c $PWD/k.cpp -o k.o{RUN}"),
    "the host compiler's dependency file": (EMPTY, "nvcc -Xcompiler -MD,-MF,x.d -c k.cu; ls"),
    "nvcc's dependency file": (EMPTY, "mkdir o; nvcc -MD -c k.cpp -o o/x.cpp.o; ls . o; grep -o '^[^ :]*' o/*.d"),
    "a dependency file by a variable": (EMPTY, "DEPENDENCIES_OUTPUT=x.d g++ -c k.cpp; cat x.d"),
    "nvcc made to preprocess": (EMPTY, "nvcc -Xcompiler -E -c k.cpp -o k.o; tail -1 k.o"),
    "making a precompiled header": ({"x.h": ""}, "g++ x.h; gcc -x c-header x.h -o other.gch; ls"),
    "nvcc's own warning": (EMPTY, "nvcc -std=c++17 -std=c++20 -c k.cu"),
    "nvcc's own warning in a link": (EMPTY, f"nvcc -c k.cpp; nvcc {SM_90} -O1 -O2 k.o -o k"),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_launcher_prints_what_the_plain_compiler_prints(harness, call):
    files, script = CALLS[call]
    wanted = harness.run(files, script, plain=True).output
    assert wanted
    assert harness.run(files, script).output == wanted


@pytest.mark.parametrize(
    "call",
    [
        "directives in a raw string",
        "twice escaped quotes there",
        "the project's file map",
        "nvcc's own warning",
        "#pragma GCC target in C++",
    ],
)
def test_and_these_are_still_reused(harness, call):
    first, second = (harness.run(*CALLS[call]) for _ in range(2))
    assert "host" in first.ran
    assert second.ran == []
    assert second.output == first.output


def test_a_link_of_more_objects_than_fit_on_nvlinks_command_line(harness):
    """nvcc moves them into a file, with the -L folders that must not reach the GPU code."""
    files = {"f.cu": "__device__ int f() { return 1; }", "e.cpp": ""}
    files["k.cu"] = "__device__ int f();\n__global__ void k(int* x) { *x = f(); }"
    script = f"""
        nvcc -dc f.cu; nvcc -dc k.cu -o in.o; g++ -c e.cpp; mkdir 'my lib' many; ar rcD 'my lib/libf.a' f.o
        for i in $(seq 100); do ln e.o many/{"x" * 100}$i.o; done
        nvcc -dlink many/*.o in.o -L$PWD '-Lmy lib' -lf -o k.o; strip --strip-unneeded k.o
    """
    first, second = (harness.run(files, script) for _ in range(2))
    assert first.targets() == "9.0"
    assert first.digest() == second.digest()


def test_clang_still_expands_a_macro_in_pragma_pack(harness):
    files = {"k.hip": "#define N 1\n#pragma pack(push, N)\nstruct S { char c; int i; };\nchar data[sizeof(S)] = {1};"}
    script = "hipcc -nogpuinc -c k.hip; nm -S k.o | grep ' data$'"
    assert " 0000000000000005 " in harness.run(files, script, cuda=[], rocm="6.3", archs="gfx90a").output
