"""A project whose GPU code is off by default gets its switch, or fails before it is compiled."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.files import write_files, write_wheel
from support.projects import PROJECTS, member, tiny

from gpuwheel.build.switches.memory import _GPU_DEVICES
from gpuwheel.ledger.builds import read_record

pytestmark = pytest.mark.compiler

CELL = 'python = "3.12"\ncuda = "13.0"\narchs = "9.0"\n'
NEVER_COMPILED = "#error An hour would pass here."
CMAKE = """
cmake_minimum_required(VERSION 3.26)
project(saxpy LANGUAGES CXX)
find_package(Python REQUIRED COMPONENTS Development.Module)
%s
if(USE_CUDA)
  enable_language(CUDA)
  python_add_library(saxpy MODULE WITH_SOABI module.cpp kernel.cu)
else()
  python_add_library(saxpy MODULE WITH_SOABI module.cpp cpu.cpp)
endif()
install(TARGETS saxpy DESTINATION .)
"""
USE_CUDA = 'option(USE_CUDA "" OFF)\n'
RUNS_CMAKE = """
import os, subprocess, sys
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class WithCMake(build_ext):
    def build_extension(self, extension):
        prefix = os.path.abspath(self.build_lib)
        options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_INSTALL_PREFIX={prefix}"]
        subprocess.run(["cmake", "-B", "tree", *options], check=True)
        subprocess.run(["cmake", "--build", "tree", "--target", "install"], check=True)

setup(packages=[], ext_modules=[Extension("saxpy", [])], cmdclass={"build_ext": WithCMake})
"""
BACKENDS = {
    "scikit-build-core": "scikit_build_core.build",
    "meson-python": "mesonpy",
    "setuptools": "setuptools.build_meta",
}


def saxpy(gpuwheel, files, backend="scikit-build-core"):
    source = shutil.copytree(PROJECTS / "saxpy", gpuwheel.folder / "source")
    pyproject = f"""
        build-system = {{ requires = ["{backend}"], build-backend = "{BACKENDS[backend]}" }}
        project = {{ name = "saxpy", version = "1" }}
    """
    return write_files(source, {"pyproject.toml": pyproject, "gpuwheel.toml": CELL, "cpu.cpp": NEVER_COMPILED, **files})


def tiny_if(gpuwheel, condition, start="", files=None, settings=""):
    """The tiny project, which builds its kernel only on `condition`."""
    script = (PROJECTS / "tiny" / "setup.py").read_text().replace('not os.environ.get("TINY_NO_CUDA")', condition)
    return tiny(gpuwheel.folder / "source", settings, {"setup.py": f"{start}\n{script}", **(files or {})})


def recorded_switches(ran):
    (wheel,) = ran.json["wheels"]
    return read_record(Path(wheel["record"])).tools.get("switches")


def targets(gpuwheel, ran):
    (wheel,) = ran.json["wheels"]
    binaries = gpuwheel("inspect", wheel["path"], "--json").json["binaries"]
    return [arch for binary in binaries for arch in binary["sass"]]


def failure(gpuwheel, *arguments):
    (failed,) = gpuwheel("build", *arguments, "--json", status=1).json["failed"]
    assert "An hour" not in Path(failed["log"]).read_text()
    return failed


def test_a_cmake_option_in_a_subfolder_is_turned_on(gpuwheel):
    options = USE_CUDA + 'option(CUDA_DEBUG "" OFF)\nif(CUDA_DEBUG)\n message(FATAL_ERROR no)\nendif()'
    source = saxpy(gpuwheel, {"CMakeLists.txt": CMAKE % "add_subdirectory(gpu)", "gpu/CMakeLists.txt": options})
    ran = gpuwheel("build", source, "--json")
    assert "trying again with USE_CUDA=ON (gpu/CMakeLists.txt)" in ran.stderr
    assert "looking for GPU code" not in ran.stderr
    assert targets(gpuwheel, ran) == ["90"]
    assert recorded_switches(ran) == ["USE_CUDA=ON"]


ASKS_TWICE = 'subprocess.check_output(["nvidia-smi", "-L"]) and os.getenv("TINY_USE_CUDA") == "1"'

without_a_gpu = pytest.mark.skipif(any(map(Path.exists, _GPU_DEVICES)), reason="nothing is remembered beside a GPU")


@without_a_gpu
def test_switches_are_remembered_while_nothing_has_changed(gpuwheel, tmp_path):
    def build(*flags):
        ran = gpuwheel("build", source, "--json", *flags, env={"PATH": f"{programs}:{os.environ['PATH']}"})
        assert recorded_switches(ran) == ["TINY_USE_CUDA=1"]
        return ran.json["wheels"][0]["sha256"], ran.stderr

    programs = write_files(tmp_path / "programs", {"old": ""})
    source = tiny_if(gpuwheel, ASKS_TWICE, "import subprocess")
    first, said = build()
    assert said.count("trying again") == 2
    again, said = build()
    assert (again, "trying again" in said, "looking for GPU code" in said) == (first, False, False)
    assert "building with TINY_USE_CUDA=1 (setup.py) and a GPU shown" in said
    write_files(programs, {"new": ""})
    assert "as the last build had to" not in build()[1]


@without_a_gpu
def test_a_remembered_switch_is_dropped_if_new_requirements_do_without_it(gpuwheel, tmp_path):
    condition = 'os.getenv("TINY_USE_CUDA") == "1" or version("only-here") == "2"'
    settings = 'build-requires = ["only-here"]'
    env = {"UV_FIND_LINKS": str(tmp_path / "links")}
    source = tiny_if(gpuwheel, condition, "from importlib.metadata import version", settings=settings)
    write_wheel(tmp_path / "links", "only_here-1-py3-none-any.whl")
    assert recorded_switches(gpuwheel("build", source, "--json", env=env)) == ["TINY_USE_CUDA=1"]
    write_wheel(tmp_path / "links", "only_here-2-py3-none-any.whl")
    ran = gpuwheel("build", source, "--json", env=env)
    assert ("tools have changed" in ran.stderr, recorded_switches(ran)) == (True, None)


def test_an_open_choice_stops_the_build_and_is_listed(gpuwheel):
    source = saxpy(gpuwheel, {"CMakeLists.txt": CMAKE % (USE_CUDA + 'option(OTHER_CUDA "" OFF)')})
    failed = failure(gpuwheel, source)
    assert "configuring shows that no GPU code would be built" in failed["error"]
    assert 'environment.CMAKE_ARGS = "-DUSE_CUDA=ON"' in failed["fix"]
    assert 'environment.CMAKE_ARGS = "-DOTHER_CUDA=ON"' in failed["fix"]
    assert 'waive = ["no-gpu-code"]' in failed["fix"]


def test_a_variable_is_set_for_a_build_and_for_exec_unless_the_user_has_set_it(gpuwheel):
    source = tiny_if(gpuwheel, 'os.getenv("TINY_USE_CUDA") == "yes"')
    ran = gpuwheel("build", source, "--json")
    assert "trying again with TINY_USE_CUDA=yes" in ran.stderr
    assert targets(gpuwheel, ran) == ["90"]
    assert recorded_switches(ran) == ["TINY_USE_CUDA=yes"]
    (wheel,) = ran.json["wheels"]
    again = gpuwheel("build", source, "--locked", wheel["record"], "--json")
    assert again.json["wheels"][0]["sha256"] == wheel["sha256"]
    assert recorded_switches(again) == ["TINY_USE_CUDA=yes"]
    for runs_a_trial in (True, False):
        ran = gpuwheel("exec", source, "--", "printenv", "TINY_USE_CUDA")
        assert (ran.stdout, "looking for GPU code" in ran.stderr) == ("yes\n", runs_a_trial)
        assert "TINY_USE_CUDA=yes" in ran.stderr

    write_files(source, {"module.cpp": NEVER_COMPILED})
    assert "already name it" in failure(gpuwheel, source, "--env=TINY_USE_CUDA=no")["fix"]


def test_a_project_that_builds_gpu_code_by_itself_keeps_its_switches_off(gpuwheel):
    source = tiny_if(gpuwheel, 'not os.getenv("TINY_USE_CUDA")')
    ran = gpuwheel("build", source, "--json")
    assert "trying again" not in ran.stderr
    assert targets(gpuwheel, ran) == ["90"]
    assert recorded_switches(ran) is None


def test_a_trial_that_has_run_a_placeholder_shows_nothing(gpuwheel):
    start = "import os; status = os.system('gcc -c a.c && gcc -c b.c && gcc a.o b.o -o ask && ./ask')"
    files = {"a.c": "int b(void); int main(void) { return b(); }", "b.c": "int b(void) { return 0; }"}
    ran = gpuwheel("build", tiny_if(gpuwheel, 'status == 0 or os.getenv("TINY_USE_CUDA")', start, files), "--json")
    assert "looking for GPU code" in ran.stderr
    assert "trying again" not in ran.stderr
    assert targets(gpuwheel, ran) == ["90"]


def test_a_trial_leaves_no_placeholder_in_the_home_folder_or_in_a_kept_tree(gpuwheel, tmp_path):
    home = write_files(tmp_path / "home", {"tool/a.c": "int real;", ".cache/old/file": "kept"})
    script = "cp ~/tool/a.c . && gcc -c a.c && mkdir ~/.cache/new && cp a.o ~/.cache/new && touch ran"
    source = tiny_if(gpuwheel, 'os.getenv("TINY_USE_CUDA") == "1"', f"import os; os.system({script!r})")
    kept = Path(failure(gpuwheel, source, "--keep", "--env=TINY_USE_CUDA=0", f"--env=HOME={home}")["kept"])
    assert list(kept.glob("*/src/ran"))
    assert not [*kept.glob("*/src/**/*.o"), *kept.glob("*/src/**/*.so"), *kept.glob("*/raw/*")]
    gpuwheel("exec", source, f"--env=HOME={home}", "--", "true")
    files = sorted(str(path.relative_to(home)) for path in home.rglob("*") if path.is_file())
    assert files == [".cache/old/file", "tool/a.c"]


def test_exec_remembers_a_trial_that_failed_and_says_so(gpuwheel):
    source = tiny_if(gpuwheel, 'os.getenv("TINY_USE_CUDA") or 1 / 0')
    for runs_a_trial in (True, False):
        ran = gpuwheel("exec", source, "--", "true")
        assert "a switch may be missing" in ran.stderr
        assert ("looking for GPU code" in ran.stderr) == runs_a_trial


def test_a_hook_is_shown_gpus_and_a_recorded_waiver_answers_no_new_question(gpuwheel):
    settings = 'before-build = "nvidia-smi -L"'
    source = tiny(gpuwheel.folder / "source", settings)
    (wheel,) = gpuwheel("build", source, "--json").json["wheels"]
    record = json.loads(Path(wheel["record"]).read_text())
    record["waived"] = [{"rule": "missing-target", "severity": "error", "message": "it lacks sm_80", "fix": ""}]
    Path(wheel["record"]).write_text(json.dumps(record))
    assert "nothing in the wheel runs on" in gpuwheel("check", wheel["path"], "--gpu=T4", status=1).stderr


def test_a_module_that_asks_nvidia_smi_is_shown_the_cells_gpus(gpuwheel):
    probe = """
        import subprocess
        def capability():
            argv = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
            return subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    """
    start = "import sys; sys.path.append('.'); import probe"
    ran = gpuwheel("build", tiny_if(gpuwheel, 'probe.capability() == "9.0\\n"', start, {"probe.py": probe}), "--json")
    assert targets(gpuwheel, ran) == ["90"]


def test_a_wheel_that_only_calls_the_driver_is_sound_unless_it_left_kernels_out(gpuwheel):
    module = (
        PROJECTS / "tiny" / "module.cpp"
    ).read_text() + 'extern "C" int cuInit(int); int f() { return cuInit(0); }'
    settings = 'environment.LDFLAGS = "-Wl,--no-as-needed -L{cuda_home}/lib64/stubs -lcuda"\n'
    settings += 'publish = [{ to = "index", url = "site" }]'
    source = tiny_if(gpuwheel, "False", files={"module.cpp": module}, settings=settings)
    assert "although the project has kernels in kernel.cu" in failure(gpuwheel, source)["error"]
    (source / "kernel.cu").unlink()
    assert len(gpuwheel("build", source, "--json").json["wheels"]) == 1
    gpuwheel("publish", "--config", source / "gpuwheel.toml", "--dry-run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "is_on"),
    [("type: 'boolean', value: false", "get_option('cuda')"), ("type: 'feature'", "get_option('cuda').enabled()")],
)
def test_a_meson_option_is_turned_on(gpuwheel, option, is_on):
    script = f"""
        project('saxpy', 'cpp')
        source = 'cpu.cpp'
        if {is_on}
          add_languages('cuda', native: false)
          source = 'kernel.cu'
        endif
        import('python').find_installation(pure: false).extension_module('saxpy', 'module.cpp', source, install: true)
    """
    source = saxpy(gpuwheel, {"meson.build": script, "meson.options": f"option('cuda', {option})"}, "meson-python")
    ran = gpuwheel("build", source, "--json")
    assert "looking for GPU code" not in ran.stderr
    assert targets(gpuwheel, ran) == ["90"]
    assert "Cuda compiler" in gpuwheel("exec", source, "--", "meson", "setup", "tree").stdout


@pytest.mark.slow
def test_an_option_reaches_a_cmake_that_setup_py_runs_without_cmake_args(gpuwheel):
    source = saxpy(gpuwheel, {"CMakeLists.txt": CMAKE % USE_CUDA, "setup.py": RUNS_CMAKE}, "setuptools")
    assert targets(gpuwheel, gpuwheel("build", source, "--json")) == ["90"]

    write_files(source, {"CMakeLists.txt": CMAKE % (USE_CUDA + 'option(OTHER_CUDA "" OFF)')})
    advice = failure(gpuwheel, source)["fix"].splitlines()[1]
    write_files(source, {"gpuwheel.toml": CELL + advice})
    assert targets(gpuwheel, gpuwheel("build", source, "--json")) == ["90"]


@pytest.mark.slow
def test_bindings_that_add_their_library_from_another_folder_get_its_switch(gpuwheel):
    bindings = "cmake_minimum_required(VERSION 3.26)\nproject(bindings CXX)\nadd_subdirectory(../core core)"
    files = {
        "setup.py": RUNS_CMAKE.replace('"-B"', '"-S", "bindings", "-B"'),
        "bindings/CMakeLists.txt": bindings,
        "core/CMakeLists.txt": CMAKE % USE_CUDA,
        "core/cpu.cpp": NEVER_COMPILED,
    }
    source = saxpy(gpuwheel, files, "setuptools")
    for name in ("module.cpp", "kernel.cu"):
        (source / name).rename(source / "core" / name)
    assert targets(gpuwheel, gpuwheel("build", source, "--json")) == ["90"]


@pytest.mark.slow
def test_a_switch_that_does_not_help_stops_the_build_too(gpuwheel):
    source = saxpy(gpuwheel, {"CMakeLists.txt": CMAKE % 'option(X_CUDA "" OFF)\nenable_language(CUDA)'})
    assert "X_CUDA=ON was not enough" in failure(gpuwheel, source)["fix"]


@pytest.mark.slow
def test_gpu_code_that_only_a_later_stage_builds_is_waited_for(gpuwheel):
    later = """
        option(X_CUDA "" OFF)
        include(ExternalProject)
        ExternalProject_Add(gpu SOURCE_DIR ${CMAKE_SOURCE_DIR}/gpu BINARY_DIR gpu INSTALL_COMMAND "")
        install(FILES ${CMAKE_BINARY_DIR}/gpu/libgpu.so DESTINATION .)
    """
    inner = "cmake_minimum_required(VERSION 3.26)\nproject(gpu CUDA)\nadd_library(gpu SHARED ../kernel.cu)"
    files = {"CMakeLists.txt": CMAKE % later, "gpu/CMakeLists.txt": inner}
    ran = gpuwheel("build", saxpy(gpuwheel, files | {"cpu.cpp": "int runtime_version() { return 0; }"}), "--json")
    assert "trying again" not in ran.stderr
    assert targets(gpuwheel, ran) == ["90"]


@pytest.mark.slow
def test_a_plain_setup_py_that_goes_on_compiling_host_code_is_stopped(gpuwheel, tmp_path):
    impatient = "from gpuwheel.build.switches import watch\nwatch.PATIENCE_SECONDS = 0"
    env = {"PYTHONPATH": str(write_files(tmp_path / "patch", {"sitecustomize.py": impatient}))}
    source = tiny_if(gpuwheel, "False", files={"module.cpp": NEVER_COMPILED})
    (failed,) = gpuwheel("build", source, "--json", env=env, status=1).json["failed"]
    assert "no GPU code would be built" in failed["error"]


@pytest.mark.slow
def test_a_trial_really_compiles_a_source_from_outside_the_build(gpuwheel, tmp_path):
    """An installer may build a requirement during a trial, and would keep the result in its cache."""
    outside = write_files(tmp_path / "outside", {"a.c": "int real;"})
    script = f"gcc -MD -c {outside}/a.c -o a.o && cp -n a.o {outside}/"
    source = tiny_if(gpuwheel, 'os.getenv("TINY_USE_CUDA")', f"import os; os.system({script!r})")
    gpuwheel("exec", source, "--", "true")
    assert b"real" in (outside / "a.o").read_bytes()


@pytest.mark.slow
def test_a_part_compiles_what_the_build_needs_and_a_kept_tree_has_the_switch(gpuwheel):
    source = saxpy(gpuwheel, {"CMakeLists.txt": CMAKE % USE_CUDA})
    gpuwheel("build", source, "--part=1/1")
    assert gpuwheel("build", source, "--json").json["wheels"][0]["steps"]["ran"] == 0

    write_files(source, {"kernel.cu": "__global__ broken"})
    kept = failure(gpuwheel, source, "--keep")["kept"]
    assert "-DUSE_CUDA=ON" in gpuwheel("exec", source, "--kept", kept, "--", "printenv", "CMAKE_ARGS").stdout


@pytest.mark.slow
def test_cmakes_native_means_the_cells_architectures(gpuwheel):
    source = saxpy(gpuwheel, {"CMakeLists.txt": CMAKE % "set(USE_CUDA ON)\nset(CMAKE_CUDA_ARCHITECTURES native)"})
    assert targets(gpuwheel, gpuwheel("build", source, "--json")) == ["90"]


@pytest.mark.slow
def test_pynvml_is_shown_the_cells_gpus(gpuwheel):
    start = "import pynvml as n; n.nvmlInit(); gpu = n.nvmlDeviceGetHandleByIndex(0)"
    condition = "n.nvmlDeviceGetCudaComputeCapability(gpu) == (9, 0)"
    source = tiny_if(gpuwheel, condition, start, settings='build-requires = "nvidia-ml-py"')
    assert targets(gpuwheel, gpuwheel("build", source, "--json")) == ["90"]


@pytest.mark.slow
def test_source_date_epoch_takes_no_instructions_away(gpuwheel):
    options = """
        if(NOT DEFINED ENV{SOURCE_DATE_EPOCH})
          set(DEFAULT ON)
        endif()
        option(X_AVX2 "" ${DEFAULT})
        if(X_AVX2)
          add_compile_options(-mavx2)
        endif()
    """
    code = '#ifdef __AVX2__\nconst char* built = "with AVX2";\n#endif\nint runtime_version() { return *built; }'
    source = saxpy(gpuwheel, {"CMakeLists.txt": CMAKE % options, "cpu.cpp": code, "gpuwheel.toml": "cpu = true"})
    ran = gpuwheel("build", source, "--python=3.12", "--json")
    assert "turning on X_AVX2" in ran.stderr
    assert "instructions" in read_record(Path(ran.json["wheels"][0]["record"])).tools
    assert b"with AVX2" in member(ran.json["wheels"][0]["path"], ".so")
