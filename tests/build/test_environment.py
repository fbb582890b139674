"""What a build sees, and `exec`, which shows it."""

import json
import os
import pty
import shutil
from pathlib import Path

import pytest
from support.projects import TOOLS, install, member, output_of, tiny

from gpuwheel.core.versions import Release

pytestmark = pytest.mark.compiler

PRINT_VARIABLES = ("python", "-c", "import json, os; print(json.dumps(dict(os.environ)))")


def test_a_build_sees_the_switches_and_only_the_variables_that_were_let_in(gpuwheel):
    settings = 'environment = { WHERE = "{python}/{cuda}" }\nenvironment-pass = "LET_*"'
    tiny(gpuwheel.folder, settings, {"setup.py": "# reads OWN_FORCE_BUILD"})
    outside = {"LET_IN": "1", "SECRET": "1", "CXXFLAGS": "-O0", "MAKEFLAGS": "s"}
    ran = gpuwheel("exec", "--arch=8.0,9.0a+PTX", "--env=GIVEN=a=b", "--", *PRINT_VARIABLES, env=outside)
    expected = {"FORCE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": "8.0;9.0a+PTX", "CUDAARCHS": "80;90a"}
    expected |= {"MAMBA_FORCE_BUILD": "TRUE", "OWN_FORCE_BUILD": "TRUE", "WHERE": "3.12/13.0", "GIVEN": "a=b"}
    assert expected.items() <= ran.json.items()
    assert outside.keys() & ran.json.keys() == {"LET_IN"}
    assert "CXXFLAGS" in ran.stderr
    assert "SECRET" not in ran.stderr
    assert "MAKEFLAGS" not in ran.stderr  # make sets it for whatever it runs


def test_the_ref_is_that_of_the_workflow_or_else_what_git_has_checked_out(gpuwheel):
    source = tiny(gpuwheel.folder / "source", 'environment = { FROM = "wheel-{ref}" }')

    def show(ref="", status=0):
        return gpuwheel("exec", source, "--", "printenv", "FROM", env={"GITHUB_REF_NAME": ref}, status=status)

    def git(*arguments):
        output_of("git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments, cwd=source)

    assert "{ref} has no value" in show(status=1).stderr
    git("init", "--initial-branch=fix/one")
    git("commit", "--allow-empty", "-m", "One")
    git("tag", "v1")
    assert show().stdout == "wheel-fix/one\n"
    assert show("7/merge").stdout == "wheel-7/merge\n"
    tiny(source, '\nlocal-version = "{accelerator}.{ref}"')
    (wheel,) = gpuwheel("build", source, "--json", env={"GITHUB_REF_NAME": ""}).json["wheels"]
    assert "tiny-1.0+cu130.fix.one-" in wheel["path"]
    tiny(source, 'environment = { FROM = "wheel-{ref}" }')
    git("checkout", "--detach")
    assert show().stdout == "wheel-v1\n"


def test_a_variable_can_name_the_cells_toolkit(gpuwheel):
    tiny(gpuwheel.folder, 'environment = { CUDA_DIR = "{cuda_home}", HIP_DIR = "{rocm_home}" }')
    script = 'test -z "$HIP_DIR" -a -f $CUDA_DIR/include/cuda.h && $CUDA_DIR/bin/nvcc --version'
    assert "release 12.8" in gpuwheel("exec", "--cuda=12.8", "--", "sh", "-c", script).stdout


def test_exec_keeps_what_it_made_and_follows_the_source(gpuwheel):
    source = tiny(gpuwheel.folder / "source", files={"old.txt": ""})
    gpuwheel("exec", source, "--", "touch", "made-{python_tag}")
    (source / "old.txt").rename(source / "new.txt")
    listed = set(gpuwheel("exec", source, "--", "ls").stdout.split())
    assert listed - {path.name for path in source.iterdir()} == {"made-cp312"}
    assert "new.txt" in listed


def test_exec_runs_in_every_cell_and_reports_each_status(gpuwheel):
    tiny(gpuwheel.folder)
    ran = gpuwheel("exec", "--cuda=12.8,13.0", "--json", "--", "sh", "-c", "nvcc --version | grep 13.0", status=1)
    assert [run["status"] for run in ran.json["runs"]] == [1, 0]


def test_hooks_and_the_version_command_shape_a_cpu_wheel(gpuwheel):
    settings = """
        cpu = true
        version-command = "echo 2.5+nightly"
        before-build = "sed -i 's/runtime /{version} {accelerator} /' module.cpp"
    """
    tiny(gpuwheel.folder, settings)
    wheel = Path(gpuwheel("build", "--only=*cpu*", "--json").json["wheels"][0]["path"])
    assert wheel.name == "tiny-2.5+nightly.cpu-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert b"2.5 cpu " in member(wheel, ".so")
    assert b"Requires-Dist" not in member(wheel, "METADATA")


def test_a_library_that_a_hook_builds_is_bundled_and_finished_like_the_rest(gpuwheel, tmp_path):
    settings = """
        before-build = '''mkdir lib; nvcc -Xcompiler=-fPIC -c kernel.cu
        g++ -shared kernel.o -lcudart -Wl,-rpath,$CUDA_HOME/lib64 -o lib/libkernel.so'''
        environment.TINY_NO_CUDA = "1"
        environment.LDFLAGS = "-Wl,--no-as-needed -L{project}/lib -lkernel -Wl,-rpath,{project}/lib"
    """
    source = tiny(tmp_path / "source", settings)
    first, second = (gpuwheel("build", source, "--json").json["wheels"][0] for _ in range(2))
    assert first["sha256"] == second["sha256"]
    script = "import tiny; print(*{l.split()[-1] for l in open('/proc/self/maps') if 'libcudart' in l})"
    assert output_of(install(tmp_path / "env", first["path"]), "-c", script).startswith(str(tmp_path / "env"))


def test_the_system_toolchain_is_the_installed_one(gpuwheel):
    tiny(gpuwheel.folder, 'toolchain = "system"')
    gcc, cuda = TOOLS.host_compiler(13), TOOLS.cuda(Release.parse("12.8"), ())
    installed = {"CC": str(gcc.cc), "CXX": str(gcc.cxx), "CUDA_HOME": str(cuda.root)}
    (wheel,) = gpuwheel("build", "--cuda=12.8", "--json", env=installed).json["wheels"]
    assert json.loads(Path(wheel["record"]).read_text())["tools"]["cuda"][0].startswith("nvcc 12.8.")
    assert b"Requires-Dist: nvidia-cuda-runtime-cu12<13,>=12.8" in member(wheel["path"], "METADATA")
    (failed,) = gpuwheel("build", "--cuda=12.1", "--json", env=installed, status=1).json["failed"]
    assert failed["error"].startswith("CUDA 12.1 is not installed")


def test_a_terminal_shows_live_rows(gpuwheel):
    tiny(gpuwheel.folder)
    ours, theirs = pty.openpty()
    shown = b""
    with gpuwheel.start("build", stderr=theirs, env={"TERM": "xterm", "COLUMNS": "120"}) as process:
        os.close(theirs)
        with pytest.raises(OSError, match="Input/output"):  # how a terminal ends  # noqa: PT012
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert b"0 of 1 cells done" in shown
    assert b"run, 0 reused" in shown


def test_a_second_machine_reuses_a_shared_cache(gpuwheel, bucket):
    source = tiny(gpuwheel.folder / "source")
    build = ("exec", source, f"--shared-cache=s3://{bucket}/cache", "--json")
    gpuwheel(*build, "--shared-cache-write", "--", "nvcc", "-c", "kernel.cu")
    shutil.rmtree(gpuwheel.folder / "cache")
    assert gpuwheel(*build, "--", "nvcc", "-c", "kernel.cu").json["runs"][0]["steps"]["ran"] == 0
