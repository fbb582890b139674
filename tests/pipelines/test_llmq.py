"""The example in examples/pipelines/llmq."""

import json

from support.ci import PIPELINES, PULL
from support.projects import ROOT

from gpuwheel.settings.loader import load_settings


def test_the_22_cases_share_one_image():
    suites = load_settings(ROOT / "examples/pipelines/llmq/gpuwheel.toml").suites
    assert {suite.name: len(suite.cases) for suite in suites} == {"recompute": 14, "fixed": 3, "torch-step": 5}
    assert len({(suite.image, suite.image_python, suite.image_steps) for suite in suites}) == 1
    assert {(suite.gpu, suite.memory, suite.timeout) for suite in suites} == {("L4", 8192 * 2**20, 300)}


def test_workflow(workflow, outputs, tmp_path):
    text = PIPELINES["llmq"]
    written = workflow(text)
    assert written["on"] == {
        "push": {"branches": ["master", "release-*", "dev"]},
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
