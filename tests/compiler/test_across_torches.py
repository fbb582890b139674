"""reuse = "torch": a header changes, as torch's do between versions, and the optimiser runs only if it matters."""

import re

import pytest

from gpuwheel.compiler.reuse.same_device_code import SAME_DEVICE_CODE

pytestmark = pytest.mark.compiler

NVCC = "nvcc -std=c++20 -c k.cu -o k.o"
SUM = "x[0] = y[0] + 1; x[1] = y[0] * 2;"
LOOP = "for (int i = 0; i < n; i++) x[i] += y[i];"
INLINE = "__device__ inline void f(float* x, float* y, int n)"

# For each case, a header with «the old text|the new text», and the kernel where the usual one will not do.
CHANGES_THE_KERNEL = {
    "unroll count": f"{INLINE} {{\n#pragma unroll «3|5»\n{LOOP} }}",
    "unroll by a constant": f"constexpr int kTimes = «3|5»;\n{INLINE} {{\n#pragma unroll kTimes\n{LOOP} }}",
    "unroll by a template": "template <int N> __device__ void g(float* x, float* y, int n) {\n"
    f"#pragma unroll N\n{LOOP} }}\n{INLINE} {{ g<«3|5»>(x, y, n); }}",
    "noinline": f"«|__noinline__» {INLINE} {{ {SUM} }}",
    "const attribute": "«|__attribute__((const))» __noinline__ __device__ inline float g(float* p) "
    f"{{ return atomicExch(p, 1.f); }}\n{INLINE} {{ *x = g(y) - g(y); }}",
    "overflow rule": f"{INLINE} {{ *x = int(«|unsigned»(n) + 7) > n; }}",
    "restrict": f"__device__ inline void f(float* «|__restrict__» x, float* «|__restrict__» y, int) {{ {SUM} }}",
    "restrict in a typedef": f"using P = float* «|__restrict__»;\n__device__ inline void f(P x, P y, int) {{ {SUM} }}",
    "assumption": f"{INLINE} {{ «|__builtin_assume(n > 0);» *x = n % 8; }}",
    "constant": f"constexpr float kGain = «1.5|2.5»;\n{INLINE} {{ *x = kGain; }}",
    "field order": f"struct S {{ float «a, b|b, a»; }};\n{INLINE} {{ ((S*)x)->a = 1; }}",
    "alignment": f"struct «|alignas(8)» S {{ float a, b; }};\n{INLINE} {{ *(S*)x = *(S*)y; }}",
    "packing": f"#pragma pack(«4|1»)\nstruct S {{ char c; float a; }};\n#pragma pack()\n{INLINE} {{ ((S*)x)->a = 1; }}",
    "enum's type": f"enum E : «signed|unsigned» char {{}};\n{INLINE} {{ *x = int(*(E*)y); }}",
    "table": f"__device__ const float kTable[] = {{1, «2|3»}};\n{INLINE} {{ *x = kTable[n]; }}",
    "line of an assert": f"#include <cassert>«|\n»\n{INLINE} {{ assert(n); }}",
    "unused variable": f"«|__device__ int spare;»\n{INLINE} {{ {SUM} }}",
    "launch bounds": f"#define BOUNDS __launch_bounds__(«64|128»)\n{INLINE} {{ {SUM} }}",
}
PRINTS = f'#include <cstdio>\n«|{{}}»\n{INLINE} {{{{ printf("%d", n); }}}}'.format
LEAVES_THE_KERNEL = {
    "host code and types": PRINTS("struct Other { int a; };\ninline int host() { return [] { return 1; }(); }"),
    "unused inline function": PRINTS('__device__ inline void a() { printf("a"); }'),
    "unused static function": PRINTS('static __device__ void a() { printf("a"); }\n__device__ void b() { a(); }'),
    "unused instantiation": PRINTS(
        'template <int> __device__ void a() { printf("a"); }\ntemplate __device__ void a<0>();'
    ),
    "function for the host": PRINTS('__host__ __device__ inline void a() { printf("a"); }\nvoid b() { a(); }'),
}
KERNEL = """
    #include "lib.h"
    #ifndef BOUNDS
    #define BOUNDS
    #endif
    __global__ void BOUNDS k(float* x, float* y, int n) { f(x, y, n); }
"""


def versions(header):
    return [{"k.cu": KERNEL, "lib.h": re.sub(r"«(.*?)\|(.*?)»", side, header, flags=re.S)} for side in (r"\1", r"\2")]


@pytest.mark.parametrize("cuda", ["13.0", pytest.param("12.8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CHANGES_THE_KERNEL)
def test_a_change_to_the_kernel_is_compiled(harness, case, cuda):
    old, new = versions(CHANGES_THE_KERNEL[case])
    harness.run(old, NVCC, reuse="torch", cuda=cuda)
    ran = harness.run(new, NVCC, reuse="torch", cuda=cuda).ran
    assert "cicc compute_90" in ran
    assert "ptxas sm_90" in ran  # so the PTX does differ


@pytest.mark.parametrize("cuda", ["13.0", pytest.param("12.8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", LEAVES_THE_KERNEL)
def test_a_change_that_no_kernel_reaches_is_not(harness, case, cuda):
    old, new = versions(LEAVES_THE_KERNEL[case])
    harness.run(old, NVCC, reuse="torch", cuda=cuda)
    second = harness.run_as_if_fresh(new, NVCC, reuse="torch", cuda=cuda)
    assert second.reason("cicc compute_90") == SAME_DEVICE_CODE


def test_each_architecture_has_its_own_fingerprint(harness):
    old, new = versions(f"{INLINE} {{ *x = 1;\n#if __CUDA_ARCH__ == 800\n*y = «1|2»;\n#endif\n}}")
    harness.run(old, NVCC, reuse="torch", archs="8.0 9.0")
    second = harness.run(new, NVCC, reuse="torch", archs="8.0 9.0")
    assert [step for step in second.ran if step.startswith("cicc")] == ["cicc compute_80"]


@pytest.mark.parametrize("flag", ["-lineinfo", "-G", "-rdc=true"])
def test_the_rule_is_off_where_more_than_the_kernels_is_kept(harness, flag):
    old, new = versions(LEAVES_THE_KERNEL["host code and types"])
    harness.run(old, f"{NVCC} {flag}", reuse="torch")
    assert "cicc compute_90" in harness.run(new, f"{NVCC} {flag}", reuse="torch").ran


def test_by_default_only_the_assembler_is_shared(harness):
    old, new = versions(LEAVES_THE_KERNEL["unused static function"])
    harness.run(old, NVCC)
    ran = harness.run(new, NVCC).ran
    assert "cicc compute_90" in ran
    assert "ptxas sm_90" not in ran
