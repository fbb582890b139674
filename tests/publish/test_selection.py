"""One selection means the same cells, and the same wheels, in every command."""

import hashlib
from pathlib import Path

import pytest
from support.publishing import wheel

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.ledger.builds import BuildRecord, write_record
from gpuwheel.matrix.labels import render_label
from gpuwheel.matrix.plan import whole_matrix
from gpuwheel.pipeline import exec as exec_command
from gpuwheel.pipeline import project_build, test
from gpuwheel.settings.loader import load_settings
from gpuwheel.settings.template import cell_values
from gpuwheel.sources.project import Project

PYTHONS = 'python = ["3.12", "3.13", "3.13t"]\n'
MATRICES = {
    "plain": 'torch = ["2.8.0+cu126", "2.8.0+cu128", "2.9.0+rocm6.4", "nightly+cu130"]\n',
    "abi3": 'abi3 = true\ntorch = ["2.8.0+cu126", "2.8.0+cu128", "2.9.0+rocm6.4"]\n',
    "own-labels": 'torch = "2.8.0"\ncuda = ["12.6", "12.8.1"]\nlocal-version = "{commit}.c{cuda}"\n',
}


def record(path, cell, **optional):
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    fields = (path.name, sha256, cell.to_json(), None, {}, [], [], "0.1.0", "2026-01-01")
    return write_record(path.parent, BuildRecord(*fields, **optional))


def tags_of(cell):
    abi = "abi3" if cell.also_pythons else cell.python.tag
    return f"cp3{cell.python.minor}-{abi}-manylinux_2_28_{cell.platform.machine}"


def wheel_of(cell, settings, folder):
    values = cell_values(cell) | {"commit": "abc1234"}
    values["torch"] = values["torch"].replace("nightly", "2.17.0.dev20261201")
    return wheel(folder, f"1.0+{render_label(cell, settings, values)}", tags=tags_of(cell))


class Commands:
    """Asks each command which cells it takes. Those that compile or install are stopped there."""

    def __init__(self, run, monkeypatch):
        self.run, self.seen, self.cells = run, [], {}
        monkeypatch.setattr(project_build, "place_cells", self._stop)
        monkeypatch.setattr(exec_command, "place_cells", self._stop)
        monkeypatch.setattr(test, "run_suite_runs", lambda _testing, runs: self._stop(runs))

    def _stop(self, items, *_):
        self.seen = items
        raise GpuwheelError("stopped")

    def configure(self, text):
        Path("gpuwheel.toml").write_text(text)

    def build_everything(self, matrix):
        self.configure(matrix)
        settings = load_settings(Path("gpuwheel.toml"))
        for cell in whole_matrix(settings, Project()):
            path = wheel_of(cell, settings, "recorded")
            record(path, cell)
            self.cells[wheel_of(cell, settings, "foreign").name] = cell.id

    def plan(self, *flags):
        return {cell["id"] for cell in self.run("plan", "--json", *flags).json["cells"]}

    def compiled(self, *arguments):
        assert "stopped" in self.run(*arguments, status=1).stderr
        return {cell.id for cell in self.seen}

    def tested(self, *arguments):
        assert "stopped" in self.run("test", *arguments, status=1).stderr
        return {self.cells[trial.recorded_wheel.path.name] for trial in self.seen}

    def published(self, *arguments):
        flags = ("--dry-run", "--json", "--skip-gate=rules,tests")
        files = self.run("publish", *arguments, *flags).json["files"]
        assert all(file["cell"] == self.cells[file["file"]] for file in files)
        return {file["cell"] for file in files}


@pytest.fixture
def commands(run, monkeypatch):
    return Commands(run, monkeypatch)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize(
    "flags",
    [
        "--only=cp312-*",
        "--only=CP313*,*-cu128-*",
        "--shard=2/2",
        "--only=*-cu12* --shard=1/2",
        "--python=3.13t",
        "--torch=2.8.0+cu128",
    ],
)
def test_flags_take_the_same_cells_everywhere(commands, matrix, flags):
    commands.build_everything(PYTHONS + MATRICES[matrix])
    flags = flags.split()
    planned = commands.plan(*flags)
    assert set() < planned < set(commands.cells.values())
    assert commands.compiled("build", *flags) == planned
    assert commands.compiled("build", "--locked=recorded", *flags) == planned
    assert commands.compiled("exec", *flags, "--", "true") == planned
    assert commands.compiled("release", "--index=site", *flags) == planned
    assert commands.published("recorded", "--index=site", *flags) == planned
    assert commands.published("recorded", "--index=site", "--skip-gate=complete", *flags) == planned
    assert commands.published("foreign", "--index=site", *flags) == planned
    if "--shard" not in flags[-1]:
        assert commands.tested("recorded", *flags) == planned
        assert commands.tested("foreign", *flags) == planned


@pytest.mark.parametrize(
    ("matrix", "selector", "count"),
    [
        ("plain", 'torch = "2.8.0+cu126"', 3),
        ("plain", 'torch = "nightly", python = "3.12"', 1),
        ("plain", 'python = "3.13", rocm = true', 1),
        ("plain", 'python = "*t", torch = "<2.10"', 3),
        ("abi3", 'python = "3.13"', 3),
        ("abi3", 'id = "cp313-*-cu12*"', 2),
        ("own-labels", 'cuda = ">=12.8.1"', 3),
    ],
)
def test_a_selector_takes_the_same_wheels_everywhere(commands, matrix, selector, count):
    text = PYTHONS + MATRICES[matrix]
    commands.build_everything(text)
    commands.configure(f"""{text}
        suites = [{{ name = "s", command = "true", select = {{ {selector} }} }}]
        publish = [{{ to = "files", url = "out", select = {{ {selector} }} }}]
        version-command = "echo 1.0"
    """)
    taken = commands.published("recorded")
    assert len(taken) == count
    assert commands.published("foreign") == taken
    assert commands.tested("recorded", "--suite=s") == taken
    assert commands.tested("foreign", "--suite=s") == taken
    jobs = commands.run("ci", "plan", "--json").json["jobs"]
    with_suite = {job["shard"] for job in jobs if "s" in job["names"]}
    assert with_suite == {job["shard"] for job in jobs if taken & set(job["cells"])}
    if matrix != "own-labels":  # --missing cannot know {commit} outside a repository
        assert commands.plan("--missing") == taken
    if matrix != "abi3":  # there, `only` would build the wheel for 3.13 itself
        others = set(commands.cells.values()) - taken
        for key, expected in {"only": taken, "exclude": others}.items():
            commands.configure(f"{text}{key} = [{{ {selector} }}]")
            assert commands.plan() == expected
            assert commands.published("recorded", "--index=site") == expected
            assert commands.tested("recorded") == expected


def test_only_tests_a_wheel_with_every_python_that_publish_demands(commands):
    commands.build_everything(PYTHONS + MATRICES["abi3"])
    commands.tested("recorded", "--only=cp312-*-cu126-*")
    assert [str(trial.cell.python) for trial in commands.seen] == ["3.12", "3.13"]
    commands.tested("recorded", "--only=*-cu126-*", "--python=>=3.10,<3.13")
    assert [str(trial.cell.python) for trial in commands.seen] == ["3.12"]


def test_a_planned_label_does_not_overrule_what_a_wheel_says(run, configure):
    configure('python = "3.12"\ntorch = "2.9"\ncuda = "12.8"\nlocal-version = "{accelerator}"')
    wheel("wheelhouse", "1.0+torch2.8.cu128")
    ran = run("publish", "--index=site", "--skip-gate=rules", status=1)
    assert "lacks planned cells: cp312-torch2.9-cu128" in ran.stderr


def test_a_wheel_for_any_python_belongs_to_each_of_its_cells(run, configure):
    configure(PYTHONS + "cpu = true")
    path = wheel("wheelhouse", "1.0+cpu")
    (file,) = run("publish", "--index=site", "--only=cp313t-*", "--json").json["files"]
    assert file["file"] == path.name


@pytest.mark.parametrize("is_recorded", [True, False])
def test_shards_share_out_twins_and_the_sdist(run, configure, is_recorded):
    pypi = 'to = "pypi", url = "http://127.0.0.1:9/", index-url = "http://127.0.0.1:9/simple/"'
    targets = f'{{ to = "files", url = "out" }}, {{ {pypi}, select = {{ cpu = true }} }}'
    configure(f'python = "3.12"\ncuda = "13.0"\ncpu = true\npublish = [{targets}]')
    settings = load_settings(Path("gpuwheel.toml"))
    cuda, cpu = whole_matrix(settings, Project())
    paths = [wheel_of(cell, settings, "wheelhouse") for cell in (cuda, cpu)]
    twin = wheel("wheelhouse", "1.0", tags=tags_of(cpu))
    Path("wheelhouse/demo-1.0.tar.gz").touch()
    if is_recorded:
        for path, cell in zip([*paths, twin], [cuda, cpu, cpu], strict=True):
            record(path, cell, twin=path == twin)

    def files(shard):
        ran = run("publish", "--dry-run", "--json", "--skip-gate=rules", f"--shard={shard}/3")
        return [file["file"] for file in ran.json["files"]]

    assert files(1) == [paths[0].name]
    assert files(2) == [paths[1].name, twin.name, "demo-1.0.tar.gz"]
    assert files(3) == []


def test_a_wheel_that_is_left_out_is_listed_with_the_reason(run, configure):
    configure('python = "3.12"\ncuda = "13.0"\nexclude = [{ cuda = "12.6" }]')
    paths = [wheel("wheelhouse", f"1.0+{label}") for label in ("cu126", "cu128", "cu130")]
    ran = run("publish", "--index=site", "--json", "--cuda=13.0")
    assert ran.json["left"] == [path.name for path in paths[:2]]
    assert "it matches `exclude`" in ran.stderr
    assert "it does not match --cuda" in ran.stderr
    assert "do not narrow --yank" in run("publish", "--yank=1.0", "--only=cp312-*", status=2).stderr


def test_exclude_spares_a_matched_wheel_and_one_that_test_is_given_by_name(commands):
    commands.build_everything('python = ["3.11", "3.12", "3.13"]\ncpu = true')
    cells = whole_matrix(load_settings(Path("gpuwheel.toml")), Project())
    paths = sorted(Path("foreign").glob("*.whl"))
    excluded, matched, planned = (cell.id for cell in cells)
    record(paths[1], cells[1], matched=True)
    commands.configure('python = ["3.11", "3.13"]\ncpu = true\nexclude = [{ python = "<3.13" }]')
    assert commands.tested("foreign") == {matched, planned}
    assert commands.published("foreign", "--index=site") == {matched, planned}
    assert commands.published(*paths, "--index=site") == {matched, planned}
    assert commands.tested(*paths) == {excluded, matched, planned}
    assert commands.tested(*paths, "--only=cp313-*") == {planned}


def test_check_waives_what_an_override_waives_for_the_wheels_cell(run, configure):
    for label in ("cu128", "cu130"):
        wheel("wheelhouse", "1.0").rename(f"wheelhouse/demo-1.0+{label}-py3-none-any.whl")
    findings = run("check", "wheelhouse", "--json", status=1).json["findings"]
    rules = sorted({finding["rule"] for finding in findings})
    configure(f'[[overrides]]\nselect = {{ cuda = "13.0" }}\nwaive = {rules}')
    findings = run("check", "wheelhouse", "--json", status=1).json["findings"]
    assert {finding["wheel"] for finding in findings} == {"demo-1.0+cu128-py3-none-any.whl"}


@pytest.mark.parametrize(
    "flags",
    [
        "--cuda= --rocm=6.2.4 --arch=gfx90a",
        "--cuda=12.8.1 --rocm=7.1 --arch=8.0+PTX,gfx942 --python=3.14t",
        "--torch=2.8.0+cpu,2.9.0+cu128,nightly+cu130",
        "--profile=other",
    ],
)
def test_locked_replays_a_cell_whatever_made_it(run, commands, flags):
    commands.configure("""
        python = "3.12"
        cuda = "13.0"
        exclude = [{ python = "3.11" }]
        [profiles.other]
        python = ["3.11", "3.13"]
        abi3 = true
        cpu = true
        cuda = "12.4"
        toolkit = "12.6"
        torch = "2.8"
        torch-cuda = "nearest"
        cxx11-abi = [true, false]
        exclude = []
        overrides = [{ select = { cxx11-abi = false }, archs = "7.5" }]
    """)
    cells = set(map(Cell.from_json, run("plan", "--json", *flags.split()).json["cells"]))
    for cell in cells:
        record(wheel("wheelhouse"), cell)
    commands.compiled("build", "--locked=wheelhouse")
    assert set(commands.seen) == cells
    commands.compiled("build", "--locked=wheelhouse", "--arch=9.0,gfx1100")
    assert {str(cell.targets) for cell in commands.seen} <= {"9.0", "gfx1100", ""}
