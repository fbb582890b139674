import json
import os
import re
import subprocess
from contextlib import suppress

import pytest
import tomlkit
import yaml
from support.actions import fill
from support.ci import PIPELINES
from support.files import write_files

from gpuwheel.core.errors import UsageError
from gpuwheel.settings.ci import CiSettings, WorkflowStep
from gpuwheel.settings.keys import keys_of
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.tasks import Task

BASE = 'python = "3.12"\ncuda = "13.0"\n'
FILE = ".github/workflows/gpuwheel.yml"
HOSTILE = [
    "${{ secrets.EVIL }}",
    "a/EVIL' || 'b/c",
    "EVIL\njobs:\n  x: y\npublish=live",
    "file:///EVIL$(x)'\"",
    '--EVIL: [&a *a }} "; $(touch x) `y` #',
]


def scripts_and_expressions(written):
    steps = [step for job in written["jobs"].values() for step in job["steps"]]
    conditions = [each.get("if", "") for each in (*written["jobs"].values(), *steps)]
    expressions = re.findall(r"\$\{\{.*?\}\}", json.dumps(written))
    return [step.get("run", "") for step in steps], conditions + expressions


def hostile_settings(text):
    """Settings in which one key has `text`, for every key that can reach a workflow or a job's row."""
    tables = {
        "ci": (CiSettings, {}),
        "steps": (WorkflowStep, {"uses": "a/b@" + "0" * 40}),
        "suites": (Suite, {"name": "s", "command": "c"}),
        "tasks": (Task, {"name": "t", "run": "c"}),
        "publish": (TargetSettings, {"to": "index", "url": "s3://b", "tag": "t"}),
    }
    for name, (model, base) in tables.items():
        for key in keys_of(model):
            for value in (text, {"k": text}, {text: "v"}) if key == "inputs" else (text,):
                table = base | {key: value}
                yield {"ci": table} if name == "ci" else {"ci": {name: [table]}} if name == "steps" else {name: [table]}
    yield from ({key: text} for key in keys_of(Settings) if key not in ("source", "waive"))
    yield {"ci": {"pull-request-profile": text}, "profiles": {text: {}}}


@pytest.mark.parametrize("text", HOSTILE)
def test_no_text_becomes_a_script_an_expression_or_an_output(workflow, outputs, text):
    names, accepted = outputs(BASE).keys(), 0
    for more in hostile_settings(text):
        settings = tomlkit.dumps({"python": "3.12", "cuda": "13.0"} | more)
        with suppress(UsageError):
            written = workflow(settings)
            assert "EVIL" not in str(scripts_and_expressions(written)), more
            assert written["jobs"].keys() <= {"plan", "build", "test", "task", "dry-run", "publish"}
            if {"profiles", "runs-on", "suites", "tasks"} & more.keys():
                found = outputs(settings, "pull_request", "refs/pull/1/merge")
                assert (found.keys(), found["publish"]) == (names, ""), more
            accepted += 1
    assert accepted > 10


def test_the_names_of_files_stay_text_too(workflow, tmp_path):
    write_files(tmp_path, {"$(EVIL) 'a\"/x EVIL`.toml": BASE, "${{ EVIL }}/gpuwheel.toml": BASE})
    arguments = ["./$(EVIL) 'a\"", "--config=$(EVIL) 'a\"/x EVIL`.toml", "--out=.github/workflows/$(EVIL).yml"]
    assert "EVIL" not in str(scripts_and_expressions(workflow("", *arguments)))
    with pytest.raises(UsageError, match="cannot hold an expression"):
        workflow("", "./${{ EVIL }}")


def test_each_checkout_allows_long_paths(workflow):
    steps = [step for job in workflow(BASE)["jobs"].values() for step in job["steps"]]
    answers = set()
    for step in steps:
        if step.get("uses", "").startswith("actions/checkout@"):
            env = os.environ | step.get("env", {})
            answers.add(subprocess.check_output(["git", "config", "core.longpaths"], env=env))
    assert answers == {b"true\n"}


def test_a_projects_own_script_arrives_as_it_was_written(workflow):
    script = "if true; then\n\techo 'a: b' # c\nfi\n\n  jobs:\nuses: x\n"
    written = workflow(BASE + tomlkit.dumps({"ci": {"steps": [{"run": script}]}}))
    assert [name for name, job in written["jobs"].items() if {"run": script} in job["steps"]] == ["build"]


def test_parts_get_the_steps_of_a_build_and_keep_the_caches_for_it(workflow):
    jobs = workflow(BASE + '[ci]\nparts = 3\ncache-size = "1.5G"\nsteps = [{ run = "own" }]')["jobs"]
    parts, build = ({step.get("name", "own"): step for step in jobs[name]["steps"]} for name in ("compile", "build"))
    assert {"own", "Restore the cache", "Save the cache"} <= parts.keys()
    assert not {"Restore the cache", "Save the cache"} & build.keys()
    assert parts["Compile"]["env"]["GPUWHEEL_CACHE_SIZE"] == "1.5G"
    assert build["Build"]["env"]["GPUWHEEL_CACHE_SIZE"] == "4.5G"
    assert "compile" in jobs["test"]["needs"]


def test_a_text_that_looks_like_a_number_is_quoted(workflow, tmp_path):
    workflow(BASE + 'ci.branches = ["1e3", "0o7", "no"]')
    assert "branches: ['1e3', '0o7', 'no']" in (tmp_path / FILE).read_text()


@pytest.mark.parametrize(
    ("target", "permissions", "secrets", "extras"),
    [
        ('to = "pypi"', {"id-token": "write"}, [], ""),
        ('to = "pypi", token-variable = "PYPI_TOKEN"', {}, ["PYPI_TOKEN"], ""),
        ('to = "github"', {"contents": "write"}, [], ""),
        ('to = "github", token-variable = "GITHUB_TOKEN"', {"contents": "write"}, [], ""),
        ('to = "github", repository = "a/b", token-variable = "OTHER"', {}, ["OTHER"], ""),
        ('to = "index", url = "s3://b"', {}, ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "[s3]"),
        (
            'to = "files", url = "s3://b", aws-role = "arn:aws:iam::123456789012:role/r"',
            {"id-token": "write"},
            [],
            "[s3]",
        ),
    ],
)
def test_only_the_job_that_publishes_has_rights_and_only_those_that_it_needs(
    workflow, target, permissions, secrets, extras
):
    written = workflow(
        BASE + f'publish = [{{ {target} }}, {{ to = "github", when = [] }}]\nci.steps = [{{ run = "x" }}]'
    )
    publish = written["jobs"].pop("publish")
    assert publish["permissions"] == {"contents": "read"} | permissions
    assert re.findall(r"secrets\.(\w+)", str(publish)) == secrets
    assert f"gpuwheel{extras}==" in str(publish)
    assert [step["run"] for step in publish["steps"] if "run" in step][1:] == ["gpuwheel publish --unattended"]
    assert written["permissions"] == {}
    assert all(job["permissions"] == {"contents": "read"} for job in written["jobs"].values())
    assert "secrets." not in str(written)


def test_check_fails_for_a_stale_file_and_writes_nothing(gpuwheel, tmp_path):
    write_files(tmp_path, {"gpuwheel.toml": BASE})
    assert "does not exist" in gpuwheel("ci", "github", "--check", status=1).stderr
    assert gpuwheel("ci", "github", "--json").json["status"] == "written"
    (tmp_path / FILE).write_bytes(windows := (tmp_path / FILE).read_bytes().replace(b"\n", b"\r\n"))
    write_files(tmp_path, {"gpuwheel.toml": BASE + 'torch = ["2.10", "2.11"]'})  # the file names no cell
    assert gpuwheel("ci", "github", "--check", "--json").json["status"] == "current"
    write_files(tmp_path, {"gpuwheel.toml": BASE + "ci.submodules = true"})
    assert gpuwheel("ci", "github", "--check", "--json", status=1).json["status"] == "stale"
    assert (tmp_path / FILE).read_bytes() == windows


def test_a_hand_written_workflow_is_not_overwritten(workflow, tmp_path):
    write_files(tmp_path, {FILE: "name: mine\n"})
    with pytest.raises(UsageError, match="did not write"):
        workflow(BASE)
    assert (tmp_path / FILE).read_text() == "name: mine\n"


def test_the_file_is_the_same_from_any_folder_of_the_repository(gpuwheel, tmp_path):
    write_files(tmp_path, {".git/HEAD": "", "packages/a/gpuwheel.toml": BASE})
    gpuwheel("ci", "github", cwd=tmp_path / "packages/a")
    check = yaml.safe_load((tmp_path / FILE).read_text())["jobs"]["plan"]["steps"][-2]
    assert check["env"] == {"SOURCE": "./packages/a", "OUT": f"./{FILE}"}
    gpuwheel("ci", "github", "--check", "./packages/a", f"--out=./{FILE}")


def test_a_profile_can_have_a_workflow_of_its_own(workflow):
    nightly = '[profiles.nightly.ci]\nschedule = "0 3 * * *"\nbranches = []\ntags = []\npull-requests = false'
    written = workflow(BASE + nightly, "--profile=nightly", "--out=.github/workflows/nightly.yml")
    assert (written["name"], list(written["on"])) == ("nightly", ["schedule", "workflow_dispatch"])
    steps = [step for job in written["jobs"].values() for step in job["steps"]]
    assert {step["env"]["PROFILE"] for step in steps if step.get("run", "").startswith("gpuwheel")} == {"nightly"}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("[[ci]]\n[[ci]]", "expected one table"),
        ("ci.branchs = 'a'", "did you mean 'branches'"),
        ("ci.branches = '!old'", "match nothing"),
        ("ci.tags = 'v[0-9'", "not a filter pattern"),
        ("ci.schedule = 'daily'", "30 2"),
        ("ci.timeout = '5'", "from 1m"),
        ("ci.step-timeout = '10'", "a step may take from 1m to 6h"),
        ("ci.steps = [{ run = 'a', timeout = '7h' }]", "a step may take from 1m to 6h"),
        ("ci = { timeout = '1h', step-timeout = '2h' }", "raise `timeout`"),
        ("ci = { test-timeout = '1h', test-step-timeout = '2h' }", "raise `test-timeout`"),
        ("ci.follow-ups = 11", "the limit is 10"),
        ("ci.install = 'https://me:secret@example.org/a.whl'", "cannot hold a user"),
        ("ci.pull-request-profile = 'quick'", "unknown profile"),
        ("ci = { branches = [], tags = [], pull-requests = false, manual = false }", "nothing would start"),
        ("ci.steps = [{ uses = 'actions/checkout@v7' }]", "40 digits"),
        ("ci.steps = [{ name = 'a' }]", "either `run` or `uses`"),
        ("ci.steps = [{ run = 'echo ${{ github.head_ref }}' }]", r"expression.*gpuwheel.toml:3, ci.steps\[0\].run"),
        ("build-wheels = false", "nothing to do|tasks"),
    ],
)
def test_bad_settings(workflow, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        workflow(BASE + settings)


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ("suites = [{ name = 'a', command = 'a' }]", "needs a GPU"),
        ("suites = [{ name = 'a', command = 'a', runner = 'ssh', host = 'h' }]", "needs a login"),
        ("publish = [{ to = 'index', url = 'site' }]", "is lost when the job ends"),
        ("ci.timeout = '7h'", "after 6h"),
    ],
)
def test_what_cannot_work_on_githubs_runners_is_a_warning(ask, settings, warning):
    assert warning in ask(BASE + settings, "ci", "github")["stderr"]


@pytest.mark.parametrize(
    ("install", "requirement"),
    [("git+https://example.invalid/g@abc", "gpuwheel @ git+https://example.invalid/g@abc"), ("1.2", "gpuwheel==1.2")],
)
def test_the_settings_can_name_the_gpuwheel_to_install(gpuwheel, install, requirement):
    (gpuwheel.folder / "gpuwheel.toml").write_text(f'cuda = 13.0\nci.install = "{install}"')
    assert "its jobs" not in gpuwheel("ci", "github").stderr
    assert requirement in (gpuwheel.folder / ".github/workflows/gpuwheel.yml").read_text()


def test_a_steps_time_limit_is_not_its_jobs(workflow):
    jobs = workflow("""
        python = "3.12"
        cuda = "13.0"
        tasks = [{ name = "a", run = "make" }]
        [ci]
        follow-ups = 1
        step-timeout = "60 min"
        test-step-timeout = "10m"
        steps = [{ name = "Own", run = "true", timeout = "90s", before = "test" }]
    """)["jobs"]
    limits = {}
    for name in ("build", "build-2", "task", "test"):
        assert jobs[name]["timeout-minutes"] == 360
        for step in jobs[name]["steps"]:
            if "timeout-minutes" in step:
                limits[name, step["name"]] = step["timeout-minutes"]
    assert limits == {
        ("build", "Build"): 60,
        ("build-2", "Build"): 60,
        ("task", "Run the task"): 60,
        ("test", "Own"): 2,
        ("test", "Test"): 10,
    }


@pytest.mark.parametrize(
    ("keys", "limit"),
    [
        ("timeout = '1h'", "54m"),
        ("step-timeout = '1h'", "58m"),
        ("step-timeout = '1m'", "54s"),
        ("timeout = '1h', step-timeout = '1h'", "54m"),
    ],
)
def test_a_build_stops_itself_before_either_limit(workflow, keys, limit):
    steps = workflow(f"python = '3.12'\ncuda = '13.0'\nci = {{ {keys} }}")["jobs"]["build"]["steps"]
    assert [step["env"]["TIME_LIMIT"] for step in steps if step.get("id") == "build"] == [limit]


@pytest.mark.parametrize(("environment", "value"), [("github-hosted", "1"), ("self-hosted", "0")])
def test_only_githubs_own_runners_drop_their_torches(workflow, environment, value):
    settings = "python = '3.12'\ntorch = '2.11'\ntasks = [{ name = 'a', run = 'make' }]\nci.follow-ups = 1"
    found = {}
    for job, data in workflow(settings)["jobs"].items():
        for step in data["steps"]:
            text = step.get("env", {}).get("GPUWHEEL_DROP_TORCHES")
            if text:
                found[job, step["name"]] = fill(text, {"runner": {"environment": environment}})
    steps = [("build", "Build"), ("build-2", "Build"), ("test", "Test"), ("task", "Run the task")]
    assert found == dict.fromkeys(steps, value)


@pytest.mark.parametrize("name", PIPELINES)
def test_the_plan_job_has_exactly_the_outputs_that_other_jobs_read(workflow, name):
    jobs = workflow(PIPELINES[name])["jobs"]
    read = re.findall(r"needs\.plan\.outputs\.([\w-]+)", json.dumps(jobs))
    assert set(jobs["plan"]["outputs"]) == set(read)
