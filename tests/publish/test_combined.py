"""Publishing combined wheels: what each target takes, the gates, --missing and yanking."""

import json
import os
import random
import shutil
import sys
from pathlib import Path

import pytest
from support.combined import BUILDS, combine_folder, labelled, torch_files
from support.files import write_wheel
from support.projects import TOOLS, output_of
from support.publishing import links, write_sdist
from uv import find_uv_bin

from gpuwheel.checks import destinations
from gpuwheel.core.versions import Python

pytestmark = pytest.mark.compiler

HOUSE = Path("wheelhouse")
NAME = "demo-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"
MATRIX = 'python = "3.12"\ntorch = ["2.8", "2.10", "2.11"]\n'
COMBINE = MATRIX + "combine = true\n"
INDEX = '[[publish]]\nto = "index"\nurl = "site"\n'


def pypi(url="http://127.0.0.1:9", more="sdist = false"):
    return f'[[publish]]\nto = "pypi"\nurl = "{url}/"\nindex-url = "{url}/simple/"\n{more}\n'


@pytest.fixture(autouse=True)
def _project():
    Path("pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n[build-system]\nrequires = ["torch"]')


def build(builds=BUILDS, python="3.12", *, folder=HOUSE, text="", tags=None, **options):
    """Labelled wheels that differ in one file."""
    tag = Python.parse(python).tag
    options |= {"python": python, "tags": tags or f"{tag}-{tag}-manylinux_2_28_x86_64"}
    paths = []
    for torch, accelerator in builds:
        files = {"demo/__init__.py": "", "demo/which.py": f"BUILD = {torch + text!r}\n"}
        paths.append(labelled(folder, torch, accelerator, files, **options))
    return paths


def names_in(folder):
    return sorted(path.name for path in Path(folder).rglob("*.*") if path.suffix in (".whl", ".gz"))


def refused(run, *arguments):
    return run("publish", "--json", *arguments, status=1).json["refused"]


def missing(run, *arguments):
    cells = run("plan", "--missing", "--json", *arguments).json["cells"]
    return sorted(cell["id"].removesuffix("-linux_x86_64") for cell in cells)


@pytest.mark.parametrize(("installer", "settings"), [("pip", COMBINE), ("uv", MATRIX)])
def test_a_plain_install_from_pypi_leaves_torch_alone_and_takes_its_build(run, configure, server, installer, settings):
    configure(settings + pypi(server, ""))
    for torch, accelerator in BUILDS:
        labelled(HOUSE, torch, accelerator)
    run("combine")
    assert "lacks its sdist" in refused(run)[0]["message"]
    write_sdist(HOUSE / "demo-1.0.tar.gz")
    files = run("publish", "--json").json["files"]
    assert [(file["file"], file["cell"]) for file in files] == [(NAME, None), ("demo-1.0.tar.gz", None)]
    assert names_in("served") == [NAME, "demo-1.0.tar.gz"]

    for version, cuda in (("2.8.0", "12.8"), ("2.11.0", "13.0")):
        files = torch_files(f"{version}+cu{cuda.replace('.', '')}", cuda)
        write_wheel(Path("served"), f"torch-{version}-py3-none-any.whl", files)
    output_of(find_uv_bin(), "venv", "--no-config", f"--python={TOOLS.python(Python(12)).executable}", "env")
    python = Path("env/bin/python").absolute()
    install = {
        "pip": [sys.executable, "-m", "pip", f"--python={python}", "install", "--isolated", "--no-cache-dir"],
        "uv": [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", f"--python={python}"],
    }[installer]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    for requirement in ("torch==2.8.0", "demo"):
        output_of(*install, f"--index-url={server}/simple/", requirement, env=env)
    assert output_of(python, "-c", "import demo; print(demo.which())").strip() == "cu128-torch2.8"


def test_the_plan_lets_pypi_select_only_pythons_and_platforms(run, configure):
    configure(MATRIX + pypi())
    assert "`combine = true`" in run("plan", status=2).stderr
    configure(COMBINE + pypi(more='select = { python = "3.12", platform = "linux_*" }'))
    assert not run("plan", "--python=3.12,3.13").stderr
    configure(COMBINE + pypi(more='select = { cuda = "12" }'))
    for arguments in ((), ("--only=*cu128*",), ("--shard=1/3",)):
        assert "`select` leaves out cu130-torch2.11" in run("plan", *arguments, status=2).stderr
    configure(COMBINE + pypi(more='select = { cuda = "12" }\nwheels = false'))
    run("plan")


def test_pypi_takes_the_selected_pythons_and_never_a_part_of_a_wheel(run, configure, server):
    build(), build(python="3.13")
    run("combine")
    configure(MATRIX + pypi(server, 'sdist = false\nselect = { torch = "2.11" }'))
    assert "`select` leaves out cu128-torch2.8, cu128-torch2.10" in run("publish", status=2).stderr
    configure(COMBINE + pypi(server, 'sdist = false\nselect = { python = "3.12" }'))
    run("publish", "--python=3.12,3.13")
    assert names_in("served") == [NAME]


def test_each_admitted_torch_on_pypi_needs_a_build(run, configure):
    configure(COMBINE + 'cuda = "12.6"\n' + pypi())
    assert "will have no build for PyPI's torch 2.11, which is for CUDA 13.0" in run("plan").stderr
    assert not run("plan", "--cuda=12.6,13.0").stderr
    build([(torch, "cu126") for torch, _ in BUILDS])
    run("combine")
    (refusal,) = refused(run)
    assert refusal["gate"] == "pypi-cuda"
    assert refusal["message"] == f"{NAME} has no build for PyPI's torch 2.11, which is for CUDA 13.0"
    build([("2.11", "cu130")])
    run("combine")
    run("publish", "--dry-run")


def test_a_wheel_that_is_too_large_is_refused_with_the_weight_of_each_build(run, configure, server, monkeypatch):
    monkeypatch.setattr(destinations, "_MIB", 100)
    configure(COMBINE + INDEX + pypi(server))
    for torch, accelerator in BUILDS:
        labelled(HOUSE, torch, accelerator, {"demo/__init__.py": "", "demo/data": random.Random(torch).randbytes(9000)})
    run("combine")
    (refusal,) = refused(run)
    assert refusal["gate"] == "limits"
    assert all(f"{accelerator}-torch{torch}" in refusal["message"] for torch, accelerator in BUILDS)
    assert names_in("served") == names_in("site") == []


@pytest.mark.parametrize("target", [pypi(), INDEX])
def test_an_absent_wheel_is_refused_with_the_command_that_makes_it(run, configure, target):
    configure(COMBINE + target)
    build(folder=Path("all wheels"))
    (refusal,) = refused(run, "all wheels")
    assert "lacks the combined wheel for Python 3.12 on linux_x86_64" in refusal["message"]
    assert "`gpuwheel combine 'all wheels'`" in refusal["fix"]
    run("combine", "all wheels")
    run("publish", "all wheels", "--dry-run")


def test_without_any_settings_each_python_of_a_combined_folder_needs_its_wheel(run, configure):
    configure(pypi())
    build()
    run("combine")
    build(python="3.13")
    assert "lacks the combined wheel for Python 3.13 on" in refused(run)[0]["message"]


def test_a_wheel_that_lacks_a_planned_build_is_refused(run, configure):
    configure(COMBINE + pypi())
    build()
    run("combine", "--only=*cu128*")
    for arguments in ((), ("--only=*cu128*",), ("--missing", "--index=site")):
        (refusal,) = refused(run, *arguments)
        assert refusal["message"] == f"{NAME} lacks planned cells: cp312-torch2.11-cu130-linux_x86_64"
    run("publish", "--torch=2.8,2.10", "--dry-run")


def test_without_the_setting_an_index_refuses_a_wheel_that_lacks_a_build_too(run, configure):
    configure(MATRIX + INDEX)
    build(BUILDS[:2])
    run("combine")
    build(BUILDS[2:])
    (problem,) = refused(run)
    assert problem["message"] == f"{NAME} lacks planned cells: cp312-torch2.11-cu130-linux_x86_64"


def test_a_select_that_splits_the_matrix_lets_no_partial_wheel_through(run, configure):
    configure(COMBINE + pypi(more='sdist = false\nselect = { cuda = "12" }'))
    build(BUILDS[:1])
    run("combine")
    assert "`select` leaves out cu130-torch2.11" in run("publish", "--dry-run", status=2).stderr


def test_a_wheel_with_an_excluded_build_is_refused(run, configure):
    configure(COMBINE + 'exclude = [{ torch = "2.8" }]\n' + INDEX)
    build()
    run("combine")
    assert "holds cp312-torch2.8-cu128-linux_x86_64, which is not planned" in refused(run)[0]["message"]


def test_a_wheel_of_other_builds_than_those_beside_it_is_refused(run, configure):
    configure(COMBINE + pypi())
    build()
    path = combine_folder(HOUSE)
    (rebuilt,) = build(BUILDS[:1], text=" mended")
    for given in (HOUSE, path):
        (refusal,) = refused(run, given, "--skip-gate=complete")
        assert refusal["message"] == f"{NAME} was made of other wheels than those beside it, for cu128-torch2.8"
    rebuilt.rename(str(rebuilt).replace("-cp312-cp312", "-2-cp312-cp312"))
    assert "was made of other wheels" in refused(run)[0]["message"]
    Path("alone").mkdir()
    run("publish", shutil.copy(path, "alone"), "--dry-run")


def test_it_does_not_count_as_a_labelled_wheel(run, configure):
    configure(COMBINE + INDEX)
    *_, last = build()
    run("combine")
    last.unlink()
    assert refused(run)[0]["message"].endswith("lacks planned cells: cp312-torch2.11-cu130-linux_x86_64")


@pytest.mark.parametrize("flag", ["--only=*torch2.11*", "--torch=2.11", "--shard=1/3"])
def test_a_flag_that_selects_some_of_its_builds_leaves_it_out(run, configure, server, flag):
    configure(COMBINE + INDEX + pypi(server, ""))
    build()
    run("combine")
    write_sdist(HOUSE / "demo-1.0.tar.gz")
    ran = run("publish", flag, "--json")
    assert NAME in ran.json["left"]
    assert (len(names_in("site")), names_in("served")) == (1, [])
    configure(COMBINE + pypi(server))
    assert f"{NAME} is only published whole" in run("publish", flag, status=2).stderr


@pytest.mark.parametrize(
    ("variant", "folder"), [("", "combined"), ("simple", "combined"), ("new/{accelerator}/{torch}", "new/combined")]
)
def test_an_index_lists_it_apart_from_every_variant(run, configure, variant, folder):
    configure(COMBINE + INDEX + (f'variant = "{variant}"' if variant else ""))
    build()
    run("combine")
    run("publish")
    pages = {page.parent.parent.as_posix(): links(page) for page in Path("site").rglob("demo/index.html")}
    assert pages.pop(f"site/{folder}") == [NAME]
    assert NAME not in str(pages)
    assert sum(map(len, pages.values())) == 3
    catalogue = json.loads(Path("site/gpuwheel-index.json").read_text())
    (entry,) = [entry for entry in catalogue["wheels"] if entry["file"] == NAME]
    assert (entry["accelerator"], entry["torches"]) == ("combined", ["2.8", "2.10", "2.11"])
    old = json.loads(Path(__file__).with_name("index-format-1.json").read_text())
    assert (catalogue["format"], entry.keys()) == (1, old["wheels"][0].keys())
    assert missing(run) == []


def test_the_front_page_offers_it_as_a_choice(run, configure, page):
    configure(COMBINE + INDEX + 'index-url = "https://example.org/whl"')
    build()
    run("combine")
    run("publish")
    page.goto(Path("site/index.html").absolute().as_uri())
    for label in ("Combined", "2.10"):
        page.locator("#choices").get_by_text(label, exact=True).click()
    command = "pip install demo==1.0 'torch==2.10.*' --extra-index-url https://example.org/whl/combined/"
    assert page.inner_text("#command") == command


def test_a_target_gets_it_if_it_has_one_place_for_all_its_builds(run, configure, github):
    targets = """publish = [
        { to = "github" },
        { to = "files", url = "by-python/{python}" },
        { to = "files", url = "by-cuda/{accelerator}" },
        { to = "files", url = "newest", select = { torch = "2.11" } },
    ]"""
    configure(COMBINE + targets)
    names = sorted(path.name for path in build())
    run("combine")
    run("publish")
    assert sorted(github.names()) == names_in("by-python") == [*names, NAME]
    assert (names_in("by-cuda"), names_in("newest")) == (names, names[-1:])
    (release,) = github.releases.values()
    assert "| 3.12 | 2.8, 2.10, 2.11 | cu128, cu130 |" in release["body"]
    assert missing(run) == []


def test_missing_goes_by_whole_pythons_and_a_new_torch_needs_a_build_number(run, configure, server):
    configure(COMBINE + pypi(server, ""))
    two = "--torch=2.8,2.10"
    assert missing(run, two) == ["cp312-torch2.10-cu128", "cp312-torch2.8-cu128"]
    build(BUILDS[:2])
    run("combine")
    write_sdist(HOUSE / "demo-1.0.tar.gz")
    run("publish", two)
    assert missing(run, two, "--python=3.12,3.13") == ["cp313-torch2.10-cu128", "cp313-torch2.8-cu128"]

    ran = run("plan", "--missing")
    assert "nothing is missing" in ran.stdout
    assert "raise `build-number`" in ran.stderr
    assert len(missing(run, "--set=build-number=2")) == 3
    build(BUILDS[2:])
    run("combine")
    assert "`build-number`" in run("publish", status=1).stderr
    assert f"keeps its own {NAME}" in run("publish", "--missing").stderr

    Path("served/demo-1.0.tar.gz").unlink()  # It goes up only beside a wheel.
    assert len(missing(run)) == 3


def test_a_new_torch_goes_to_an_index_whose_combined_wheel_is_there(run, configure):
    configure(COMBINE + INDEX)
    build(BUILDS[:2])
    run("combine")
    run("publish", "--torch=2.8,2.10")
    assert missing(run) == ["cp312-torch2.11-cu130"]
    build(BUILDS[2:], folder=Path("new"))
    run("publish", "new", "--missing")
    assert missing(run) == []


def test_with_abi3_each_python_at_which_a_torch_starts_needs_its_own_wheel(run, configure, server):
    matrix = 'python = ["3.11", "3.12", "3.13"]\ntorch = ["2.10", "2.11"]\nabi3 = true\ncombine = true\n'
    configure(matrix + 'exclude = [{ python = "3.11", torch = "2.11" }]\n' + pypi(server))
    build(BUILDS[1:2], "3.11", tags="cp311-abi3-manylinux_2_28_x86_64", also_pythons=(Python(12), Python(13)))
    first = combine_folder(HOUSE)
    assert "lacks planned cells: cp312-torch2.11" in refused(run)[0]["message"]
    shutil.copy(first, "served")
    assert missing(run) == ["cp311-torch2.10-cu128", "cp312-torch2.11-cu130"]
    build(BUILDS[2:], "3.12", tags="cp312-abi3-manylinux_2_28_x86_64", also_pythons=(Python(13),))
    run("combine")
    run("publish")
    assert [name.split("-")[2] for name in names_in("served")] == ["cp311", "cp312"]
    assert missing(run) == []


def test_it_is_yanked_with_its_version_and_named_when_one_of_its_builds_is(run, configure):
    configure(COMBINE + INDEX)
    build()
    run("combine")
    run("publish")
    page = Path("site/combined/demo/index.html")
    assert f"pass --yank {NAME}" in run("publish", "--yank=1.0+cu128torch2.8").stderr
    assert "data-yanked" not in page.read_text()
    ran = run("publish", "--yank=1.0", "--json")
    assert (len(ran.json["files"]), "warning" in ran.stderr) == (4, False)
    assert "data-yanked" in page.read_text()
    assert [file["file"] for file in run("publish", "--unyank=demo-1.0-*", "--json").json["files"]] == [NAME]
    assert "data-yanked" not in page.read_text()
