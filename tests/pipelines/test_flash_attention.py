"""The example in examples/pipelines/flash-attention."""

from support.ci import PIPELINES


def test_workflow(ask, workflow, outputs):
    text = PIPELINES["flash-attention"]
    assert list(workflow(text)["jobs"]) == ["plan", "compile", "build", "test"]
    assert [row["part"] for row in outputs(text)["compile"]] == ["1/4", "2/4", "3/4", "4/4"]
    assert workflow(text)["on"] == {
        "push": {"branches": ["main"], "tags": ["*"]},
        "pull_request": {},
        "workflow_dispatch": {},
    }
    (cell,) = ask(text, "plan")["cells"]
    assert (cell["toolkit"], cell["torch_build"], cell["archs"]) == ("12.2.2", "cu121", ["75", "80", "90"])
    assert outputs(text)["test"] == ""  # only a vendor's torch can load its one wheel
    switched_on = text.replace("when = []", 'when = { tag = "*" }')
    assert outputs(switched_on, "push", "refs/tags/v1.0.8")["publish"] == "live"
    jobs = ask(text, "ci", "plan", "--profile=full")["jobs"]
    assert sum(len(job["cells"]) for job in jobs if job["stage"] == "build") == 74
