import threading
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import boto3
import flask
import pytest
from botocore.httpsession import URLLib3Session
from support.publishing import wheel
from werkzeug.serving import make_server

from gpuwheel.publish.storage import role
from gpuwheel.settings.conditions import passes

TWO = """
[[publish]]
to = "files"
url = "tags"
when = { tag = "v[0-9]+*", repository = "acme/demo" }
[[publish]]
to = "files"
url = "either"
when = [{ event = "manual" }, { event = "push", branch = ["release-*", "!release-old"] }]
[[publish]]
to = "files"
url = "off"
when = []
[[publish]]
to = "files"
url = "plain"
"""


@pytest.fixture
def happening(monkeypatch):
    def happening(event, ref, repository="acme/demo"):
        values = {"EVENT_NAME": event, "REF": ref, "REF_NAME": ref.split("/", 2)[-1], "REPOSITORY": repository}
        for name, value in values.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)

    return happening


def filled():
    return {path.parent.name for path in Path().glob("*/*.whl")} - {"wheelhouse"}


@pytest.mark.parametrize(
    ("ci_event", "expected"),
    [
        (("push", "refs/tags/v1.0"), {"tags", "plain"}),
        (("push", "refs/tags/v1.0", "Acme/Demo"), {"tags", "plain"}),
        (("push", "refs/tags/v1.0", "someone/demo"), {"plain"}),
        (("push", "refs/tags/release-1"), {"plain"}),
        (("push", "refs/heads/v1.0"), set()),
        (("push", "refs/heads/release-1"), {"either"}),
        (("push", "refs/heads/release-old"), set()),
        (("schedule", "refs/heads/release-1"), set()),
        (("workflow_dispatch", "refs/heads/main"), {"either"}),
        (("pull_request", "refs/pull/1/merge"), set()),
    ],
)
def test_a_workflow_publishes_where_the_conditions_hold(run, configure, happening, ci_event, expected):
    configure(TWO)
    wheel("wheelhouse")
    happening(*ci_event)
    result = run("publish", "--unattended", "--json").json
    assert filled() == expected
    assert set(result["held"]) == {"tags", "either", "plain"} - expected
    assert result["dry_run"] == (not expected)


def test_no_condition_holds_for_a_pull_request(run, configure, happening):
    configure('publish = [{ to = "files", url = "site", when = { branch = "main" } }]')
    happening("pull_request_target", "refs/heads/main")
    run("publish", wheel("wheelhouse"))
    assert filled() == set()


def test_a_laptop_publishes_to_a_target_with_conditions_only_when_told(run, configure):
    configure(TWO)
    wheel("wheelhouse")
    assert "--skip-gate when" in run("publish").stderr
    assert filled() == {"plain"}
    run("publish", "--skip-gate=when")
    assert filled() == {"plain", "tags", "either"}


def test_a_held_target_is_judged_by_the_gates_but_not_by_what_it_has(run, configure):
    configure(text := 'publish = [{ to = "files", url = "site", when = { tag = "v*" } }]\n')
    run("publish", "--skip-gate=when", wheel("first"))
    assert "other bytes" in run("publish", wheel("second", text="changed")).stderr
    configure(text + 'suites = [{ name = "a", command = "a" }]')
    assert "has not passed" in run("publish", "first", status=1).stderr


def test_targets_that_are_all_off_are_nothing_to_do(run, configure):
    configure('publish = [{ to = "pypi", when = [] }]')
    assert "switched off (gpuwheel.toml:1" in run("publish", wheel("wheelhouse"), status=2).stderr


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("when = { branch = [] }", "would hold for every run"),
        ("when = { event = 'pull_request' }", "expected 'push'"),
        ("when = { brnach = 'a' }", "did you mean 'branch'"),
        ("tag = '{rev}'", "did you mean 'ref'"),
        ("aws-region = 'us-east-1'", "needs a `url` on S3"),
        ("aws-role = 'uploader'", "expected arn:"),
    ],
)
def test_bad_settings(run, configure, target, complaint):
    configure(f"publish = [{{ to = 'index', url = 'site', {target} }}]")
    assert complaint in run("publish", wheel("wheelhouse"), status=2).stderr


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        ("feature/*", "feature/a", "feature/a/b"),
        ("feature/**", "feature/a/b", "feature"),
        ("v[12].[0-9]+.[0-9]+", "v1.10.1", "v1x10.1"),
        ("v[0-9]+*", "v0.0.28.post3", "vx"),
        ("a.jsx?", "a.js", "a.jsy"),
        (r"a\+", "a+", "aa"),
    ],
)
def test_patterns_are_those_of_githubs_filters(pattern, yes, no):
    assert (passes(yes, [pattern]), passes(no, [pattern])) == (True, False)


def test_a_release_is_tagged_with_the_name_of_the_ref(run, configure, github, happening):
    configure('publish = [{ to = "github", tag = "{ref}", draft = true }]')
    wheel("wheelhouse")
    run("publish", "--dry-run")
    assert "GITHUB_REF_NAME" in run("publish", status=2).stderr
    happening("push", "refs/heads/release-1")
    run("publish")
    assert [(release["tag_name"], release["draft"]) for release in github.releases.values()] == [("release-1", True)]


@contextmanager
def identity_service(monkeypatch):
    """GitHub's, as a job with `id-token: write` sees it. Yields the requests."""
    app, requests = flask.Flask(__name__), []

    @app.get("/token")
    def token():
        requests.append(flask.request.args.to_dict())
        return {"value": "a.b.c"} if flask.request.headers["Authorization"] == "Bearer of-the-job" else ("", 401)

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"http://127.0.0.1:{server.port}/token?api-version=2")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "of-the-job")
    try:
        yield requests
    finally:
        server.shutdown()


def test_a_job_assumes_the_role_only_to_publish_and_again_before_it_ends(
    run, configure, bucket, happening, monkeypatch
):
    arn = "arn:aws:iam::123456789012:role/uploader"
    where = f'url = "s3://{bucket}/{{accelerator}}", aws-role = "{arn}", aws-region = "eu-west-1"'
    configure(f'publish = [{{ to = "files", {where}, when = {{ tag = "v*" }} }}]')
    signers, send = [], URLLib3Session.send

    def note(session, request):
        if request.method == "PUT":
            signers.append(request.headers["Authorization"].decode())
        return send(session, request)

    monkeypatch.setattr(URLLib3Session, "send", note)
    wheel("wheelhouse", "1.0+cu128")
    wheel("wheelhouse", "1.0+cu130")
    with identity_service(monkeypatch) as requests:
        happening("push", "refs/heads/main")
        run("publish")
        assert requests == []
        happening("push", "refs/tags/v1.0")
        run("publish")
        assert requests == [{"api-version": "2", "audience": "sts.amazonaws.com"}]
        assert [("Credential=ASIA" in signer, "/eu-west-1/" in signer) for signer in signers] == [(True, True)] * 2
        monkeypatch.setattr(role, "_MARGIN", timedelta(hours=2))
        run("publish")
        assert len(requests) > 2
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "another")
        assert "id-token: write" in run("publish", status=1).stderr
    assert boto3.client("s3").list_objects_v2(Bucket=bucket)["KeyCount"] == 2
