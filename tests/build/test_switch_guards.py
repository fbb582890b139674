"""The search for switches stops no sound build, and overrides no choice."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.binaries import library, with_code
from support.files import write_files, write_wheel

from gpuwheel.build.cell_checks import NoGpuCode, require_compiled
from gpuwheel.build.switches import memory, wrapper
from gpuwheel.build.switches.build_tree import BuildTree, holds_kernels, libraries_in
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.leftovers import require_no_placeholders
from gpuwheel.build.switches.search import SwitchSearch
from gpuwheel.build.switches.simd import dropped_instructions
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.template import Template

READS_SWITCHES = {"setup.py": 'os.getenv("USE_CUDA") == "1"; os.getenv("USE_GPU")', "k.cu": "__global__ void k() {}"}
GGML = 'if(DEFINED ENV{SOURCE_DATE_EPOCH})\nendif()\noption(X_AVX "" ${I})\noption(X_AVX2 "" ${I})'
WITH_GGML = {"setup.py": 'run(["cmake"])', "x/CMakeLists.txt": GGML, "x/cmake/Find.cmake": "set(X_AVX OFF)"}


def search_in(folder, platform=Platform.LINUX_X86_64, **settings):
    snapshot = SimpleNamespace(folder=folder, root=folder)
    run = SimpleNamespace(machine=SimpleNamespace(emit=print), project=SimpleNamespace(snapshot=snapshot))
    cell = SimpleNamespace(id="cell", targets=["9.0"], platform=platform, accelerator=SimpleNamespace(kind="cuda"))
    return SwitchSearch(run, cell, CellSettings(**settings))


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({}, True),
        ({"environment": {"USE_CUDA": Template("0")}}, True),
        ({"environment": {"USE_CUDA": Template("ON")}}, False),
        ({"before_build": [Template("make")]}, False),
        ({"platform": Platform.WIN_AMD64}, False),
    ],
)
def test_when_a_build_starts_with_a_trial(tmp_path, options, starts):
    def prepare(stage):
        raise InterruptedError

    search = search_in(write_files(tmp_path, READS_SWITCHES), **options)
    has_started = False
    try:
        search.try_out(prepare, tmp_path / "log", is_watched=True)
    except InterruptedError:
        has_started = True
    assert has_started == starts


@pytest.mark.parametrize(
    ("line", "may_compile"),
    [
        ("COMMAND = cd /b && /v/python -m pkg.make_kernels", True),
        ("COMMAND = cd /elsewhere && python gen.py", True),
        ("COMMAND = cd /b && /b/generator", True),
        ("COMMAND = /v/cmake -E env A=1 ./generator", True),
        ("COMMAND = /v/meson --internal exe --capture k.c -- ./generator", True),
        ("POST_BUILD = cd /b && ./generator", True),
        ("POST_BUILD = :", False),
        ("COMMAND = cd /b && /v/cmake -E copy a b", False),
        ("COMMAND = cd /b && /v/cmake -DCMAKE_INSTALL_DO_STRIP=1 -P cmake_install.cmake", False),
        ("COMMAND = /v/meson install --no-rebuild", False),
    ],
)
def test_any_unknown_command_of_a_plan_may_compile(tmp_path, line, may_compile):
    write_files(tmp_path, {"build.ninja": f"build a: CUSTOM_COMMAND\n  {line}\n"})
    assert BuildTree(tmp_path, tmp_path).may_build_more == may_compile


@pytest.mark.parametrize("link", ["g++ a.o {0}/libk.so -o m.so", "g++ a.o -L{0} -lk -lcublas -lcudadevrt"])
def test_kernels_may_come_from_a_library_outside_the_build(tmp_path, link):
    for name in ("libk.so", "libcublas.so", "libcudadevrt.a"):
        (tmp_path / name).write_bytes(with_code("sm_90"))
    assert list(filter(holds_kernels, libraries_in(link.format(tmp_path)))) == [tmp_path / "libk.so"]


@pytest.mark.parametrize(
    ("files", "is_restored"),
    [
        ({}, True),
        ({"CMakeLists.txt": 'set(X_AVX2 OFF CACHE BOOL "")'}, False),
        ({"CMakeLists.txt": "if (APPLE)\nif(A)\nendif()\nset(X_AVX2 OFF)\nendif()"}, True),
        ({"CMakeLists.txt": "if(APPLE)\nelse()\nset(X_AVX2 OFF)\nendif()"}, False),
        ({"setup.py": 'run(["cmake", f"-DX_AVX2={wanted}"])'}, False),
    ],
)
def test_the_projects_own_choice_of_instructions_stands(tmp_path, files, is_restored):
    write_files(tmp_path, WITH_GGML | files)
    assert bool(dropped_instructions(ProjectFiles(tmp_path, tmp_path), [])) == is_restored


@pytest.mark.parametrize(("locked", "count"), [({}, 2), ({"build": []}, 0), ({"build": [], "instructions": []}, 2)])
def test_a_locked_build_restores_instructions_only_if_its_record_did(tmp_path, locked, count):
    search = search_in(write_files(tmp_path, WITH_GGML))
    search.restore_instructions(locked)
    assert len(search.changes.cmake) == count


@pytest.mark.parametrize(("header", "is_enough"), [("", True), ("__global__ void k() {}", False)])
def test_a_wheel_that_only_calls_the_driver_gets_its_switch_first(tmp_path, header, is_enough):
    search = search_in(write_files(tmp_path, {"setup.py": 'os.getenv("USE_CUDA")', "k.hpp": header}))
    wheel = SimpleNamespace(has_gpu_code=False)
    with pytest.raises(NoGpuCode) as raised:
        search.require_switch_was_tried(wheel)
    assert search.remedies(raised.value)
    assert search.changes.variables == {"USE_CUDA": "1"}
    with nullcontext() if is_enough else pytest.raises(NoGpuCode):
        search.require_switch_was_tried(wheel)


@pytest.mark.parametrize(
    ("settings", "has_gpu", "is_recalled"),
    [
        ({}, False, True),
        ({}, True, False),
        ({"toolchain": "system"}, False, False),
        ({"before_build": [Template("make")]}, False, False),
    ],
)
def test_no_switch_is_recalled_where_its_cause_is_out_of_sight(tmp_path, monkeypatch, settings, has_gpu, is_recalled):
    monkeypatch.setattr(memory, "_GPU_DEVICES", [tmp_path if has_gpu else tmp_path / "absent"])
    project = SimpleNamespace(settings=SimpleNamespace(for_cell=lambda _: CellSettings(**settings)))
    note = {"changes": {"variables": {"USE_CUDA": "1"}}, "turned_on": ["USE_CUDA=1"], "tools": "same"}
    cell = SimpleNamespace(platform=Platform.LINUX_X86_64)
    search = search_in(write_files(tmp_path, READS_SWITCHES))
    memory.SwitchMemory(SimpleNamespace(run=SimpleNamespace(project=project), cell=cell, read=lambda _: note)).recall(
        search
    )
    assert bool(search.changes.variables) == bool(search.turned_on) == is_recalled


def test_only_a_wheel_with_gpu_code_needs_a_compile_that_was_seen():
    tally = SimpleNamespace(ran=0, reused=0, unsplit=0)
    build_env = SimpleNamespace(cell=SimpleNamespace(targets=["9.0"]), session=SimpleNamespace(tally=tally))
    require_compiled(build_env, SimpleNamespace(has_gpu_code=False))
    with pytest.raises(GpuwheelError, match="no compiler ran"):
        require_compiled(build_env, SimpleNamespace(has_gpu_code=True))


def test_a_wheel_with_a_placeholder_is_refused(tmp_path):
    files = {"a.so": library(), "b.so": library(exports=("gpuwheel_placeholder_0123456789abcdef",))}
    with pytest.raises(GpuwheelError, match=r"b\.so holds an empty object"):
        require_no_placeholders(write_wheel(tmp_path, "m-1-py3-none-linux_x86_64.whl", files))


def test_the_wrapper_knows_its_own_folder_in_any_spelling(tmp_path):
    for name in ("own", "real"):
        write_files(tmp_path, {f"{name}/cmake": f'#!/bin/sh\necho {name} "$@"'})
        (tmp_path / name / "cmake").chmod(0o755)
    argv = [sys.executable, "-IS", Path(wrapper.__file__), "cmake", tmp_path / "own", "-DA=1", "--", "."]
    env = {"PATH": os.pathsep.join([f"{tmp_path}/own/", f"{tmp_path}/real"])}
    assert subprocess.check_output(argv, env=env, text=True) == "real -DA=1 .\n"
