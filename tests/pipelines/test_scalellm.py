"""The example in examples/pipelines/scalellm."""

from support.ci import PIPELINES


def test_workflow(workflow, outputs):
    written, found = workflow(PIPELINES["scalellm"]), outputs(PIPELINES["scalellm"])
    assert written["concurrency"] == {"group": "${{ github.workflow_ref }}", "cancel-in-progress": True}
    assert [written["jobs"][name]["timeout-minutes"] for name in ("build", "test")] == [60, 10]
    assert [found[name][0]["runs-on"][-1] for name in ("build", "test")] == ["build", "gpu"]
    assert "cache" not in str(written["jobs"]["build"]["steps"][2:]).lower()
