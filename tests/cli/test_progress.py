"""Files done and time left: each figure is right, or it is left out."""

import re
import shutil
import time

import pytest
from support.files import write_files
from support.projects import PROJECTS, tiny

from gpuwheel.build.wheelhouse import Wheelhouse
from gpuwheel.cli.progress import Progress
from gpuwheel.compiler.cache.store import Store
from gpuwheel.core.cell import CPU, Cell, Platform
from gpuwheel.core.events import (
    BuildEnded,
    BuildProgress,
    BuildStarted,
    CellEnded,
    CellProgress,
    StageStarted,
    StepFinished,
)
from gpuwheel.core.versions import Python
from gpuwheel.pipeline.progress.build_log import BuildLog
from gpuwheel.pipeline.progress.memory import BuildMemory
from gpuwheel.pipeline.progress.watch import ProgressWatch

CELLS = [Cell(Python.parse(f"3.{minor}"), None, CPU, None, Platform.current()) for minor in range(10, 14)]
BACKEND = "$ python /site/pyproject_hooks/_in_process/_in_process.py build_wheel /tmp/a"
LISTS = "gpuwheel: source files of the extensions: {}".format


class Build:
    """Plays a build's events to the watch, by a clock of its own."""

    def __init__(self, folder):
        self.now = 0
        self.wheelhouse = Wheelhouse(folder)
        self.watch = ProgressWatch(CELLS, self.wheelhouse, lambda _: None, lambda: self.now)
        self.memory = BuildMemory(Store(folder / "cache", 1 << 30, print), "demo")

    def start(self, cell, *lines):
        self.cell = cell
        self.wheelhouse.start_log(cell)
        self.watch(StageStarted(cell.id, "compiling"))
        self.log(BACKEND, *lines)

    def log(self, *lines):
        with self.wheelhouse.log_of(self.cell).open("a") as log:
            log.writelines(f"{line}\n" for line in lines)

    def compile(self, names, seconds, *, reused=False):
        for name in names:
            self.now += 0.01 if reused else seconds
            self.watch(StepFinished(self.cell.id, f"{name}.cu", "host", reused, "", seconds))

    def finish(self):
        self.watch(StageStarted(self.cell.id, "finishing"))
        self.watch(CellEnded(self.cell.id, "built"))

    @property
    def row(self):
        return self.watch.progress().cells[-1]


@pytest.fixture
def build(tmp_path):
    build = Build(tmp_path)
    with build.watch.reporting(build.memory):
        yield build


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["[1/9] Building CUDA object a.o", "[2/9] Building CXX object b.o"], (2, 9, None)),
        (["[3/9] Compiling Cuda object a.o"], (3, 9, None)),
        (["[1/9] Creating directories for 'x'", "[9/9] Completed 'x'", "[1/4] Building C object"], (1, 4, None)),
        ([LISTS(14), "[1/2] c++ -MMD -c a.cpp -o a.o"], (0, 14, None)),
        ([LISTS(0), "[5/40] Building CUDA object a.o"], (5, 40, None)),
        (["[2/2] c++ -c a.cpp", "[1/3] c++ -c b.cpp", "[2/3] c++ -c c.cpp"], (0, None, None)),
        (["[ 40%] Building CUDA object a.o", "[ 33%] Building CXX object b.o"], (0, None, 40)),
        (["[5/6] Building C object a.o", BACKEND], (0, None, None)),
        (["a.cu(3): warning: [1/2] Building", "gcc -c a.c"], (0, None, None)),
    ],
)
def test_the_total_is_that_of_the_whole_cell_or_none(build, lines, expected):
    build.start(CELLS[0], *lines)
    assert (build.row.files_done, build.row.files, build.row.percentage) == expected


def test_the_time_left_needs_three_files_and_goes_once_it_is_overdue(build):
    build.start(CELLS[0], LISTS(20))
    build.compile("ab", 60)
    assert build.row == CellProgress(CELLS[0].id, "compiling", 2, 20)
    build.compile("c", 60)
    assert build.row.seconds_left == 17 * 60
    build.now += 60
    assert build.row.seconds_left == 16 * 60
    build.now += 17 * 60
    assert build.row.seconds_left is None


def test_a_resumed_build_does_not_take_its_pace_from_the_cache(build):
    build.start(CELLS[0], LISTS(100))
    build.now += 15
    build.compile(range(80), 600, reused=True)
    assert build.row.seconds_left is None
    build.compile("abc", 600)
    assert build.row.seconds_left == pytest.approx(17 * 600, rel=0.02)


def test_a_total_that_proves_too_low_is_dropped(build):
    build.start(CELLS[0], LISTS(2))
    build.compile("abcd", 60)
    assert build.row == CellProgress(CELLS[0].id, "compiling", 4)


def test_a_part_counts_only_its_own_files(build):
    build.start(CELLS[0], LISTS(73), "[73/73] c++ -c a.cpp")
    build.watch(StageStarted(CELLS[0].id, "compiling", files=18))
    build.compile("abc", 60)
    assert build.row == CellProgress(CELLS[0].id, "compiling", 3, 18, seconds_left=15 * 60)


def test_probes_of_the_compiler_are_not_files(build):
    build.start(CELLS[0])
    build.compile(["b/CMakeFiles/CMakeCUDACompilerId", "b/meson-private/sanitycheck", "a"], 1)
    assert build.row.files_done == 1


def test_an_earlier_build_tells_the_total_and_the_cost_until_the_project_changes(build):
    build.start(CELLS[0])
    build.compile("ab", 100)
    build.compile("c", 500)
    build.finish()
    build.start(CELLS[1])
    build.compile("ab", 100)
    assert build.row == CellProgress(CELLS[1].id, "compiling", 2, 3, is_remembered=True, seconds_left=500)
    build.log(LISTS(9))
    assert build.row == CellProgress(CELLS[1].id, "compiling", 2, 9)


def test_the_matrix_has_a_time_left_once_a_cell_like_the_waiting_ones_is_built(build):
    build.start(CELLS[0])
    build.now += 1000
    build.finish()
    build.start(CELLS[1])
    assert build.watch.progress().seconds_left is None  # Only a cold cell has been timed.
    build.now += 30
    build.finish()
    build.start(CELLS[2])
    build.now += 10
    assert build.watch.progress().seconds_left == 20 + 30


def test_without_a_terminal_lines_come_at_intervals_until_the_build_ends(capsys):
    rows = (
        CellProgress("a", "compiling", 12, 73, seconds_left=2410),
        CellProgress("b", "compiling", 2, 9, is_remembered=True),
        CellProgress("c", "compiling", percentage=40),
        CellProgress("d", "checking"),
    )
    expected = (
        ": 1 of 8 cells done, about 2h 00m left; a: compiling, 12 of 73 files, about 40m left; "
        "b: compiling, 2 of about 9 files; c: compiling, 40%; 1 more running\n"
    )
    shown, deadline = "", time.monotonic() + 20
    with Progress(line_seconds=0.01) as progress:
        for event in (BuildStarted(8), CellEnded("e", "built"), BuildProgress(rows, 7300)):
            progress(event)
        while shown.count(expected) < 2:
            assert time.monotonic() < deadline, shown
            time.sleep(0.01)
            shown += capsys.readouterr().err
        progress(BuildEnded())
        capsys.readouterr()
        time.sleep(0.05)
        assert capsys.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.compiler
def test_a_real_build_of_several_extensions_prints_its_total_within_a_minute(gpuwheel):
    setup = """
        import time
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext
        class Slow(build_ext):
            def build_extension(self, extension):
                if extension.name == "b":
                    time.sleep(50)
                super().build_extension(extension)
        extensions = [Extension("tiny", ["module.cpp", "a.c"]), Extension("b", ["b.c"])]
        setup(packages=[], ext_modules=extensions, cmdclass={"build_ext": Slow})
    """
    tiny(gpuwheel.folder, files={"setup.py": setup, "a.c": "int a;", "b.c": "int b;"})
    ran = gpuwheel("build", "--time-limit=47s", status=75)
    assert re.search(r"after 4\ds: cp312-\S+ compiling, 2 of 3 files\n", ran.stderr)


@pytest.mark.slow
@pytest.mark.compiler
def test_the_makefiles_of_a_real_cmake_give_a_percentage(gpuwheel):
    shutil.copytree(PROJECTS / "saxpy", gpuwheel.folder, dirs_exist_ok=True)
    project = """
        build-system = { requires = ["scikit-build-core"], build-backend = "scikit_build_core.build" }
        project = { name = "saxpy", version = "0.3" }
    """
    write_files(gpuwheel.folder, {"pyproject.toml": project})
    gpuwheel("build", "--python=3.12", "--cuda=13.0", "--arch=9.0", "--env=CMAKE_GENERATOR=Unix Makefiles")
    log = BuildLog(gpuwheel.folder / "wheelhouse/logs/cp312-cu130-linux_x86_64.log")
    log.read()
    assert 50 <= log.percentage < 100


def test_a_terminal_of_80_columns_has_room_for_the_files_and_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    cell = "cp312-torch2.11-cu130-linux_x86_64"
    with Progress() as progress:
        progress(BuildStarted(8))
        progress(StepFinished(cell, "flash_fwd_hdim64_bf16_sm80.cu", "cicc compute_90", False, ""))
        progress(BuildProgress((CellProgress(cell, "compiling", 12, 73, seconds_left=2400),), 9000))
    shown = capsys.readouterr().err
    assert "0 of 8 cells done, about 2h 30m left" in shown
    assert f"{cell}  12 of 73 files, about 40m left" in shown
