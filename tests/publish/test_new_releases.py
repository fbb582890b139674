"""A schedule follows new torches and new sdists, which a package index on loopback releases."""

import copy
import io
import json
import re
import shutil
import tarfile
import time
from pathlib import Path

import pytest
import yaml
from support.files import write_wheel
from support.projects import tiny
from support.publishing import wheel
from support.servers import serving

from gpuwheel.build.container.messages import decode, encode
from gpuwheel.core import compat
from gpuwheel.core.cell import Platform
from gpuwheel.core.files import sha256_of
from gpuwheel.core.versions import Release, Torch
from gpuwheel.pipeline.container import SettingsSource
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import open_request
from gpuwheel.settings.versions import is_open

LINUX = "manylinux_2_28_x86_64"


@pytest.fixture(autouse=True)
def _data_ends_at_torch_2_11(monkeypatch):
    data = copy.deepcopy(compat.read_data("compat"))
    data["torch"] = {name: entry for name, entry in data["torch"].items() if Release.parse(name) <= Release((2, 11))}
    data["python"] = data["python"][: data["python"].index("3.14") + 1]
    read_data = compat.read_data
    monkeypatch.setattr(compat, "read_data", lambda name: data if name == "compat" else read_data(name))
    monkeypatch.delenv("GPUWHEEL_NEWEST_TORCH")
    compat.set_new_torches([])
    yield
    compat.set_new_torches([])  # This also forgets what was worked out from the shortened data.


class Index:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server

    def add(self, path, attributes=""):
        link = f'<a href="{path.name}#sha256={sha256_of(path)}" {attributes}>{path.name}</a>\n'
        with (path.parent / "index.html").open("a") as page:
            page.write(link)

    def torch(self, version, cuda="13.0", pythons=("cp312",), *, platform=LINUX, attributes=""):
        runtime = write_wheel(self.folder / "nvidia-cuda-runtime", f"nvidia_cuda_runtime-{cuda}.9-py3-none-any.whl")
        self.add(runtime)
        for python in pythons:
            name = f"torch-{version}-{python.removesuffix('t')}-{python}-{platform}.whl"
            requires = [f"nvidia-cuda-runtime=={cuda}.9; sys_platform == 'linux'"]
            self.add(write_wheel(self.folder / "torch", name, requires=requires), attributes)

    def sdist(self, version):
        path = self.folder / "demo" / f"demo-{version}.tar.gz"
        path.parent.mkdir(exist_ok=True)
        text = f"Metadata-Version: 2.1\nName: Demo\nVersion: {version}\n".encode()
        with tarfile.open(path, "w:gz") as archive:
            member = tarfile.TarInfo(f"demo-{version}/PKG-INFO")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
        self.add(path)


@pytest.fixture
def index(tmp_path, monkeypatch):
    (tmp_path / "simple").mkdir()
    with serving(tmp_path / "simple") as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        monkeypatch.setenv("GPUWHEEL_TOOLS_DIR", str(tmp_path / "tools"))
        index = Index(tmp_path / "simple", server)
        index.torch("2.11.0")
        yield index


@pytest.fixture
def plan(run):
    def plan(*flags):
        """The cells without their platform, as a new process would plan them."""
        compat.set_new_torches([])
        plan.ran = run("plan", "--json", *flags)
        return [cell["id"].removesuffix("-linux_x86_64") for cell in plan.ran.json["cells"]]

    return plan


def a_day_passes():
    for pages in Path("tools/uv").glob("simple-*"):
        shutil.rmtree(pages)
    for file in Path("tools").rglob("gpuwheel-torches/*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"asked": time.time() - 86400}))


def test_a_schedule_builds_what_a_new_torch_or_a_new_release_calls_for(run, plan, index, configure):
    configure('source = "demo"\npython = "3.12"\ntorch = ">=2.11"\npublish = [{ to = "index", url = "site" }]')

    def publish(version):
        run("publish", wheel(version, version, tags=f"cp312-cp312-{LINUX}"), "--missing")
        a_day_passes()

    index.sdist("1.0")
    assert plan("--missing") == ["cp312-torch2.11-cu130"]
    publish("1.0+cu130torch2.11")
    index.torch("2.11.1")
    assert "no target lacks a cell" in run("release", "--missing", status=2).stderr
    assert "no target lacks a cell" in run("build", "--missing", status=2).stderr

    index.torch("2.12.0", "13.2")
    a_day_passes()
    assert plan("--missing") == ["cp312-torch2.12-cu132"]
    publish("1.0+cu132torch2.12")
    index.torch("2.12.1", "13.2")
    a_day_passes()
    assert plan("--missing") == []
    assert compat.torch_facts(Torch.parse("2.12")).release == Release((2, 12, 1))
    index.sdist("1.1")
    a_day_passes()
    assert plan("--missing") == ["cp312-torch2.11-cu130", "cp312-torch2.12-cu132"]


def test_the_cuda_and_the_pythons_of_each_new_torch_are_found(plan, index, configure):
    index.torch("2.12.0", "13.2", ["cp312", "cp313"])
    index.torch("2.12.0", "13.2", ["cp313"], platform="win_amd64")
    index.torch("2.13.0", attributes="data-yanked")
    index.torch("3.0.0", "14.0", ["cp313", "cp315", "cp315t"], attributes='data-requires-python="&gt;=3.13"')
    index.torch("3.1.0rc1")
    index.torch("3.2.0", platform="macosx_14_0_arm64")
    configure('python = [">=3.12", "3.15t"]\ntorch = ">2.11"')
    newest = ["cp313-torch3.0-cu140", "cp315-torch3.0-cu140", "cp315t-torch3.0-cu140"]
    assert plan() == ["cp312-torch2.12-cu132", "cp313-torch2.12-cu132", *newest]
    assert "torch 3.0 is newer than gpuwheel's data; the package index has it for CUDA 14.0" in plan.ran.stderr
    assert compat.torch_facts(Torch.parse("2.12")).pythons[Platform.LINUX_AARCH64] == set()
    assert plan("--torch=latest") == newest
    assert plan("--torch=>=2.11,<3", "--python=3.13") == ["cp313-torch2.11-cu130", "cp313-torch2.12-cu132"]

    # No other build of a new torch is guessed at, and no older torch is paired with its CUDA.
    assert plan("--torch=>=2.11", "--cuda=>=13", "--python=3.13") == [
        "cp313-torch2.11-cu130",
        "cp313-torch2.12-cu132",
        "cp313-torch3.0-cu140",
    ]
    assert 'to try this one, add \\"2.12+cu130\\" to `torch`' in plan.ran.stdout
    assert plan("--torch=latest,2.12+cu130", "--python=3.13") == ["cp313-torch3.0-cu140", "cp313-torch2.12-cu130"]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        *((word, True) for word in ("latest", "Latest+cu130", ">=2.9", ">=2.9,<3", "~=2.9", "!=2.10", ">2.20,<2.22")),
        *((word, False) for word in ("2.11", "2.30", "nightly", ">=2.9,<2.12", "<=2.11", "~=2.11.0", "==2.11.*")),
    ],
)
def test_which_words_could_mean_a_newer_torch(word, expected):
    assert is_open(word) is expected


def test_the_index_is_asked_only_if_it_matters_and_then_rarely(plan, index, configure):
    index.torch("2.12.0")
    configure('python = "3.12"\ntorch = ">=2.10,<2.12"\nprofiles.next.torch = "latest"')
    assert len(plan()) == len(plan("--profile=next", "--torch=2.10,2.11")) == 2
    assert index.server.requests == []
    assert plan("--profile=next") == ["cp312-torch2.12-cu130"]

    index.torch("2.13.0")
    index.server.requests.clear()
    assert (plan("--profile=next"), index.server.requests) == (["cp312-torch2.12-cu130"], [])
    a_day_passes()
    assert plan("--profile=next") == ["cp312-torch2.13-cu130"]


def test_without_an_answer_the_last_one_or_the_data_is_used_with_a_warning(run, plan, index, configure):
    index.torch("2.12.0")
    configure('python = "3.12"\ntorch = "latest"')
    assert plan("--offline") == ["cp312-torch2.11-cu130"]
    assert "cannot look for a torch newer than 2.11: gpuwheel is offline" in plan.ran.stderr
    assert "the newest that is known is 2.11" in run("plan", "--offline", "--torch=>=2.12", status=2).stderr
    assert index.server.requests == []

    assert plan() == ["cp312-torch2.12-cu130"]
    a_day_passes()
    index.server.faults += [400] * 9
    for _ in range(2):
        assert plan() == ["cp312-torch2.12-cu130"]
        assert re.search("cannot look for a torch newer than 2.12: .*400", plan.ran.stderr)
        index.server.faults.clear()

    next(Path("tools").rglob("gpuwheel-torches/*.json")).write_text("[")
    assert plan() == ["cp312-torch2.12-cu130"]
    assert "cannot look" not in plan.ran.stderr


def test_a_new_torch_does_not_fail_expect_cells_unless_strict(run, plan, index, configure):
    configure('python = "3.12"\ntorch = ">=2.11"\nexpect-cells = 2')
    assert "has 1 cells, not 2" in run("plan", status=2).stderr
    configure('python = "3.12"\ntorch = ">=2.11"\nexpect-cells = 1')
    index.torch("2.12.0")
    a_day_passes()
    assert len(plan()) == 2
    assert re.search("warning: the matrix has 2 cells, not 1 .*, since it has a new torch", plan.ran.stderr)
    run("plan", "--strict", status=2)


def test_the_jobs_of_one_run_keep_to_the_torches_that_it_planned(run, plan, index, configure, monkeypatch):
    configure('python = "3.12"\ntorch = ">=2.11"\nci = { follow-ups = 1, install = "1.0" }')
    index.torch("2.12.0")
    monkeypatch.setenv("GITHUB_OUTPUT", "output")
    run("ci", "plan")
    assert "newest-torch=2.12\n" in Path("output").read_text()
    Path(".git").mkdir()
    jobs = yaml.safe_load(Path(run("ci", "github", "--json").json["path"]).read_text())["jobs"]
    assert "newest-torch" in jobs.pop("plan")["outputs"]
    for job in jobs.values():
        (step,) = (step for step in job["steps"] if step.get("run", "").startswith("gpuwheel "))
        assert step["env"]["GPUWHEEL_NEWEST_TORCH"] == "${{ needs.plan.outputs.newest-torch }}"
        assert "plan" in job["needs"]

    index.torch("2.13.0")
    monkeypatch.setenv("GPUWHEEL_TOOLS_DIR", "another machine")
    monkeypatch.setenv("GPUWHEEL_NEWEST_TORCH", "2.12")
    assert "cannot look up torch 2.12" in run("plan", "--offline", status=1).stderr
    assert plan() == ["cp312-torch2.11-cu130", "cp312-torch2.12-cu130"]
    index.server.requests.clear()
    monkeypatch.setenv("GPUWHEEL_NEWEST_TORCH", "2.11")
    assert (plan(), index.server.requests) == (["cp312-torch2.11-cu130"], [])
    monkeypatch.setenv("GPUWHEEL_NEWEST_TORCH", "new")
    assert "(GPUWHEEL_NEWEST_TORCH)" in run("plan", status=2).stderr


def test_a_container_is_told_of_the_new_torches(index, configure):
    configure('python = "3.12"\ntorch = ">=2.12"')
    index.torch("2.12.0", "13.2")
    with open_request(ProjectOptions(), CellOptions(), lambda _event: None) as request:
        message = encode(SettingsSource.of(request, request.plan.cells))
    compat.set_new_torches([])
    index.server.requests.clear()
    (torch,) = decode(message, [SettingsSource]).load().torch
    assert (str(torch), str(compat.torch_facts(torch).pypi_cuda), index.server.requests) == ("2.12", "13.2", [])


@pytest.mark.compiler
@pytest.mark.slow
def test_a_wheel_with_another_version_than_its_sdist_gets_a_warning_and_a_fix(gpuwheel, tmp_path):
    source = tiny(tmp_path / "source", files={"PKG-INFO": "Name: tiny\nVersion: 1.0\n"})
    (source / "pyproject.toml").unlink()
    setup = source / "setup.py"
    setup.write_text(setup.read_text().replace("setup(packages", 'setup(name="tiny", version="1.0.dev7", packages'))
    build = ("build", source, "--missing", "--index=site")
    assert re.search(r"--missing looks for tiny 1.0, so it will build tiny-1.0.dev7\S+ again", gpuwheel(*build).stderr)

    with (source / "gpuwheel.toml").open("a") as settings:
        settings.write("version-command = \"sed -n 's/^Version: //p' PKG-INFO\"")
    assert "--missing looks" not in gpuwheel(*build, "--out=right").stderr
    gpuwheel("publish", "right", "--index=site")
    assert "no target lacks a cell" in gpuwheel("release", *build[1:], status=2).stderr


@pytest.mark.slow
@pytest.mark.network
def test_the_real_index_tells_what_the_data_would(plan, configure, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_TOOLS_DIR", "tools")
    configure('python = "3.12"\ntorch = ">=2.11,<2.17"')
    cells = plan()
    assert "cannot look" not in plan.ran.stderr
    recorded = {"2.12": "cu130", "2.13": "cu130", "2.14": "cu130", "2.15": "cu132", "2.16": "cu132"}
    assert cells[1:] == [f"cp312-torch{torch}-{cuda}" for torch, cuda in recorded.items()]
    pythons = compat.torch_facts(Torch.parse("2.15")).pythons[Platform.LINUX_X86_64]
    assert sorted(map(str, pythons)) == ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]
