"""The example in examples/pipelines/scalellm."""

from support.ci import PIPELINES


def test_workflow(workflow, outputs):
    written, found = workflow(PIPELINES["scalellm"]), outputs(PIPELINES["scalellm"])
    assert written["concurrency"] == {"group": "${{ github.workflow_ref }}", "cancel-in-progress": True}
    limits = {}
    for job in ("build", "test"):
        assert written["jobs"][job]["timeout-minutes"] == 360
        for step in written["jobs"][job]["steps"]:
            if "timeout-minutes" in step:
                limits[step["name"]] = step["timeout-minutes"]
    assert limits == {"Build": 60, "Test": 10}
    assert found["build"][0]["runs-on"] == written["jobs"]["plan"]["runs-on"] == ["self-hosted", "linux"]
    assert found["test"][0]["runs-on"] == ["self-hosted", "linux", "gpu"]
    assert "cache" not in str(written["jobs"]["build"]["steps"][2:]).lower()
