import time
from pathlib import Path

import pytest
from support.github import TOKEN
from support.publishing import installed, wheel

from gpuwheel.publish.targets import github as github_target


@pytest.fixture(autouse=True)
def _settings(configure, github):
    configure('publish = [{ to = "github" }]')


def test_a_release_is_filled_before_it_is_published(run, github, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "abc123")
    github.immutable, github.page_size = True, 2
    names = [wheel("wheelhouse", f"1.0+{label}").name for label in ("cu126", "cu128", "cu130")]
    run("publish")
    (release,) = github.releases.values()
    assert (release["tag_name"], release["draft"], release["target_commitish"]) == ("v1.0", False, "abc123")
    assert github.names() == names
    assert release["body"].startswith("Generated notes")
    assert all(f"| `{name}` |" in release["body"] for name in names)
    github.writes.clear()
    run("publish")
    assert "is immutable" in run("publish", wheel("late", "1.0+cpu"), status=1).stderr
    assert not github.writes


def test_a_commit_with_other_workflows_is_released_once_it_has_its_tag(run, github, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "abc123")
    github.commits_with_other_workflows.add("abc123")
    name = wheel("wheelhouse").name
    assert "push the tag v1.0 yourself" in " ".join(run("publish", status=1).stderr.split())
    github.tags.add("v1.0")
    run("publish")
    assert github.names() == [name]


def test_a_draft_is_found_again_and_keeps_its_notes(run, github, configure):
    configure('publish = [{ to = "github", draft = true, tag = "wheels/{version}" }]')
    run("publish", wheel("first", "1.0+cu128"))
    (release,) = github.releases.values()
    release["body"] = release["body"].replace("\n", "\r\n") + "\r\nThanks!"
    run("publish", wheel("second", "1.0+cu130"))
    assert (len(github.releases), release["draft"], len(github.names())) == (1, True, 2)
    assert release["body"].count("| untested |") == 2
    assert release["body"].endswith("Thanks!")


def test_passing_failures_are_retried_after_the_pause_that_is_asked_for(run, github):
    github.faults = ["starter", "limit", "lost"]
    path, start = wheel("wheelhouse"), time.monotonic()
    assert run("publish", "--json").json["files"][0]["status"] == "published"
    assert time.monotonic() - start >= 1
    assert [asset["data"] for asset in github.assets.values()] == [path.read_bytes()]


def test_a_secondary_rate_limit_that_names_no_pause_gets_a_minute(run, github, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    github.faults = ["bare limit"]
    name = wheel("wheelhouse").name
    run("publish")
    assert (github.names(), max(pauses)) == ([name], 60)


def test_a_lasting_failure_leaves_a_draft_for_the_next_run(run, github):
    github.faults = ["starter"] * 6
    wheel("wheelhouse")
    assert "502" in run("publish", "--json", status=1).json["failed"][0]["error"]
    assert [release["draft"] for release in github.releases.values()] == [True]
    run("publish")
    assert [release["draft"] for release in github.releases.values()] == [False]
    assert [asset["state"] for asset in github.assets.values()] == ["uploaded"]


@pytest.mark.parametrize("digests", [True, False])
def test_other_bytes_are_refused(run, github, digests):
    github.digests = digests
    run("publish", wheel("first"))
    assert "already there" in run("publish", "first").stdout
    assert "other bytes" in run("publish", wheel("second", text="x"), status=1).stderr


def test_two_drafts_that_did_not_see_each_other_end_as_one_release(run, github, monkeypatch):
    github.lists_drafts = False
    publish, rivals = github_target.GithubTarget._publish, [wheel("rival", "1.0+cu128")]

    def overtaken(*arguments):
        if rivals:
            run("publish", rivals.pop())
        return publish(*arguments)

    monkeypatch.setattr(github_target.GithubTarget, "_publish", overtaken)
    run("publish", wheel("ours", "1.0+cu130"))
    assert (len(github.releases), len(github.names())) == (1, 2)


def test_too_many_assets_are_refused_before_the_first(run, github, monkeypatch):
    monkeypatch.setattr(github_target, "MAX_ASSETS", 1)
    wheels = [wheel("in", "1.0+cu128"), wheel("in", "1.0+cu130")]
    assert "would have 2 assets" in run("publish", *wheels, status=1).stderr
    assert not github.writes


@pytest.mark.parametrize(("token", "status"), [("wrong-secret", 1), ("wrong-secret\nmore", 2), ("", 2)])
def test_a_bad_token_is_never_shown(run, monkeypatch, token, status):
    monkeypatch.setenv("GH_TOKEN", token)
    ran = run("publish", wheel("in"), "--json", status=status)
    assert "token" in ran.stderr
    assert "wrong-secret" not in ran.stdout + ran.stderr


def test_a_dry_run_needs_no_token(run, github, monkeypatch):
    monkeypatch.delenv("GH_TOKEN")
    assert "would be sent" in run("publish", wheel("in"), "--dry-run").stdout
    assert not github.writes


def test_an_index_may_keep_its_wheels_on_a_release(run, configure, github):
    configure('publish = [{ to = "index", url = "site", tag = "v{version}" }]')
    run("publish", path := wheel("in"))
    assert github.names() == [path.name, f"{path.name}.metadata"]
    assert not list(Path("site").rglob("*.whl*"))
    assert TOKEN not in Path("site/gpuwheel-index.json").read_text()
    index = Path("site/cu130-torch2.11").absolute().as_uri()
    assert [installed(installer, index) for installer in ("pip", "uv")] == ["1.0+cu130torch2.11"] * 2
