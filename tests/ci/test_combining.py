"""The workflow's jobs when the settings ask for combined wheels."""

import pytest
from support.actions import fill
from support.fleet import package

from gpuwheel.ci.jobs import MAX_JOBS

MATRIX = 'python = ["3.12", "3.13"]\ntorch = ["2.10", "2.11"]\n'
COMBINE = MATRIX + "combine = true\n"


def short(text):
    return text.replace("-linux_x86_64", "")


def step(job, name):
    (found,) = [step for step in job["steps"] if step["name"] == name]
    return found


def test_it_combines_after_the_last_build_and_before_any_test(workflow):
    more = 'ci = { parts = 2, follow-ups = 1 }\npublish = [{ to = "pypi" }]\n'
    jobs = workflow(COMBINE + more + 'suites = [{ name = "a", command = "a", runner = "modal" }]')["jobs"]
    assert {"compile", "build", "build-2"} < set(jobs["combine"]["needs"])
    assert all("combine" in jobs[name]["needs"] for name in ("test", "test-modal", "dry-run", "publish"))
    assert "checkout" not in str(jobs["combine"])
    assert "combine" not in str(workflow(MATRIX))


def test_each_platform_is_combined_and_each_test_job_takes_its_own_builds(outputs):
    planned = outputs(COMBINE + 'platforms = ["linux_x86_64", "win_amd64"]')
    assert [(row["id"], row["runs-on"], row["wheels"]) for row in planned["combine"]] == [
        ("combined-linux_x86_64", ["ubuntu-24.04"], "{torch2.10-cu128-linux_x86_64,torch2.11-cu130-linux_x86_64}"),
        ("combined-win_amd64", ["ubuntu-24.04"], "{torch2.10-cu128-win_amd64,torch2.11-cu130-win_amd64}"),
    ]
    last = planned["test"][-1]
    assert last["wheels"] == "{torch2.11-cu130-win_amd64,combined-win_amd64}"
    assert last["cells"] == "cp312-torch2.11-cu130-win_amd64,cp313-torch2.11-cu130-win_amd64"


def test_a_nightly_is_neither_combined_nor_tested_beside_combined_wheels(outputs):
    planned = outputs('python = "3.12"\ntorch = ["2.11", "nightly"]\ncuda = "13.0"\ncombine = true')
    assert [short(row["wheels"]) for row in planned["combine"]] == ["torch2.11-cu130"]
    assert [short(row["wheels"]) for row in planned["test"]] == ["{torch2.11-cu130,combined}", "torchnightly-cu130"]


def test_pull_requests_may_go_without(workflow, outputs):
    settings = COMBINE + "profiles.pr.combine = false"
    only = step(workflow(settings)["jobs"]["test"], "Test")["env"]["ONLY"]
    planned = outputs(settings, "pull_request", "refs/pull/1/merge")
    assert (planned["combine"], fill(only, {"matrix": planned["test"][0]})) == ("", "*")
    assert fill(only, {"matrix": outputs(settings)["test"][0]}).startswith("cp312-torch2.10-cu128-")


@pytest.mark.parametrize("settings", ['packages = ["ops", "plain"]\ncombine = true', "packages = [OPS, 'plain']"])
def test_a_fleet_combines_each_package_that_has_torch(workflow, outputs, tmp_path, settings):
    package(tmp_path, "ops", before="import torch", requires=["plain"])
    package(tmp_path, "plain")
    settings = MATRIX + settings.replace("OPS", "{ source = 'ops', combine = true }")
    assert "combine" in workflow(settings)["jobs"]
    planned = outputs(settings)
    assert [short(row["id"]) for row in planned["combine"]] == ["ops.combined"]
    first, *_, last = planned["test"]
    assert short(first["wheels"]) == "{ops.torch2.10-cu128,plain.cu128,ops.combined}"
    assert short(last["cells"]) == "plain/cp312-cu130,plain/cp313-cu130"


def test_these_jobs_count_towards_the_limit(ask, tmp_path):
    names = [package(tmp_path, f"p{number}", before="import torch").name for number in range(30)]
    settings = f'python = "3.12"\ntorch = ">=2.8,<2.12"\ncuda = ["12.8", "13.0"]\ncombine = true\npackages = {names}'
    stages = [job["stage"] for job in ask(settings, "ci", "plan")["jobs"]]
    assert stages.count("combine") == 30
    assert MAX_JOBS - 10 < len(stages) <= MAX_JOBS - 2
