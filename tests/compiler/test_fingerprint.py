"""The front end's output for one kernel, as two versions of a header make it."""

import pytest

from gpuwheel.compiler.reuse.fingerprint import reachable

KERNEL = b"__global__ void k(A *a, B *b){ int __cuda_local_var_%d_5_non_const___T%d = *a + *b; }"


def test_counters_typedef_chains_and_the_order_of_types_do_not_count():
    old = b"typedef unsigned U;\ntypedef U A;\ntypedef long B;\n" + KERNEL % (10, 1)
    new = b"typedef long B;\ntypedef unsigned A;\n" + KERNEL % (99, 3)
    assert reachable(old) == reachable(new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"typedef unsigned U;\ntypedef U A;", b"typedef int U;\ntypedef U A;"),
        (b"typedef int U __attribute__((aligned(8)));\ntypedef U A;", b"typedef int U;\ntypedef U A;"),
        (
            b"#pragma pack(1)\nstruct X {};\nstruct A {};\n#pragma pack()\nstruct Y {};\nstruct B {};",
            b"#pragma pack(1)\nstruct X {};\nstruct B {};\n#pragma pack()\nstruct Y {};\nstruct A {};",
        ),
    ],
)
def test_what_a_type_means_does(old, new):
    assert reachable(old + KERNEL % (1, 1)) != reachable(new + KERNEL % (1, 1))
