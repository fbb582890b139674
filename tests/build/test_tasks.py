"""Named tasks, and the conda packages of native projects."""

import re
from pathlib import Path

import pytest
from support.files import write_files
from support.projects import ROOT, install, output_of, tiny

from gpuwheel.core.errors import UsageError
from gpuwheel.toolchain.conda.packages import read_environment_file

NATIVE = ROOT / "examples" / "native"
TASKS = """
[[tasks]]
name = "leaves-a-link"
environment = { WHERE = "{prefix}/bin" }
run = ["mkdir $WHERE", "echo echo ran > {build}/tool; chmod +x {build}/tool", "ln -s {build}/tool $WHERE; tool"]
installed = ["test ! -e {project}", "tool", "echo not reached"]

[[tasks]]
name = "for-amd"
select = { rocm = true }
run = "true"
"""


@pytest.mark.compiler
def test_the_makefile_build_imports_on_the_driver_stub_after_its_folder_is_gone(gpuwheel):
    (run,) = gpuwheel("exec", NATIVE, "--task", "make", "--cuda", "13.0", "--json").json["runs"]
    assert (run["cell"], run["task"], run["status"]) == ("cp312-cu130-linux_x86_64", "make", 0)
    assert b"libcuda.so.1" in Path(run["folder"], "lib", "libadler.so").read_bytes()
    assert not {"src", "build"} & {path.name for path in Path(run["folder"]).parent.iterdir()}


@pytest.mark.slow
def test_the_cmake_build_passes_its_tests_for_both_vendors(gpuwheel):
    ran = gpuwheel("exec", NATIVE, "--json", "--", "cmake")
    assert [run["cell"] for run in ran.json["runs"]] == ["cp312-cu128-linux_x86_64", "cp312-rocm6.3-linux_x86_64"]
    assert ran.stderr.count("100% tests passed") == 2


@pytest.mark.compiler
def test_an_install_that_needs_the_build_folder_fails(gpuwheel, tmp_path):
    ran = gpuwheel("exec", tiny(tmp_path / "tiny", TASKS), "--", "leaves-a-link", status=1)
    assert ran.stdout == "ran\n"
    assert "tool ended with status 127" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task", "for-amb"], "unknown task 'for-amb'; did you mean 'for-amd'?"),
        (["--task", "for-amd"], "for-amd selects no cell"),
        (["--task", "for-amd", "--", "true"], "give only one of them"),
        ([], "The tasks are leaves-a-link, for-amd."),
    ],
)
def test_a_task_that_cannot_run_is_refused(gpuwheel, tmp_path, arguments, message):
    assert message in gpuwheel("exec", tiny(tmp_path / "tiny", TASKS), *arguments, status=2).stderr


def test_a_task_with_an_unknown_field_is_a_settings_error(gpuwheel, tmp_path):
    project = tiny(tmp_path / "tiny", '[[tasks]]\nname = "a"\nrun = "make {prefx}"')
    assert "did you mean 'prefix'? (tiny/gpuwheel.toml:6" in gpuwheel("plan", project, status=2).stderr


@pytest.mark.compiler
def test_a_library_of_a_conda_package_is_found_bundled_and_recorded(gpuwheel, tmp_path):
    module = (
        (ROOT / "tests/projects/tiny/module.cpp").read_text().replace("<< runtime_version()", "<< LZ4_compressBound(0)")
    )
    extension = "Extension('tiny', ['module.cpp'], libraries=['lz4'])"
    setup = f"from setuptools import *\nsetup(packages=[], ext_modules=[{extension}])"
    files = {"module.cpp": f"#include <lz4.h>\n{module}", "setup.py": setup}
    project = tiny(tmp_path / "tiny", 'cpu = true\nconda-packages = "lz4-c"', files)
    (built,) = gpuwheel("build", project, "--cuda", "", "--json").json["wheels"]
    assert '"lz4-c=' in Path(built["record"]).read_text()
    python = install(tmp_path / "env", built["path"])
    assert output_of(python, "-c", "import tiny; print(tiny.about)") == "runtime 16"
    assert len(list(tmp_path.glob("env/lib/*/site-packages/tiny.libs/liblz4-*"))) == 1


@pytest.mark.compiler
def test_an_environment_file_brings_python_packages_for_the_cells_python(gpuwheel, tmp_path):
    text = "channels: [defaults]\ndependencies:\n- python=3.9\n- markupsafe\n- pip:\n  - six"
    project = tiny(tmp_path / "tiny", 'conda-file = "env.yml"', {"env.yml": text})
    ran = gpuwheel("exec", project, "--", "python", "-c", "import six, markupsafe._speedups as m; print(m.__file__)")
    assert "conda-packages" in ran.stdout
    assert "cpython-312" in ran.stdout
    assert re.search("from conda-forge, .*not.* defaults", ran.stderr)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependencies: [a", "is not valid YAML"),
        ("name: x", "no list of `dependencies`"),
        ("dependencies:\n- npm: [a]", "neither a package nor"),
    ],
)
def test_a_bad_environment_file_names_its_fault(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read_environment_file(write_files(tmp_path, {"e.yml": text}) / "e.yml", "e.yml")


def test_a_project_without_wheels_is_not_built(gpuwheel):
    tiny(gpuwheel.folder, "build-wheels = false")
    assert "gpuwheel exec --task" in gpuwheel("build", status=2).stderr
