"""The comparison of host code, which --verify-cache makes, ignores only what cannot matter."""

import pytest

from gpuwheel.compiler.reuse.host_code import first_difference

ASSEMBLY = """
.LC0:
\t.string\t"hello"
\t.weak\tbase
base:
.L2:
\tleaq\t.LC0(%rip), %rax
\tjmp\t.L2
\t.weak\tcomplete
\t.set\tcomplete,base
\t.globl\tmain
main:
\tcall\tcomplete
"""


def difference(other):
    return first_difference(ASSEMBLY.encode(), other.encode())


def test_numbers_aliases_and_unused_functions_are_no_difference():
    assert difference(ASSEMBLY.replace(".L2", ".L70").replace(".LC0", ".LC9")) is None
    assert difference(ASSEMBLY.replace("base:", "complete:").replace("complete,base", "base,complete")) is None
    assert difference(ASSEMBLY + "unused:\n\tret\n") is None


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("hello", "other", "complete"),
        ("call\tcomplete", "call\tbase", "main"),
        ("\t.set\tcomplete,base", "", "complete"),
        ("main:", "main:\n\t.globl\tmore\nmore:", "more"),
    ],
)
def test_anything_that_is_used_is_compared(old, new, named):
    assert difference(ASSEMBLY.replace(old, new)) == named
