"""Reading command lines, and fitting their GPU targets to the cell's. No compiler runs."""

import shlex
from pathlib import Path

import pytest

from gpuwheel.compiler.drivers import gcc, hip, nvcc
from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.drivers.linking import stable_link_words
from gpuwheel.compiler.preprocess.paths import SOURCE, WORK, PathMap
from gpuwheel.compiler.server.call import NotUnderstood, words_of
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
        (
            "8.0 9.0+PTX",
            gencode("sm_80", "compute_80", "sm_90", "compute_90"),
            gencode("sm_80", "sm_90", "compute_90"),
            "",
        ),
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


def test_with_no_archs_a_project_keeps_all_that_the_toolkit_has():
    policy = ArchPolicy(Targets.parse("8.0"), allowed=Targets.parse("8.0 8.7 9.0a").archs)
    arguments, change = policy.apply(nvcc.parse(gencode("sm_70", "sm_87", "sm_90a").split(), Path(), {}))
    assert " ".join(words_of(arguments)) == gencode("sm_87", "sm_90a")
    assert change == "dropped targets that this toolkit lacks: sm_70"


@pytest.mark.parametrize(
    ("wanted", "given", "expected"),
    [
        ("8.0 9.0", "-arch=sm_53", gencode("sm_80", "sm_90")),
        ("8.0 9.0", gencode("sm_70"), gencode("sm_80", "sm_90")),
        ("8.0 9.0", gencode("sm_70", "compute_70", "sm_80"), gencode("sm_80", "sm_90")),
        ("9.0", "-arch=compute_70 -code=sm_90", gencode("sm_90")),
        ("9.0", gencode("sm_70", "sm_80"), gencode("sm_80")),  # The project never served sm_90.
        ("9.0", "-ptx -arch=compute_52", "-ptx " + gencode("compute_75")),
        ("9.0", "-cubin -arch=sm_70", "-cubin -arch=sm_70"),
        ("9.0", gencode("sm_130"), gencode("sm_130")),
    ],
)
def test_newer_targets_replace_one_that_the_toolkit_has_dropped(wanted, given, expected):
    policy = ArchPolicy(Targets.parse(wanted), supported=Targets.parse("7.5 8.0 9.0").archs)
    arguments, change = policy.apply(nvcc.parse(given.split(), Path(), {}))
    assert " ".join(words_of(arguments)) == expected
    assert ("that this toolkit lacks" in change) == (given != expected)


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
        "-fa-flag-of-a-later-gcc",
        "-mcpu=native+crc",
        "-gdwarf-5 -g3",
        "-fdiagnostics-format=sarif-file",
        "-ftime-report",
        "-E",
        "-MF a.d",
        "-MD -MF -",
    ],
)
def test_a_flag_with_a_hidden_effect_is_not_understood(flags):
    with pytest.raises(NotUnderstood):
        compile_of(f"{flags} -c a.c")


# From torch's cpp_extension, CMake, meson, pybind11, Python's own CFLAGS and distributions' hardening.
REAL_GCC_FLAGS = """
    -O3 -Ofast -g -g0 -g1 -DNDEBUG -std=gnu++17 -fPIC -pthread -pipe -w -Wall -Wextra -Werror -Wno-unused-function
    -fopenmp -fvisibility=hidden -fvisibility-inlines-hidden -flto=auto -fno-fat-lto-objects -ffunction-sections
    -fdata-sections -fwrapv -fno-strict-overflow -fno-strict-aliasing -fno-plt -fstack-protector-strong
    -fstack-clash-protection -fcf-protection -fexceptions -fasynchronous-unwind-tables -fno-omit-frame-pointer
    -mno-omit-leaf-frame-pointer -ftree-vectorize -march=x86-64-v3 -mtune=haswell -mavx2 -mf16c -m64 -ffast-math
    -funroll-loops -fno-math-errno -fno-trapping-math -ffp-contract=off -fdiagnostics-color=always -Winvalid-pch
    -fabi-version=11 -faligned-new -fpermissive -fno-gnu-unique -fno-semantic-interposition -fno-merge-constants
    -Wp,-D_FORTIFY_SOURCE=2 -grecord-gcc-switches -ffile-prefix-map=/a=b --param ssp-buffer-size=4 -Wl,-z,now
"""
REAL_NVCC_FLAGS = """
    --generate-dependencies-with-compile --dependency-output k.d -MT k.o -forward-unknown-to-host-compiler -x cu
    -O3 -std=c++17 --std c++20 -U__CUDA_NO_HALF_OPERATORS__ --expt-relaxed-constexpr --expt-extended-lambda
    --extended-lambda --use_fast_math --threads 4 -t0 -lineinfo --generate-line-info --compiler-options '-fPIC'
    -Xcompiler=-fPIC -fPIC -fopenmp -Wall -Wno-deprecated-gpu-targets --Werror all-warnings -w -g -G -m64 -lcuda
    --ptxas-options=-v -Xptxas -O2,-allow-expensive-optimizations=true --ptxas-options=--register-usage-level=10
    -Xptxas=-warn-spills -Xptxas -dlcm=ca -Xcudafe --diag_suppress=177,--diag_suppress=set_but_not_used
    -Xfatbin -compress-all --compress-mode=size --diag-suppress 20012 --resource-usage --ftemplate-backtrace-limit=0
    --fmad=false --ftz true -maxrregcount=64 --default-stream per-thread -rdc=true --relocatable-device-code true
    -allow-unsupported-compiler -static-global-template-stub=false --cudart shared -isystem /x -Wl,-z,now --shared
"""
REAL_HIPCC_FLAGS = """
    -O3 -std=c++17 -fPIC -fno-gpu-rdc --offload-arch=gfx942 -x hip -fgpu-flush-denormals-to-zero --offload-compress
    -fno-offload-uniform-block -munsafe-fp-atomics -mllvm -enable-post-misched=0 -mllvm --lsr-drop-solution=1
    -mllvm -amdgpu-early-inline-all=true -mllvm --amdgpu-kernarg-preload-count=16 -Wno-unused-result -MD -MF k.d
"""


def test_the_flags_of_real_projects_are_understood(tmp_path):
    assert compile_of(f"{REAL_GCC_FLAGS} -c a.c").source == "a.c"
    listed = nvcc.for_listing(nvcc.parse(shlex.split(f"{REAL_NVCC_FLAGS} -c k.cu"), Path(), {}))
    assert [argument.value for argument in listed if not argument.flag] == ["k.cu"]
    assert "k.hip" in hip.for_listing(hip.parse(shlex.split(f"{REAL_HIPCC_FLAGS} -c k.hip"), Path()), tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        "--fdevice-time-trace trace",
        "--fdevice-syntax-only",
        "-src-in-ptx",
        "-pg",
        "--a-flag-of-a-later-nvcc",
        "-Xptxas -v,--output-file=other",
        "-Xptxas '-O2 -optf more'",
        "-Xcudafe --xref=names",
        "-Xcicc --dump-ir",
    ],
)
def test_nor_is_such_a_flag_of_nvcc(flags):
    with pytest.raises(NotUnderstood):
        nvcc.for_listing(nvcc.parse(shlex.split(f"{flags} -c k.cu"), Path(), {}))


@pytest.mark.parametrize("flags", ["-save-temps", "-Xclang -load", "-mllvm -print-after-all", "-Xarch_host -g3"])
def test_nor_is_such_a_flag_of_clang(flags, tmp_path):
    with pytest.raises(NotUnderstood):
        hip.for_listing(hip.parse(shlex.split(f"{flags} -c k.hip"), Path()), tmp_path)


def test_labels_hide_the_folder_and_the_python():
    paths = PathMap({Path("/w"): WORK, Path("/w/src"): SOURCE})
    assert paths.stable_path("build/temp.linux-x86_64-cpython-313t/a.o", Path("/w/src")) == (
        f"{SOURCE}/build/temp.linux-x86_64-_/a.o"
    )
    assert paths.stable_path("/w/tmp/tmpq1x/a.o", Path("/")) == f"{WORK}/tmp/_/a.o"
    assert paths.stable_path("/w/src2/a.c", Path("/")) == f"{WORK}/src2/a.c"
    assert paths.restore(f"{SOURCE}/a.c:3: warning") == "/w/src/a.c:3: warning"


def test_the_rpath_has_one_length_in_any_folder():
    def length(folder):
        entries = [f"{folder}/{number}" for number in range(5)]
        return len(":".join(entries)) + len(stable_link_words([f"-rpath={entry}" for entry in entries])[-1])

    assert length("/a") == length("/a" * 60) == length("/a" * 200)
    assert stable_link_words(["-O1"]) == ["--build-id=none"]
