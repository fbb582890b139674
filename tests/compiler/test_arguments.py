"""Reading command lines, and fitting their GPU targets to the cell's. No compiler runs."""

import shlex
from pathlib import Path

import pytest

from gpuwheel.compiler import gcc, nvcc
from gpuwheel.compiler.archs import ArchPolicy
from gpuwheel.compiler.call import NotUnderstood, words_of
from gpuwheel.compiler.linking import stable_link_words
from gpuwheel.compiler.paths import SOURCE, WORK, PathMap
from gpuwheel.core.arch import Targets


def gencode(*codes):
    return " ".join(f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes)


@pytest.mark.parametrize(
    ("wanted", "given", "expected", "said"),
    [
        ("8.0 9.0+PTX", "", gencode("sm_80", "sm_90", "compute_90"), ""),
        ("8.0 9.0", "-arch=native", gencode("sm_80", "sm_90"), "replaced the target `native` with sm_80, sm_90"),
        ("9.0", "--gpu-architecture all-major", gencode("sm_90"), "replaced the target `all-major`"),
        ("9.0", gencode("sm_75", "sm_80", "sm_90"), gencode("sm_90"), "not asked for: sm_75, sm_80"),
        ("8.6", gencode("sm_80", "sm_90"), gencode("sm_80"), "not asked for: sm_90"),
        ("12.0", gencode("sm_80", "compute_80"), gencode("compute_80"), "not asked for: sm_80"),
        ("10.0f", gencode("sm_100"), gencode("sm_100f"), ""),
        # Never added to, never emptied, and no suffix is changed.
        ("8.0 9.0", gencode("sm_90a"), gencode("sm_90a"), ""),
        ("8.0", gencode("sm_90a"), gencode("sm_90a"), ""),
        ("9.0", "-arch=sm_80 -cubin", "-arch=sm_80 -cubin", ""),
    ],
)
def test_targets_are_fitted_to_the_cell(wanted, given, expected, said):
    arguments, change = ArchPolicy(Targets.parse(wanted)).apply(nvcc.parse(given.split(), Path(), {}))
    assert " ".join(words_of(arguments)) == expected
    assert said in change
    assert bool(said) == bool(change)


def test_forced_targets_replace_the_projects():
    policy = ArchPolicy(Targets.parse("8.0 9.0"), force=True)
    arguments, change = policy.apply(nvcc.parse(["-arch", "sm_75"], Path(), {}))
    assert " ".join(words_of(arguments)) == gencode("sm_80", "sm_90")
    assert "sm_75" in change


def test_nvcc_sees_options_files_and_its_variables(tmp_path):
    (tmp_path / "flags.rsp").write_text('-I"my headers" --threads 4')
    env = {"NVCC_PREPEND_FLAGS": "-O3", "NVCC_APPEND_FLAGS": f"{nvcc.GUARD} -lineinfo"}
    arguments = nvcc.parse(["--options-file", "flags.rsp", "--compile"], tmp_path, env)
    assert [(a.flag, a.value) for a in arguments] == [
        ("-O3", ""),
        ("-I", "my headers"),
        ("-t", "4"),
        ("-c", ""),
        ("-lineinfo", ""),
    ]


def compile_of(line, tool="gcc"):
    return gcc.as_compile(gcc.parse(shlex.split(line), Path()), tool)


def test_a_gcc_compile_is_taken_apart():
    call = compile_of("-O2 -DA=1 -I inc -fPIC -MMD -MT 'the target' -c src/a.c -oout/a.o")
    assert (call.source, call.output, call.language, call.code) == ("src/a.c", "out/a.o", "c", ("-O2", "-fPIC"))
    assert words_of(call.preprocessor) == ["-DA=1", "-I", "inc"]
    assert (call.depfile.path, call.depfile.target) == ("out/a.d", "the target")
    assert compile_of("-c a.c", "g++").language == "c++"


@pytest.mark.parametrize(
    "flags",
    [
        "-march=native",
        "-fprofile-use",
        "-fplugin=x.so",
        "-gsplit-dwarf",
        "-Wa,-I.",
        "--coverage",
        "-x c++-header",
        "b.c",
    ],
)
def test_a_flag_with_a_hidden_effect_is_not_understood(flags):
    with pytest.raises(NotUnderstood):
        compile_of(f"{flags} -c a.c")


def test_labels_hide_the_folder_and_the_python():
    paths = PathMap({Path("/w"): WORK, Path("/w/src"): SOURCE})
    assert paths.label("build/temp.linux-x86_64-cpython-313t/a.o", Path("/w/src")) == (
        f"{SOURCE}/build/temp.linux-x86_64-_/a.o"
    )
    assert paths.label("/w/tmp/tmpq1x/a.o", Path("/")) == f"{WORK}/tmp/_/a.o"
    assert paths.label("/w/src2/a.c", Path("/")) == f"{WORK}/src2/a.c"
    assert paths.restore(f"{SOURCE}/a.c:3: warning") == "/w/src/a.c:3: warning"


def test_the_rpath_has_one_length_in_any_folder():
    def length(folder):
        entries = [f"{folder}/{number}" for number in range(5)]
        return len(":".join(entries)) + len(stable_link_words([f"-rpath={entry}" for entry in entries])[-1])

    assert length("/a") == length("/a" * 60) == length("/a" * 200)
    assert stable_link_words(["-O1"]) == ["--build-id=none"]
