"""A probe that the project can do without gives no remedy, and is not blamed."""

import pytest
from support.failed_try import remedy_for
from support.files import write_files
from support.projects import tiny

from gpuwheel.build.diagnose import diagnose
from gpuwheel.build.switches.probes import failed_for_want_of_a_gpu


def no_header(file, header):
    error = f"{file}:1:10: fatal error: {header}: No such file or directory"
    return f"{error}\n    1 | #include <{header}>\ncompilation terminated.\n"


def no_library(name):
    return f"/t/bin/ld: cannot find -l{name}: No such file or directory\ncollect2: error: ld returned 1 exit status\n"


TEMPORARY = no_header("/w/t/tmpk3_x9a1b/a.cpp", "nccl.h")
PROBES = [
    TEMPORARY,
    no_header("<stdin>", "nccl.h"),
    no_header("check.c", "nccl.h"),
    no_library("nccl"),
    "Traceback (most recent call last):\n  File x\nRuntimeError: NCCL was not found\n",
]
COMMAND_FAILED = "error: command 'g++' failed with exit code 1\n"
KILLED = "g++: fatal error: Killed signal terminated program cc1plus\ncompilation terminated.\n" + COMMAND_FAILED
GIVES_UP = "Traceback (most recent call last):\n  File x\nException: Your CUDA environment is invalid.\n"
# What stops the build, and the libraries that it calls for.
FAILURES = {
    KILLED: None,
    "Traceback (most recent call last):\n  File x\nModuleNotFoundError: No module named 'yaml'\n": None,
    "Traceback (most recent call last):\n  File x\nurllib.error.URLError: <urlopen error timed out>\n": None,
    "CMake Error at x.cmake:1 (message):\n  Could NOT find Boost\n": None,
    f"gpuwheel runs: g++ -c k.cpp\nk.cpp:1:1: error: 'x' does not name a type\n{COMMAND_FAILED}": None,
    f"FAILED: k.o\n{no_header('k.cu', 'cufft.h')}FAILED: l.o\n{no_header('l.cu', 'curand.h')}": ("cufft", "curand"),
}


def libraries(folder, output):
    added = remedy_for(folder, output)
    return added and added.libraries


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize("failure", FAILURES)
def test_a_tolerated_probe_changes_nothing(tmp_path, probe, failure):
    output = f"{probe}Going on without it\n{failure}"
    assert libraries(tmp_path, output) == FAILURES[failure]
    assert diagnose(output) == diagnose(failure)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (TEMPORARY + no_library("cufft"), ("cufft",)),
        (TEMPORARY + "running build_ext\nerror: package directory 'x' does not exist", None),
        # The probe's failure makes the script stop.
        (TEMPORARY + GIVES_UP, ("nccl",)),
        (TEMPORARY + "Install NCCL first", ("nccl",)),
        (no_library("nccl") + GIVES_UP, ("nccl",)),
        (TEMPORARY + no_header("/w/t/tmp0a1b2c3d/a.cpp", "omp.h") + GIVES_UP, ("nccl",)),
        (TEMPORARY + "AttributeError: 'NoneType' object has no attribute 'split'", ("nccl",)),
        (TEMPORARY + "running build_ext\nRuntimeError: NCCL is required", ("nccl",)),
        # The script ignores a failure, and then misses its result.
        (no_header("k.cu", "nccl.h") + "running build_ext\n" + no_library("kernels") + COMMAND_FAILED, ("nccl",)),
        # Of two commands that fail side by side, either stops the build.
        (f"FAILED: k.o\n{no_header('k.cu', 'nccl.h')}FAILED: l.o\n{KILLED}", ("nccl",)),
        (f"{no_header('k.cu', 'nccl.h')}make[2]: *** [k.o] Error 1\n{KILLED}", ("nccl",)),
    ],
)
def test_only_what_stopped_the_build_is_fetched(tmp_path, output, expected):
    assert libraries(tmp_path, output) == expected


def test_no_gpu_is_shown_to_a_build_that_went_on_without_one():
    asked = "sh: 1: nvidia-smi: not found\n"
    assert failed_for_want_of_a_gpu(f"urllib.error.HTTPError: 404\n{asked}IndexError: list index out of range")
    assert not failed_for_want_of_a_gpu(asked + KILLED)


TRIES_NVRTC = """
import subprocess, tempfile
with tempfile.NamedTemporaryFile("w", suffix=".cu") as probe:
    print("#include <nvrtc.h>", file=probe, flush=True)
    subprocess.run(["nvcc", "-c", probe.name, "-o", "probe.o"])
subprocess.run("echo 'int main() {}' > p.c && gcc p.c -lnvrtc", shell=True)
"""


@pytest.mark.compiler
def test_the_real_error_is_shown_after_real_probes(gpuwheel):
    project = tiny(gpuwheel.folder / "project", files={"module.cpp": "#include <absent.h>"})
    write_files(project, {"setup.py": TRIES_NVRTC + (project / "setup.py").read_text()})
    ran = gpuwheel("build", project, "--json", status=1)
    assert "trying again" not in ran.stderr
    assert "absent.h: No such file" in ran.json["failed"][0]["error"]
