"""What a maintainer has to go on when a cell fails."""

import shlex
from pathlib import Path

import pytest
from support.projects import tiny

pytestmark = pytest.mark.compiler

BROKEN = "#include <nvml.h>\n__global__ void k(int* x) { *x = NOWHERE; }\n"


def in_shell(gpuwheel, failed, script, **options):
    """Type `script` into the shell that the printed command opens."""
    program, *arguments = shlex.split(failed["shell"])
    assert program == "gpuwheel"
    (gpuwheel.folder / "typed").write_text(script)
    with (gpuwheel.folder / "typed").open() as typed:
        return gpuwheel(*arguments, stdin=typed, **options)


def test_the_printed_command_opens_the_failed_tree_with_its_tools(gpuwheel):
    settings = 'before-build = "echo patched >> pyproject.toml.note"\nprofiles.mine.environment.A = "from profile"'
    tiny(gpuwheel.folder / "my project", settings, {"kernel.cu": BROKEN})
    flags = ["--profile=mine", "--env", "B=it's $x", "--cuda=12.8", "--arch=8.0"]
    ran = gpuwheel("build", "my project", *flags, "--keep", "--json", status=1)
    (failed,) = ran.json["failed"]
    assert failed["shell"] in ran.stderr
    assert failed["rejected"] is None
    assert failed["kept"] in Path(failed["log"]).read_text()

    # nvml.h is there only because the build was tried again with it.
    script = """
        cat pyproject.toml.note; echo "$A/$B"; python -c 'import setuptools'
        sed -i s/NOWHERE/1/ kernel.cu && nvcc -c kernel.cu -Xptxas -v 2>&1; nvcc --version
    """
    printed = in_shell(gpuwheel, failed, script).stdout
    assert printed.splitlines()[:2] == ["patched", "from profile/it's $x"]
    assert "for 'sm_80'" in printed
    assert "release 12.8" in printed
    assert "*x = 1;" in in_shell(gpuwheel, failed, "cat kernel.cu").stdout
    assert (gpuwheel.folder / "my project" / "kernel.cu").read_text() == BROKEN

    gpuwheel("cache", "prune")
    assert Path(failed["kept"]).is_dir()
    gpuwheel("cache", "prune", "--all")
    assert "is not a folder that `build --keep` has left" in in_shell(gpuwheel, failed, "", status=2).stderr


def test_a_rejected_wheel_is_kept_and_a_built_cell_leaves_nothing(gpuwheel):
    override = '[[overrides]]\nselect = { cuda = "12.8" }\nenvironment.TINY_FLAGS = "-arch=sm_80"'
    tiny(gpuwheel.folder / "source", override)
    ran = gpuwheel("build", "source", "--cuda=12.8,13.0", "--keep", "--json", status=1)
    (failed,), (built,) = ran.json["failed"], ran.json["wheels"]
    assert list(gpuwheel.folder.glob("cache/work/*/")) == [Path(failed["kept"])]
    assert list(gpuwheel.folder.glob("wheelhouse/*.whl")) == [Path(built["path"])]
    assert f"The rejected wheel is {failed['rejected']}" in ran.stderr
    assert gpuwheel("inspect", failed["rejected"], "--json").json["binaries"][0]["ptx"] == ["80"]
    assert failed["steps"]["ran"] > 0

    again = gpuwheel("build", "source", "--cuda=12.8,13.0", "--json", status=1).json
    assert again["wheels"][0]["sha256"] == built["sha256"]
    assert again["failed"][0]["kept"] is None
    assert list(gpuwheel.folder.glob("cache/work/*/")) == [Path(failed["kept"])]


def test_the_log_has_the_commands_that_really_ran(gpuwheel):
    flags = "-D_GLIBCXX_USE_CXX11_ABI=0 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90"
    tiny(gpuwheel.folder, f'cxx11-abi = true\nenvironment.TINY_FLAGS = "{flags}"')
    (wheel,) = gpuwheel("build", "--json").json["wheels"]
    lines = [line for line in Path(wheel["log"]).read_text().splitlines() if "gpuwheel runs" in line]
    kernel, module, link = (shlex.split(line.partition(": ")[2]) for line in lines)
    assert kernel[0].endswith("/nvcc")
    assert Path(kernel[0]).is_file()
    assert "_GLIBCXX_USE_CXX11_ABI=1" in " ".join(kernel)
    assert "ABI=0" not in " ".join(kernel)
    assert ("sm_90" in " ".join(kernel), "sm_80" in " ".join(kernel)) == (True, False)
    assert "module.cpp" in module
    assert "-shared" in link


def test_logged_commands_are_not_taken_for_the_error(gpuwheel):
    tiny(gpuwheel.folder, 'before-build = "echo it went badly; gcc -c a.c; false"', {"a.c": "int a;"})
    (failed,) = gpuwheel("build", "--json", status=1).json["failed"]
    assert failed["error"] == "`before-build` failed\nit went badly"
