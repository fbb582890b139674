"""The workflow of a fleet."""

import pytest
from support.actions import Hub
from support.files import write_files
from support.fleet import MATRIX, package
from support.projects import ROOT, output_of
from uv import find_uv_bin

from gpuwheel.ci.jobs import MAX_JOBS
from gpuwheel.core.errors import UsageError

TORCHES = 'python = "3.12"\ntorch = ["2.10", "2.11"]\n'


@pytest.fixture(autouse=True)
def _packages(tmp_path):
    package(tmp_path, "ops", before="import torch", requires=["plain"])
    package(tmp_path, "plain")


def test_each_job_works_on_one_package_and_a_test_gets_the_wheels_that_it_requires(outputs):
    planned = outputs(TORCHES + 'packages = ["ops", "plain"]')
    assert [(row["package"], row["shard"]) for row in planned["build"]] == [
        ("ops", "1/2"),
        ("ops", "2/2"),
        ("plain", "1/2"),
        ("plain", "2/2"),
    ]
    assert [row["wheels"].replace("-linux_x86_64", "") for row in planned["test"]] == [
        "{ops.torch2.10-cu128,plain.cu128}",
        "{ops.torch2.11-cu130,plain.cu130}",
        "plain.cu128",
        "plain.cu130",
    ]


def test_the_jobs_build_the_cells_that_were_planned_for_them(ask):
    settings = TORCHES + 'packages = ["ops", "plain"]'
    for job in ask(settings, "ci", "plan")["jobs"]:
        (entry,) = ask(settings, "plan", f"--only={job['package']}", f"--shard={job['shard']}")["packages"]
        assert [cell["id"] for cell in entry["result"]["cells"]] == job["cells"]


def test_all_packages_share_the_limit_on_jobs(ask, tmp_path):
    names = [package(tmp_path, f"p{number}", before="import torch").name for number in range(30)]
    settings = f'python = "3.12"\ntorch = ">=2.8,<2.12"\ncuda = ["12.8", "13.0"]\npackages = {names}'
    jobs = ask(settings, "ci", "plan")["jobs"]
    assert MAX_JOBS - 10 < len(jobs) <= MAX_JOBS - 2
    assert len({(job["stage"], job["id"]) for job in jobs}) == len(jobs)
    assert {job["package"] for job in jobs} == set(names)


def test_the_workflow_has_what_any_package_needs(workflow):
    settings = """
        [[packages]]
        source = "ops"
        publish = [{ to = "github" }]
        [[packages]]
        source = "plain"
        suites = [{ name = "s", runner = "modal", command = "true" }]
    """
    jobs = workflow(TORCHES + settings)["jobs"]
    assert "test-modal" in jobs
    assert jobs["publish"]["permissions"] == {"contents": "write"}


def test_a_package_that_cannot_be_planned_gets_a_job_that_fails_but_no_new_workflow(outputs, workflow):
    settings = TORCHES + 'packages = [{ source = "ops", patches = "absent" }, "plain"]'
    assert [row["package"] for row in outputs(settings)["build"]] == ["ops", "plain", "plain"]
    with pytest.raises(UsageError, match="some packages cannot be planned"):
        workflow(settings)


def test_no_workflow_is_written_for_a_package_whose_test_could_not_install_it(gpuwheel, tmp_path):
    package(tmp_path, "base")
    package(tmp_path, "top", requires=["base>=2"])
    write_files(tmp_path, {"gpuwheel.toml": MATRIX + 'packages = ["top", "base"]'})
    assert "top: it needs base: the fleet has 1.0, and not >=2" in gpuwheel("ci", "github", status=2).stderr


@pytest.mark.compiler
@pytest.mark.network
def test_a_run_publishes_every_package_that_has_passed(gpuwheel, tmp_path):
    output_of(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path / "dist", ROOT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    repository = tmp_path / "repository"
    package(repository, "base")
    package(repository, "top", needs=["base"], requires=["base"], before="import base")
    package(repository, "unbuilt", before="raise SystemExit(1)")
    package(repository, "unloadable", files={"module.c": "void* PyInit_unloadable(void) { return 0; }"})
    settings = f"""
        packages = ["top", "base", "unbuilt", "unloadable"]
        publish = [{{ to = "index", url = "{tmp_path / "index"}" }}]
        ci.install = "{wheel.as_uri()}"
    """
    gpuwheel("ci", "github", cwd=write_files(repository, {"gpuwheel.toml": MATRIX + settings}))
    run = Hub(repository, tmp_path / "github").run("push", "refs/tags/v1.0")
    assert {run.results[job] for job in ("build", "test", "publish")} == {"failure"}, run.logs
    assert sorted(path.name.partition("-")[0] for path in tmp_path.glob("index/**/*.whl")) == ["base", "top"], run.logs
