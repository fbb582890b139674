import json
from collections import Counter

import pytest

from gpuwheel.core.errors import UsageError

FOLLOW_UPS = 1
HUGE = f"""
python = ["3.11", "3.12"]
torch = ">=2.6"
torch-cuda = "nearest"
cuda = ">=12.4"
cxx11-abi = [true, false]
platforms = ["linux_x86_64", "linux_aarch64", "win_amd64"]
overrides = [{{ select = {{ cuda = "13", platform = "linux_x86_64" }}, runs-on = "large" }}]
tasks = [{{ name = "a", run = "a" }}]
suites = [{{ name = "a", command = "a", runs-on = "gpu", select = {{ python = "3.12" }} }}]
ci.follow-ups = {FOLLOW_UPS}
"""


def test_a_huge_matrix_stays_within_the_limits_and_each_job_builds_what_was_planned_for_it(ask, outputs):
    cells, jobs = [cell["id"] for cell in ask(HUGE, "plan")["cells"]], ask(HUGE, "ci", "plan")["jobs"]
    builds = [job for job in jobs if job["stage"] == "build"]
    assert len(cells) > 2 * 256
    assert 128 < len(jobs) + FOLLOW_UPS * (len(builds) + 1) + 2 <= 256
    assert Counter(cell for job in builds for cell in job["cells"]) == Counter(cells)
    assert len({(job["stage"], job["id"]) for job in jobs}) == len(jobs)
    assert len(json.dumps(outputs(HUGE)).encode("utf-16")) < 100_000
    for job in builds:
        assert {"-cu13" in cell and "x86_64" in cell for cell in job["cells"]} == {job["runs_on"] == ["large"]}
    for job in builds[:: len(builds) // 4]:
        platform = job["cells"][0].rpartition("-")[2]
        shard = ask(HUGE, "plan", f"--shard={job['shard']}")["cells"]
        assert {cell["id"] for cell in shard if cell["platform"] == platform} == set(job["cells"])


def test_parts_count_towards_the_limit_and_windows_has_none(ask):
    jobs = ask(HUGE + "ci.parts = 3", "ci", "plan")["jobs"]
    builds = [job for job in jobs if job["stage"] == "build"]
    assert len(jobs) + FOLLOW_UPS * (len(builds) + 1) + 2 <= 256
    on_linux = [job for job in builds if job["runs_on"] != ["windows-2022"]]
    assert 0 < len(on_linux) < len(builds)
    assert [job for job in jobs if job["stage"] == "compile"] == [
        build | {"stage": "compile", "id": f"{build['id']}.part{number}", "part": f"{number}/3"}
        for build in on_linux
        for number in (1, 2, 3)
    ]
    with pytest.raises(UsageError, match="more than GitHub's 256 jobs"):
        ask('cuda = "13.0"\nci.parts = 255', "ci", "plan")


def test_max_jobs_never_mixes_runners(ask):
    jobs = ask(HUGE + "ci.max-jobs = 1", "ci", "plan")["jobs"]
    runners = sorted(job["runs_on"][0] for job in jobs if job["stage"] == "build")
    assert runners == ["large", "ubuntu-24.04", "ubuntu-24.04-arm", "windows-2022"]


def test_more_tasks_than_github_has_jobs_are_an_error(ask):
    tasks = "".join(f'[[tasks]]\nname = "t{number}"\nrun = "a"\n' for number in range(256))
    with pytest.raises(UsageError, match="more than GitHub's 256 jobs"):
        ask('cuda = "13.0"\n' + tasks, "ci", "plan")


def test_suites_with_one_runner_share_a_job_and_one_may_select_a_python_that_a_wheel_only_serves(ask):
    settings = """
        python = ["3.11", "3.13"]
        abi3 = true
        cuda = ["12.8", "13.0"]
        suites = [
            { name = "a", command = "a", runs-on = "gpu", select = { python = "3.13", cuda = "13" } },
            { name = "b", command = "b", runs-on = "gpu", select = { cuda = "13" } },
            { name = "c", command = "c", gpu = false, select = { cuda = "13" } },
        ]
    """
    jobs = ask(settings, "ci", "plan")["jobs"]
    assert [(job["id"], job["runs_on"], job["names"]) for job in jobs if job["stage"] == "test"] == [
        ("cu128-linux_x86_64", ["ubuntu-24.04"], ["import"]),
        ("cu130-linux_x86_64-1", ["gpu"], ["a", "b"]),
        ("cu130-linux_x86_64-2", ["ubuntu-24.04"], ["c"]),
    ]


def test_a_follow_up_has_only_the_unfinished_builds(ask, tmp_path):
    settings = 'cuda = ["12.8", "13.0"]'
    assert ask(settings, "ci", "plan", "--unfinished=marks")["jobs"] == []
    (tmp_path / "marks").mkdir()
    (tmp_path / "marks/cu130-linux_x86_64").touch()
    jobs = ask(settings, "ci", "plan", "--unfinished=marks")["jobs"]
    assert [(job["stage"], job["shard"]) for job in jobs] == [("build", "2/2")]


def test_a_wheel_for_windows_is_imported_on_windows(ask):
    jobs = ask('python = "3.12"\ncuda = "13.0"\nplatforms = "win_amd64"', "ci", "plan")["jobs"]
    assert [(job["stage"], *job["runs_on"]) for job in jobs] == [("build", "windows-2022"), ("test", "windows-2022")]
