"""The five pipelines of examples/pipelines."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
import tomlkit
from jsonschema import validate
from support.projects import ROOT, TOOLS, output_of

from gpuwheel.toolchain import conda

FILES = {path.parent.name: path.read_text() for path in sorted(ROOT.glob("examples/pipelines/*/gpuwheel.toml"))}
PULL = ("pull_request", "refs/pull/1/merge")
EVERY_FEATURE = """
python = "3.12"
cuda = "13.0"
platforms = ["linux_x86_64", "linux_aarch64", "win_amd64"]
profiles.pr.reduce = "cover"
tasks = [{ name = "a", run = "make" }]
suites = [{ name = "a", command = "a", runner = "modal" }]
publish = [{ to = "pypi" }, { to = "github" }, { to = "index", url = "s3://b" }]
[ci]
follow-ups = 2
schedule = "30 2 * * *"
cancel = "never"
cache = "always"
environment = "release"
free-disk = true
[[ci.steps]]
uses = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1"
inputs = { repository = "acme/data", path = "data", persist-credentials = false }
before = ["build", "test"]
select = { platform = "linux_*" }
"""


@pytest.mark.parametrize(
    ("name", "profile", "count"),
    [
        ("llmq", "", 2),
        ("flexflow", "", 2),
        ("scalellm", "", 1),
        ("flash-attention", "", 1),
        ("flash-attention", "full", 74),
        ("xformers", "", 20),
        ("xformers", "pr", 5),
    ],
)
def test_each_plans_its_cells_with_no_warning(ask, name, profile, count):
    plan = ask(FILES[name], "plan", f"--profile={profile}")
    assert (len(plan["cells"]), plan["stderr"]) == (count, "")
    # Without `install`, a warning would depend on whether this checkout has been pushed.
    settings = tomllib.loads(FILES[name])
    settings.setdefault("ci", {})["install"] = f"git+https://example.org/gpuwheel@{'0' * 40}"
    assert ask(tomlkit.dumps(settings), "ci", "github", f"--profile={profile}")["stderr"] == ""
    validate(tomllib.loads(FILES[name]), json.loads((ROOT / "docs/gpuwheel.schema.json").read_text()))


@pytest.mark.network
def test_actionlint_and_zizmor_find_nothing(ask, tmp_path):
    specs = ["actionlint", "shellcheck"]
    tools = TOOLS.store.provide("actionlint", specs, lambda folder: conda.install(TOOLS.store, folder, specs)).folder
    texts = FILES | {"every-feature": EVERY_FEATURE}
    files = [ask(text, "ci", "github", f"--out=.github/workflows/{name}.yml")["path"] for name, text in texts.items()]
    assert len(files) == 6
    assert output_of(tools / "bin/actionlint", f"-shellcheck={tools / 'bin/shellcheck'}", *files) == ""
    assert json.loads(output_of(Path(sys.executable).with_name("zizmor"), "--offline", "--format=json", *files)) == []


def test_llmq(workflow, outputs, tmp_path):
    text = FILES["llmq"]
    written = workflow(text)
    assert written["on"] == {
        "push": {"branches": ["master", "dev", "release-*"]},
        "pull_request": {"branches": ["master", "dev"]},
        "workflow_dispatch": {},
    }
    assert [name for name, job in written["jobs"].items() if "secrets." in str(job)] == ["test-modal"]
    assert written["jobs"]["publish"]["permissions"] == {"contents": "write"}
    assert "test-modal" in written["jobs"]["publish"]["needs"]
    runs = [("workflow_dispatch", "refs/heads/dev"), ("push", "refs/heads/release-1"), ("push", "refs/heads/dev"), PULL]
    assert [outputs(text, *run)["publish"] for run in runs] == ["live", "live", "dry-run", "dry-run"]

    for head, suites, skipped in [("Acme/Demo", 1, ""), ("someone/demo", 0, "tests")]:
        (event := tmp_path / "event").write_text(json.dumps({"pull_request": {"head": {"repo": {"full_name": head}}}}))
        found = outputs(text, *PULL, GITHUB_EVENT_PATH=str(event))
        assert (len(found["test-modal"]), found["skip-gate"]) == (suites, skipped)
        assert [(row["wheels"], row["names"]) for row in found["test"]] == [("cu130-linux_x86_64", "import")]


def test_flexflow(workflow, outputs):
    written = workflow(FILES["flexflow"])
    assert list(written["jobs"]) == ["plan", "task"]
    assert written["on"]["push"]["paths"] == written["on"]["pull_request"]["paths"]
    assert written["concurrency"]["group"].endswith("|| github.run_id }}")
    assert written["jobs"]["task"]["steps"][0]["name"] == "Free disk space"
    assert {row["id"]: row["steps"] for row in outputs(FILES["flexflow"])["task"]} == {
        "cmake-cu121-linux_x86_64": [1],
        "makefile-cu121-linux_x86_64": [1],
        "cmake-rocm5.6-linux_x86_64": [],
    }


def test_scalellm(workflow, outputs):
    written, found = workflow(FILES["scalellm"]), outputs(FILES["scalellm"])
    assert written["concurrency"] == {"group": "${{ github.workflow_ref }}", "cancel-in-progress": True}
    assert [written["jobs"][name]["timeout-minutes"] for name in ("build", "test")] == [60, 10]
    assert [found[name][0]["runs-on"][-1] for name in ("build", "test")] == ["build", "gpu"]
    assert "cache" not in str(written["jobs"]["build"]["steps"][2:]).lower()


def test_flash_attention(ask, workflow, outputs):
    text = FILES["flash-attention"]
    assert list(workflow(text)["jobs"]) == ["plan", "build", "plan-2", "build-2", "test"]
    assert outputs(text)["test"] == ""  # only a vendor's torch can load its one wheel
    switched_on = text.replace("when = []", 'when = { tag = "**" }')
    assert outputs(switched_on, "push", "refs/tags/a/b")["publish"] == "live"
    jobs = ask(text, "ci", "plan", "--profile=full")["jobs"]
    assert sum(len(job["cells"]) for job in jobs if job["stage"] == "build") == 74


def test_xformers(ask, workflow, outputs):
    text, upstream = FILES["xformers"], "facebookresearch/xformers"
    written = workflow(text)
    assert written["on"]["push"] == {"branches": ["main"], "tags": ["v[0-9]+*"]}
    assert written["jobs"]["publish"]["permissions"] == {"contents": "read", "id-token": "write"}
    assert "secrets." not in str(written)
    assert upstream in written["jobs"]["plan"]["if"]
    jobs = ask(text, "ci", "plan", env={"GITHUB_EVENT_NAME": "pull_request"})["jobs"]
    assert sorted((*job["cells"], *job["runs_on"]) for job in jobs if job["stage"] == "build") == [
        ("cp312-torch2.5.1-cu121-linux_x86_64", "8-core-ubuntu"),
        ("cp312-torch2.5.1-cu124-linux_x86_64", "8-core-ubuntu"),
        ("cp312-torch2.5.1-cu124-win_amd64", "windows-8-core"),
        ("cp312-torch2.5.1-rocm6.1-linux_x86_64", "16-core-ubuntu"),
        ("cp39-torch2.5.1-cu118-linux_x86_64", "8-core-ubuntu"),
    ]
    runs = [("push", "refs/heads/main", upstream), ("push", "refs/tags/v1", "a/fork"), (*PULL, upstream)]
    found = [outputs(text, *run) for run in runs]
    assert [(each["publish"], each["cache"], each["profile"]) for each in found] == [
        ("live", "", ""),
        ("dry-run", "restore", ""),
        ("dry-run", "restore", "pr"),
    ]
