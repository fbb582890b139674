"""Which cells each package of a fleet gets."""

import subprocess
import tarfile

import pytest
from support.files import write_files
from support.fleet import by_name, cells_of, package

MATRIX = 'python = "3.12"\ntorch = ["2.8", "2.10", "2.11"]\n'
WITH_TORCH = ["cp312-torch2.8-cu128", "cp312-torch2.10-cu128", "cp312-torch2.11-cu130"]
WITHOUT_TORCH = ["cp312-cu128", "cp312-cu130"]


@pytest.fixture
def plan(gpuwheel, tmp_path):
    package(tmp_path, "ops", before="import torch")
    package(tmp_path, "plain")

    def plan(settings, *flags, status=0):
        write_files(tmp_path, {"gpuwheel.toml": settings})
        return gpuwheel("plan", "--json", *flags, status=status)

    return plan


def test_a_package_without_torch_gets_each_cuda_of_the_torches(plan, tmp_path):
    package(tmp_path, "hidden", files={"csrc/ops.cu": "#include <ATen/ATen.h>"})
    ran = plan(MATRIX + 'packages = ["ops", "plain", "hidden"]')
    assert cells_of(ran) == {"ops": WITH_TORCH, "plain": WITHOUT_TORCH, "hidden": WITH_TORCH}
    assert ran.stderr.count("does not build against torch") == 1


def test_a_table_says_whether_its_package_uses_torch_and_a_flag_says_which(plan):
    settings = MATRIX + 'packages = [{ source = "ops", torch = [] }, { source = "plain", torch = "2.8" }]'
    assert cells_of(plan(settings)) == {"ops": WITHOUT_TORCH, "plain": WITH_TORCH[:1]}
    assert cells_of(plan(settings, "--torch=2.11")) == {"ops": ["cp312-cu130"], "plain": WITH_TORCH[2:]}


def test_a_selector_of_torches_narrows_the_cudas_of_a_package_without_torch(plan):
    ran = plan(MATRIX + 'only = [{ torch = "2.11" }]\npackages = ["ops", "plain"]')
    assert cells_of(ran) == {"ops": WITH_TORCH[2:], "plain": ["cp312-cu130"]}


def test_a_package_wins_over_the_profile_and_the_overrides_and_a_flag_over_all(plan):
    settings = """
        python = "3.12"
        cuda = ["12.8", "13.0"]
        overrides = [{ select = { cuda = "13" }, archs = "10.0" }]
        profiles.quick.archs = "8.0"
        [[packages]]
        source = "plain"
        [[packages]]
        source = "ops"
        archs = "8.6"
        [[packages.overrides]]
        select = { cuda = "12" }
        archs = "8.9"
    """

    def archs(*flags):
        entries = by_name(plan(settings, "--profile=quick", *flags)).values()
        return [cell["archs"] for entry in entries for cell in entry["result"]["cells"]]

    assert archs() == [["80"], ["100"], ["89"], ["86"]]
    assert archs("--set=archs=9.0") == [["90"]] * 4


@pytest.mark.parametrize(
    ("only", "cells"),
    [
        ("Ops", {"ops": WITH_TORCH}),
        ("*cu130*", {"ops": WITH_TORCH[2:], "plain": ["cp312-cu130"]}),
        ("*torch2.8*", {"ops": WITH_TORCH[:1], "plain": []}),
        ("ops/*2.10*,pl*", {"ops": WITH_TORCH[1:2], "plain": WITHOUT_TORCH}),
    ],
)
def test_only_takes_packages_and_cells(plan, only, cells):
    assert cells_of(plan(MATRIX + 'packages = ["ops", "plain"]', f"--only={only}")) == cells


@pytest.mark.parametrize(("only", "message"), [("opps", "did you mean 'ops'"), ("cp39*", "nothing to build for any")])
def test_only_must_match_something(plan, only, message):
    assert message in plan(MATRIX + 'packages = ["ops", "plain"]', f"--only={only}", status=2).json["error"]


def test_shards_have_every_cell_once_and_share_out_single_cells(plan, tmp_path):
    package(tmp_path, "third")
    settings = 'python = "3.12"\ncuda = "13.0"\npackages = ["ops", "plain", "third"]'
    shards = [cells_of(plan(settings, f"--shard={number}/2")) for number in (1, 2)]
    assert [[name for name, cells in shard.items() if cells] for shard in shards] == [["ops", "third"], ["plain"]]


def test_a_marker_rules_cells_out(gpuwheel, tmp_path):
    package(tmp_path, "new")
    write_files(tmp_path, {"r.txt": "./new ; python_version >= '3.13'\nwindows; sys_platform == 'win32'"})
    ran = gpuwheel("plan", "-r", "r.txt", "--python=3.12,3.13", "--cuda=13.0", "--json")
    assert cells_of(ran) == {"new": ["cp313-cu130"], "windows": []}
    assert by_name(ran)["windows"]["left_out"] == 'no cell has sys_platform == "win32"'


def test_markers_choose_among_the_versions_of_torch_and_of_a_package(plan, tmp_path):
    package(tmp_path / "old", "ops", version="0.9", before="import torch")
    lines = """
        torch==2.11.0 ; python_version >= '3.13'
        torch==2.8.0+cu126 ; python_version < '3.13'
        ./ops ; python_version >= '3.13'
        ./old/ops ; python_version < '3.13'
        plain
    """
    write_files(tmp_path, {"r.txt": lines})
    settings = 'python = ["3.12", "3.13"]\npackages = [{ source = "plain", torch = [], python = "3.12" }]'
    assert cells_of(plan(settings, "-r", "r.txt", "--config=gpuwheel.toml")) == {
        "ops": ["cp313-torch2.11.0-cu130"],
        "ops-2": ["cp312-torch2.8.0-cu126"],
        "plain": ["cp312-cu130", "cp312-cu126"],
    }


def test_a_requirement_must_be_met_by_the_source_in_its_table(plan):
    ran = plan(MATRIX + 'packages = ["./plain"]', "plain==2.0", "--config=gpuwheel.toml", status=2)
    assert "its source has version 1.0, and not ==2.0" in by_name(ran)["plain"]["error"]


def test_two_packages_cannot_make_the_same_wheel(plan):
    entries = by_name(plan(MATRIX + 'packages = ["plain", { name = "again", source = "plain" }]', status=2))
    assert [entry["error"] for entry in entries.values()] == [None, "it is plain, as plain is"]


def test_a_need_is_found_by_the_projects_own_name_and_any_spelling_of_its_torch(plan, tmp_path):
    package(tmp_path, "top", before="import torch", needs=["ops"])
    settings = 'python = "3.12"\ntorch = "2.8"\npackages = ["top", { name = "first", source = "ops", torch = "2.8.0" }]'
    assert cells_of(plan(settings, "--only=top"))["first+"] == ["cp312-torch2.8.0-cu128"]


def test_an_error_of_the_system_stops_no_other_package(plan, tmp_path):
    with tarfile.open(tmp_path / "long-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "plain", "x" * 300)
    entries = by_name(plan(MATRIX + 'packages = ["long-1.0.tar.gz", "plain"]', status=1))
    assert "File name too long" in entries["long"]["error"]
    assert entries["plain"]["status"] == 0


def test_settings_may_come_through_a_pipe(gpuwheel, tmp_path):
    package(tmp_path, "a")
    package(tmp_path, "b")
    for sources in (["a"], ["a", "b"]):
        with gpuwheel.start("plan", *sources, "--config=/dev/stdin", stdin=subprocess.PIPE) as process:
            stdout, _ = process.communicate('python = "3.13"\ncuda = "13.0"')
        assert stdout.count("cp313-cu130") == len(sources)


def test_a_package_that_cannot_be_planned_stops_no_other(plan, gpuwheel):
    ran = plan(MATRIX + 'packages = [{ source = "ops", patches = "absent.patch" }, "plain"]', status=2)
    assert cells_of(ran) == {"ops": [], "plain": WITHOUT_TORCH}
    assert "error: ops: the patch absent.patch does not exist" in ran.stderr
    table = gpuwheel("plan", status=2).stdout
    assert "FAILED: the patch absent.patch" in table
    assert table.endswith("2 packages, 1 failed: ops\n")


def test_what_a_selected_cell_needs_is_planned_with_all_that_it_requires(plan, tmp_path):
    package(tmp_path, "top", before="import torch", needs=["Middle>=1"])
    package(tmp_path, "middle", requires=["plain", "ops; extra == 'all'"])
    settings = MATRIX + 'packages = ["top", "middle", "plain", "ops"]'
    assert "+" not in "".join(cells_of(plan(settings)))
    assert cells_of(plan(settings, "--only=top/*cu128*")) == {
        "top": WITH_TORCH[:2],
        "middle+": ["cp312-cu128"],
        "plain+": ["cp312-cu128"],
    }


def test_a_need_that_no_cell_fits_is_found_by_the_plan(plan):
    settings = MATRIX + 'packages = [{ source = "ops", build-requires = "plain" }, { source = "plain", cuda = 13.0 }]'
    entries = by_name(plan(settings, status=1))
    assert "needs plain to build, which has no cell that fits cp312-torch2.8-cu128" in entries["ops"]["error"]
    assert entries["plain"]["status"] == 0


def test_each_cell_needs_the_version_that_its_markers_choose(gpuwheel, tmp_path):
    package(tmp_path, "top", needs=["base", "tool; python_version < '3.13'"])
    package(tmp_path, "base")
    package(tmp_path, "tool")
    package(tmp_path / "old", "base", version="0.9")
    lines = """
        ./top
        ./base ; python_full_version >= '3.13.1'
        ./old/base ; python_full_version < '3.13.1'
        ./tool
    """
    write_files(tmp_path, {"r.txt": lines})
    ran = gpuwheel("plan", "-r", "r.txt", "--python=3.12,3.13", "--cuda=13.0", "--only=top", "--json")
    assert cells_of(ran) == {
        "top": ["cp312-cu130", "cp313-cu130"],
        "base+": ["cp313-cu130"],
        "base-2+": ["cp312-cu130"],
        "tool+": ["cp312-cu130"],
    }


def test_a_need_is_met_by_the_version_that_it_asks_for(plan, tmp_path):
    package(tmp_path, "top", needs=["plain<1"])
    package(tmp_path / "old", "plain", version="0.9")
    settings = MATRIX + 'packages = ["top", "plain", { name = "older", source = "old/plain" }]'
    assert set(cells_of(plan(settings, "--only=top"))) == {"top", "older+"}
    entries = by_name(plan(MATRIX + 'packages = ["top", "plain"]', status=1))
    assert entries["top"]["error"] == "it needs plain: the fleet has 1.0, and not <1"


def test_a_folder_of_patches_that_hides_a_package_gets_a_warning(plan, tmp_path):
    write_files(tmp_path, {"gsplat/fix.patch": ""})
    said = plan(MATRIX + 'packages = [{ source = "gsplat", patches = "gsplat/fix.patch" }]').stderr
    assert "the folder gsplat has neither a pyproject.toml nor a setup.py" in said
    assert "as in gsplat>0" in said


def test_a_cycle_is_an_error(plan, tmp_path):
    package(tmp_path, "a", needs=["b"])
    package(tmp_path, "b", files={"setup.py": "setup(setup_requires=['c'])"})
    package(tmp_path, "c", needs=["a"])
    error = plan(MATRIX + 'packages = ["a", "b", "c"]', status=2).json["error"]
    assert error == "the packages need each other to build: a needs b, which needs c, which needs a"


def test_packages_may_require_each_other_at_run_time(plan, tmp_path):
    package(tmp_path, "a", requires=["b"])
    package(tmp_path, "b", requires=["a"])
    assert cells_of(plan(MATRIX + 'packages = ["a", "b"]')) == {"a": WITHOUT_TORCH, "b": WITHOUT_TORCH}
