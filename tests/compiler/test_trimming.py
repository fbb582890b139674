"""When a file is trimmed, what is said about it, and what happens if trimming goes wrong.

The cell has a tiny library in torch's place. test_trimming_torch.py uses the real one.
"""

from dataclasses import replace

import pytest

from gpuwheel.compiler.reuse import trimmed_headers
from gpuwheel.compiler.trim.trim import trim

pytestmark = pytest.mark.compiler

OPERATOR_LISTS = ("Functions", "NativeFunctions", "MethodOperators", "Operators", "RedispatchFunctions")
LIBRARY = {
    "torch/include/torch/all.h": "#include <ATen/Functions.h>\n#include <ATen/Operators.h>\n",
    "torch/include/torch/extension.h": "#include <torch/all.h>\n#include <Python.h>\n",
    **{f"torch/include/ATen/{name}.h": "" for name in OPERATOR_LISTS},
    **{f"torch/include/torch/{name}.h": "" for name in ("data", "nn", "optim")},
    "torch/include/ATen/Operators.h": "namespace at { inline int unused() { return 0; } }\n",
    "torch/include/ATen/Functions.h": """
        #define ONLY_WITH_FUNCTIONS 7
        namespace at {
        constexpr int pick(long) { return 2; }
        constexpr int pick(int) { return 1; }
        inline int twice() { return 2 * pick(0); }
        static int started = twice();
        }
    """,
}
INSTALL = 'SITE=$(echo $VIRTUAL_ENV/lib/python*/site-packages); mv torch $SITE; I="-I$SITE/torch/include $PYINC"\n'
HOST = INSTALL + "g++ $I -O2 $FLAGS -MMD -c k.cpp -o k.o; g++ k.o -o main; ./main"
CUDA = INSTALL + "nvcc $I -c k.cu -o k.o"
KERNEL = "#include <torch/all.h>\nconstexpr int n = at::pick(0);\n__global__ void k(int* x) { *x = n; }"


def printing(expression, before=""):
    source = f'#include <torch/extension.h>\n{before}\nint main() {{ printf("%d", {expression}); }}'
    return {**LIBRARY, "k.cpp": source}


@pytest.fixture
def without(monkeypatch):
    """Makes the trimming wrong, by also leaving out some text."""

    def leave_out(text):
        def wrong_trim(whole):
            trimmed = trim(whole)
            return replace(trimmed, text=trimmed.text.replace(text.encode(), b""))

        monkeypatch.setattr(trimmed_headers, "trim", wrong_trim)

    return leave_out


def test_a_file_is_trimmed_in_the_same_way_for_every_python_and_without_the_cache(harness):
    files = printing("at::pick(0)")
    first = harness.run(files, HOST)
    (report,) = first.trimmed
    assert (first.output, report.headers, report.headers_left_out) == ("1", 2, 1)
    assert 0 < report.size_left_out < report.size
    second = harness.run_as_if_fresh(files, HOST, python="3.13")
    assert (second.ran, second.digest()) == ([], first.digest())
    # Only the preview shows what another Python's headers do, and it names them as dependencies.
    assert second.commands.count("preprocess") == 1
    dependencies = (second.folder / "k.d").read_text()
    assert "python3.13/Python.h" in dependencies
    assert "torch/include/ATen/Functions.h" in dependencies
    assert "stand_ins" not in dependencies


def test_the_preview_hides_no_macro_of_python_or_torch(harness):
    tests_python = printing("N", "#if PY_MINOR_VERSION == 12\n#define N 12\n#else\n#define N 0\n#endif")
    assert harness.run(tests_python, HOST).output == "12"
    assert harness.run(printing("ONLY_WITH_FUNCTIONS"), HOST).output == "7"
    assert harness.run(printing("ONLY_WITH_FUNCTIONS"), HOST, python="3.13").ran == []


@pytest.mark.parametrize(
    ("keys", "flags", "reason"),
    [
        ({"trim_headers": False}, "", "`trim-headers` is off"),
        ({"reuse": "exact"}, "", '`reuse` is "exact"'),
        ({}, "-fkeep-inline-functions", "-fkeep-inline-functions asks for unused code too"),
    ],
)
def test_it_says_why_it_kept_all_headers(harness, without, keys, flags, reason):
    without("constexpr int pick(int) { return 1; }")
    done = harness.run(printing("at::pick(0)"), f"FLAGS={flags}\n{HOST}", **keys)
    assert done.output == "1"
    assert [(report.reason, report.size_left_out) for report in done.trimmed] == [(reason, 0)]


def test_a_fault_in_trimming_does_not_fail_the_build(harness, monkeypatch):
    def faulty_trim(text):
        raise IndexError

    monkeypatch.setattr(trimmed_headers, "trim", faulty_trim)
    done = harness.run(printing("at::pick(0)"), HOST)
    assert done.output == "1"
    assert done.trimmed[0].reason.startswith("gpuwheel could not read them (IndexError")


def test_it_falls_back_to_all_headers_and_remembers_that(harness, without):
    without("inline int twice() { return 2 * pick(0); }")
    first = harness.run(printing("at::pick(0)"), HOST)
    assert (first.output, first.trimmed[0].reason) == ("1", "it does not compile with fewer")
    assert [name for name in first.commands if name in ("host", "g++")] == ["host", "host"]
    second = harness.run(printing("at::pick(0)"), HOST)
    assert (second.output, second.ran, second.digest()) == ("1", [], first.digest())
    assert "host" not in second.commands


def test_it_falls_back_if_the_error_looks_like_the_files_own(harness, without):
    without("inline int unused() { return 0; }")
    done = harness.run(printing("at::unused()"), HOST)
    assert (done.output, done.ran) == ("0", ["host"])


def test_a_file_with_an_error_is_compiled_only_once_with_all_headers(harness):
    done = harness.run(printing("at::misspelt()"), HOST, status=1)
    assert [name for name in done.commands if name != "preprocess"] == ["host", "g++"]
    assert 'printf("%d", at::misspelt());' in done.output  # Only the real compiler quotes the line.


def test_verifying_accepts_what_is_right(harness):
    assert harness.run(printing("at::pick(0)"), HOST, mode="verify").output == "1"
    assert "untrimmed ptxas sm_90" in harness.run({**LIBRARY, "k.cu": KERNEL}, CUDA, mode="verify").ran


@pytest.mark.parametrize(
    ("text", "named"),
    [("constexpr int pick(int) { return 1; }", ""), ("static int started = twice();", ".init_array")],
)
def test_verifying_finds_other_host_code(harness, without, text, named):
    without(text)
    output = harness.run(printing("at::pick(0)"), HOST, mode="verify", status=1).output
    assert f"k.cpp: its host code differs when torch's headers are trimmed: {named}" in output


def test_verifying_finds_another_kernel(harness, without):
    without("constexpr int pick(int) { return 1; }")
    output = harness.run({**LIBRARY, "k.cu": KERNEL}, CUDA, mode="verify", status=1).output
    assert "k.cu: its kernels differ when torch's headers are trimmed" in output
