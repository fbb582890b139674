"""The scoreboard says how far each package got, and no more."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from support.files import write_files
from support.projects import PROJECTS, ROOT, tiny

from gpuwheel.ledger.runs import CaseResult, RunRecord, write_run

SCRIPTS = ROOT / "scripts/scoreboard"
PAGE = ROOT / "docs/scoreboard.md"
CELL = 'python = "3.12"\ntorch = "2.11"\ncuda = "13.0"\narch = "9.0"\n'


@pytest.fixture
def scoreboard(tmp_path):
    shutil.copy(PAGE, tmp_path / "page.md")

    def run(packages, *arguments, status=0):
        """Returns the columns of each package's row, after its version."""
        (tmp_path / "list.toml").write_text(CELL + packages)
        files = ["--list=list.toml", "--results=results.json", "--page=page.md", "--work=work"]
        env = os.environ | {"GPUWHEEL_CACHE_DIR": str(tmp_path / "cache")}
        argv = [sys.executable, SCRIPTS / "run.py", *files, *arguments]
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        rows = re.findall(r"(?m)^\| (\S+) \| \d\S* \| (.*) \|$", (tmp_path / "page.md").read_text())
        return {name: row.split(" | ") for name, row in rows}

    return run


def test_the_page_is_made_from_the_committed_results(tmp_path):
    shutil.copy(PAGE, tmp_path / "page.md")
    subprocess.run([sys.executable, SCRIPTS / "run.py", "--table", f"--page={tmp_path}/page.md"], check=True)
    assert (tmp_path / "page.md").read_text() == PAGE.read_text()
    assert len(tomllib.loads((SCRIPTS / "packages.toml").read_text())["packages"]) >= 25


@pytest.mark.compiler
def test_a_package_is_stopped_at_its_first_kernels_or_built_and_imported(scoreboard, tmp_path):
    tiny(tmp_path / "tiny")
    packages = """
        packages.tiny = { version = "1.0", source = "tiny", settings = "unknown-key = 1" }
        packages.other = { version = "1.0" }
    """
    rows = scoreboard(packages, "Tiny")
    assert (rows["tiny"], rows["other"][0]) == (["first kernels", "none", "no", ""], "not tried")
    assert list(tmp_path.glob("work/*/*.whl")) == []
    assert scoreboard(packages, "tiny", "--until=end")["tiny"] == ["built", "none", "no", ""]
    assert scoreboard(packages, "tiny")["tiny"][0] == "built"


@pytest.mark.compiler
@pytest.mark.slow
def test_kernels_can_come_first_and_the_table_says_so(scoreboard, tmp_path):
    tiny(tmp_path / "tiny", files={"module.cpp": "#error An hour would pass here."})
    packages = 'packages.tiny = { version = "1.0", source = "tiny" }'
    scoreboard(packages, "--kernels-first", "--until=end", status=1)
    row = scoreboard(packages, "--kernels-first", "--jobs=1")["tiny"]
    assert row == ["first kernels", "none", "no", "Tried with `--kernels-first`."]


@pytest.mark.compiler
@pytest.mark.slow
def test_needed_settings_are_shown_and_a_wheel_that_crashes_is_not_built(scoreboard, tmp_path):
    setup = tiny(tmp_path / "picky") / "setup.py"
    setup.write_text(f"import os\nos.environ['PICKY']\n{setup.read_text()}")
    module = tiny(tmp_path / "crashing") / "module.cpp"
    module.write_text(f"{module.read_text()}\n__attribute__((constructor)) static void crash() {{ abort(); }}\n")
    packages = """
        packages.picky = { version = "1.0", source = "picky", settings = "environment.PICKY = 'a|b'" }
        packages.crashing = { version = "1.0", source = "crashing" }
    """
    scoreboard(packages, "crashing", "--until=end")
    rows = scoreboard(packages, "--untried")
    assert rows["crashing"] == ["wheel, not imported", "none", "no", "Stopped: `importing tiny failed`"]
    assert rows["picky"] == ["first kernels", r"`environment.PICKY = 'a\|b'`", "no", ""]


@pytest.mark.compiler
def test_what_cmake_compiles_while_it_configures_is_no_kernel(scoreboard, tmp_path):
    source = shutil.copytree(PROJECTS / "saxpy", tmp_path / "saxpy")
    files = {
        "pyproject.toml": """
            build-system = { requires = ["scikit-build-core"], build-backend = "scikit_build_core.build" }
            project = { name = "saxpy", version = "0.3" }
        """,
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.26)
            project(saxpy LANGUAGES CUDA)
            set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
            try_compile(WORKS SOURCES ${CMAKE_SOURCE_DIR}/kernel.cu)
            message(FATAL_ERROR "the kernel compiles: ${WORKS}")
        """,
    }
    write_files(source, files)
    stage, settings, _, note = scoreboard('packages.saxpy = { version = "0.3", source = "saxpy" }')["saxpy"]
    assert (stage, settings, note[:9]) == ("no kernel", "not known", "Stopped: ")
    assert "the kernel compiles: TRUE" in (tmp_path / "work/saxpy/build.txt").read_text()
    assert str(tmp_path) not in (tmp_path / "results.json").read_text()


def test_records_from_a_gpu_are_taken_for_the_listed_version_only(scoreboard, tmp_path):
    def record(wheel, status, time, *, suite="kernels", gpus=("H100",)):
        cases = [CaseResult("", status, 1.0)] if gpus else []
        name = f"{wheel}+cu130-cp312-cp312-linux_x86_64.whl"
        fields = (name, "0" * 64, suite, "", "3.12", None, status, "", cases, "local", gpus, "580", "0.1.0", time)
        write_run(tmp_path / "gpu", RunRecord(*fields))

    packages = "".join(f'packages.{name}.version = "1.0"\n' for name in ("a-b", "wrong", "old", "broken", "cpu"))
    scoreboard(packages, "--records=gpu", status=1)
    scoreboard(packages, "nobody", status=1)
    record("a_b-1.0", "failed", "1")
    record("a_b-1.0", "passed", "2")
    record("wrong-1.0", "failed", "1")
    record("wrong-1.0", "passed", "2", suite="other")
    record("old-0.9", "passed", "1")
    record("broken-1.0", "failed", "1", suite="import", gpus=())
    record("cpu-1.0", "passed", "1", suite="import", gpus=())
    rows = scoreboard(packages, "--records=gpu")
    assert {name: (row[0], row[2]) for name, row in rows.items()} == {
        "a-b": ("built", "H100"),
        "wrong": ("built", "failed on H100"),
        "old": ("not tried", "no"),
        "broken": ("not tried", "no"),
        "cpu": ("built", "no"),
    }
    assert sorted(json.loads((tmp_path / "results.json").read_text())) == ["a-b", "cpu", "wrong"]
    assert scoreboard('packages.a-b.version = "1.1"', "--table")["a-b"][0] == "not tried"
