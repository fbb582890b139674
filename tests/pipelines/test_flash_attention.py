"""The example in examples/pipelines/flash-attention."""

from support.ci import PIPELINES


def test_workflow(ask, workflow, outputs):
    text = PIPELINES["flash-attention"]
    assert list(workflow(text)["jobs"]) == ["plan", "build", "plan-2", "build-2", "test"]
    assert outputs(text)["test"] == ""  # only a vendor's torch can load its one wheel
    switched_on = text.replace("when = []", 'when = { tag = "**" }')
    assert outputs(switched_on, "push", "refs/tags/a/b")["publish"] == "live"
    jobs = ask(text, "ci", "plan", "--profile=full")["jobs"]
    assert sum(len(job["cells"]) for job in jobs if job["stage"] == "build") == 74
