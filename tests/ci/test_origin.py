"""A workflow installs the gpuwheel that wrote it."""

import json
import shutil
from importlib.metadata import PathDistribution

import pytest
from support.files import write_files
from support.projects import ROOT, install, output_of

from gpuwheel.ci.origin import Origin, find_origin
from gpuwheel.hosts.local import LocalHost

ADDRESS = "https://example.invalid/team/gpuwheel.git"
COMMIT = "0123456789abcdef0123456789abcdef01234567"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return output_of("git", *identity, *arguments, cwd=folder)


def pushed_clone(folder, remote=ADDRESS):
    """Make `folder` a repository whose commit is on a branch of `remote`, and return that commit."""
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--message=one")
    git(folder, "remote", "add", "origin", remote)
    git(folder, "update-ref", "refs/remotes/origin/main", "HEAD")
    return git(folder, "rev-parse", "HEAD")


def origin_of(folder, record):
    files = {"METADATA": "Name: gpuwheel\nVersion: 1.2\n"}
    if record:
        files["direct_url.json"] = json.dumps(record)
    return find_origin(PathDistribution(write_files(folder / "gpuwheel-1.2.dist-info", files)), LocalHost())


@pytest.mark.parametrize(
    "url",
    [ADDRESS, "https://me:secret@example.invalid/team/gpuwheel.git", "ssh://git@example.invalid:22/team/gpuwheel.git"],
)
def test_one_from_a_git_url_is_named_by_its_commit(tmp_path, url):
    record = {"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT, "requested_revision": "main"}}
    assert origin_of(tmp_path, record) == Origin(f"git+{ADDRESS}@{COMMIT}")


def test_one_from_a_wheels_url_is_named_by_that(tmp_path):
    url = "https://example.invalid/gpuwheel-1.2-py3-none-any.whl"
    assert origin_of(tmp_path, {"url": url, "archive_info": {}}) == Origin(url)


def test_one_from_a_clone_is_named_by_the_remote_that_has_its_commit(tmp_path):
    clone = write_files(tmp_path / "my clone", {"src/a.py": ""})
    first = pushed_clone(clone, "git@example.invalid:team/gpuwheel.git")
    record = {"url": clone.as_uri(), "dir_info": {"editable": True}}
    assert origin_of(tmp_path, record) == Origin(f"git+{ADDRESS}@{first}")

    write_files(clone, {"src/a.py": "edited"})
    assert "from which this one differs" in origin_of(tmp_path, record).warning
    git(clone, "commit", "--all", "--message=two")
    assert "has not been pushed" in origin_of(tmp_path, record).warning
    git(clone, "remote", "add", "fork", "https://example.invalid/me/gpuwheel")
    git(clone, "update-ref", "refs/remotes/fork/work", "HEAD")
    second = git(clone, "rev-parse", "HEAD")
    assert origin_of(tmp_path, record) == Origin(f"git+https://example.invalid/me/gpuwheel@{second}")


@pytest.mark.parametrize("kind", ["index", "local wheel", "local remote", "folder in another repository"])
def test_the_package_index_is_the_last_resort_and_gets_a_warning(tmp_path, kind):
    clone = write_files(tmp_path / "clone", {"vendor/gpuwheel/pyproject.toml": ""})
    pushed_clone(clone, "/srv/gpuwheel" if kind == "local remote" else ADDRESS)
    records = {
        "index": None,
        "local wheel": {"url": (clone / "gpuwheel.whl").as_uri(), "archive_info": {}},
        "local remote": {"url": clone.as_uri(), "dir_info": {}},
        "folder in another repository": {"url": (clone / "vendor/gpuwheel").as_uri(), "dir_info": {}},
    }
    origin = origin_of(tmp_path, records[kind])
    assert origin.install == "1.2"
    assert "from the package index" in origin.warning


@pytest.mark.network
def test_the_gpuwheel_that_the_jobs_install_finds_the_workflow_current(tmp_path, gpuwheel, monkeypatch):
    """Installed from a clone, as the README says. git is told to find the remote's address in that clone."""
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    requirement = f"gpuwheel @ git+{ADDRESS}@{pushed_clone(clone)}"
    project = write_files(tmp_path / "project", {"gpuwheel.toml": "cuda = 13.0"})
    output_of(install(tmp_path / "laptop", clone).with_name("gpuwheel"), "ci", "github", cwd=project)
    assert requirement in (project / ".github/workflows/gpuwheel.yml").read_text()

    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'url.{clone}.insteadOf={ADDRESS}'")
    program = install(tmp_path / "job", requirement).with_name("gpuwheel")
    assert output_of(program, "ci", "github", "--check", cwd=project).endswith("is current")
