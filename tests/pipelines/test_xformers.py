"""The example in examples/pipelines/xformers."""

from support.ci import PIPELINES, PULL


def test_workflow(ask, workflow, outputs):
    text, upstream = PIPELINES["xformers"], "facebookresearch/xformers"
    written = workflow(text)
    assert written["on"]["push"] == {"branches": ["main"], "tags": ["v[0-9]+*"]}
    assert written["jobs"]["publish"]["permissions"] == {"contents": "read", "id-token": "write"}
    assert [name for name, job in written["jobs"].items() if "secrets." in str(job)] == ["publish"]
    assert "secrets.PYPI_TOKEN" in str(written["jobs"]["publish"])
    assert "concurrency" not in written
    assert {row["id"] for row in outputs(text, *PULL)["build"] if row["steps"]} == {"torch2.5.1-rocm6.1-linux_x86_64"}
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
