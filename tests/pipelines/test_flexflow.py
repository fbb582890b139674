"""The example in examples/pipelines/flexflow."""

from support.ci import PIPELINES


def test_workflow(workflow, outputs):
    written = workflow(PIPELINES["flexflow"])
    assert list(written["jobs"]) == ["plan", "task"]
    assert written["on"]["push"]["paths"] == written["on"]["pull_request"]["paths"]
    assert written["concurrency"]["group"].endswith("|| github.run_id }}")
    assert written["jobs"]["task"]["steps"][0]["name"] == "Free disk space"
    assert {row["id"]: row["steps"] for row in outputs(PIPELINES["flexflow"])["task"]} == {
        "cmake-cu121-linux_x86_64": [1],
        "makefile-cu121-linux_x86_64": [1],
        "cmake-rocm5.6-linux_x86_64": [],
    }
