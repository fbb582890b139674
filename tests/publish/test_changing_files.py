"""A file that changes during a run never reaches a target, or a test record, as the checked one."""

import hashlib
import os
import resource
import sys
import zipfile
from functools import partial
from pathlib import Path

import boto3
import pytest
from support.files import write_files
from support.publishing import wheel

from gpuwheel.build.wheelhouse import Built, Wheelhouse
from gpuwheel.compiler.server.session import Tally
from gpuwheel.ledger import copies
from gpuwheel.ledger import recorded_wheel as recorded_wheel
from gpuwheel.net.retry import TransientError
from gpuwheel.pipeline import places, publish, release
from gpuwheel.publish.storage.s3 import S3Storage
from gpuwheel.testing.environment import SuiteEnvironment

TARGETS = {
    "folder": 'to = "index", url = "site"',
    "s3": 'to = "index", url = "s3://BUCKET"',
    "files": 'to = "files", url = "site"',
    "files-on-s3": 'to = "files", url = "s3://BUCKET"',
    "github": 'to = "github"',
    "index-on-github": 'to = "index", url = "site", tag = "wheels"',
    "pypi": 'to = "pypi", url = "SERVER/", index-url = "SERVER/simple/", sdist = false',
}


def by_rename(path, data):
    path.with_name("new").write_bytes(data)
    path.with_name("new").replace(path)


def in_place(path, data):
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rebuilt():
    return wheel("rebuilt", "1.0", text="x", requires=["unchecked"]).read_bytes()


def after(monkeypatch, owner, name, action):
    """Run `action` when the first call of a function has returned."""
    function, pending = getattr(owner, name), [action]

    def wrapper(*arguments, **options):
        result = function(*arguments, **options)
        if pending:
            pending.pop()()
        return result

    monkeypatch.setattr(owner, name, wrapper)


def metadata_of(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("demo-1.0.dist-info/METADATA")


@pytest.fixture
def served(request, configure, bucket, github):
    """Configures a target, and returns a function that gives the files it has, without pages."""
    table = TARGETS[request.param].replace("BUCKET", bucket)
    if "SERVER" in table:
        table = table.replace("SERVER", request.getfixturevalue("server"))
    configure(f"publish = [{{ {table} }}]")

    def served():
        s3 = boto3.client("s3")
        paths = [*Path("site").rglob("*"), *Path("served").rglob("*")]
        files = {path.name: path.read_bytes() for path in paths if path.is_file()}
        files |= {asset["name"]: asset["data"] for asset in github.assets.values()}
        for item in s3.list_objects_v2(Bucket=bucket).get("Contents", ()):
            files[item["Key"]] = s3.get_object(Bucket=bucket, Key=item["Key"])["Body"].read()
        return {data for name, data in files.items() if ".whl" in name or ".partial" in name}

    return served


@pytest.mark.parametrize("served", TARGETS, indirect=True)
def test_a_target_gets_the_checked_bytes_or_none(run, served, monkeypatch):
    for change in (by_rename, in_place):
        for owner, name in [(recorded_wheel, "read_wheel"), (publish, "refusals")]:
            path = wheel("wheelhouse", "1.0")
            with monkeypatch.context() as patch:
                after(patch, owner, name, partial(change, path, rebuilt()))
                (failed,) = run("publish", "--json", status=1).json["failed"]
            assert failed["error"] == f"{path.name} has changed since it was checked"
            assert served() == set()

    path = wheel("wheelhouse", "1.0")
    checked, metadata = path.read_bytes(), metadata_of(path)
    after(monkeypatch, copies, "sha256_of", partial(in_place, path, rebuilt()))
    (file,) = run("publish", "--json").json["files"]
    assert path.read_bytes() != checked
    assert file["sha256"] == hashlib.sha256(checked).hexdigest()
    assert served() - {metadata} == {checked}


@pytest.mark.parametrize("served", ["s3"], indirect=True)
def test_a_second_attempt_on_s3_sends_the_same_bytes(run, served, monkeypatch):
    path = wheel("wheelhouse", "1.0")
    expected, call = {path.read_bytes(), metadata_of(path)}, S3Storage._call
    faults = [TransientError("the connection was lost")]

    def failing_once(bucket, action, name, request):
        def attempt(**where):
            if action == "write" and faults:
                in_place(path, rebuilt())
                raise faults.pop()
            return request(**where)

        return call(bucket, action, name, attempt)

    monkeypatch.setattr(S3Storage, "_call", failing_once)
    run("publish")
    assert (faults, served()) == ([], expected)


@pytest.mark.parametrize("served", ["github"], indirect=True)
def test_a_second_attempt_on_github_refuses_other_bytes(run, served, github, monkeypatch):
    path = wheel("wheelhouse", "1.0")
    github.faults = ["starter"]
    after(monkeypatch, copies, "sha256_of", partial(in_place, path, rebuilt()))
    assert "has changed since it was checked" in run("publish", status=1).stderr
    assert (github.faults, served()) == ([], set())


def test_an_sdist_that_changes_or_vanishes_is_not_sent(run, configure, server, monkeypatch):
    configure(f'[[publish]]\nto = "pypi"\nurl = "{server}/"\nindex-url = "{server}/simple/"')
    path = wheel("wheelhouse", "1.0")
    sdist = path.with_name("demo-1.0.tar.gz")
    for change in (partial(in_place, sdist, b"other"), sdist.unlink):
        sdist.write_bytes(b"first")
        with monkeypatch.context() as patch:
            after(patch, publish, "refusals", change)
            assert "demo-1.0.tar.gz has changed" in run("publish", status=1).stderr
        assert [file.name for file in Path("served").iterdir()] == [path.name]


@pytest.mark.parametrize(
    ("owner", "name", "status"),
    [(SuiteEnvironment, "create", "not-run"), (copies, "sha256_of", "passed")],
)
def test_a_test_record_names_what_was_installed(run, configure, monkeypatch, owner, name, status):
    command = "python -c 'import demo; assert demo.BUILD == str(1.0)'"
    configure(f'[[suites]]\nname = "s"\ngpu = false\ncommand = "{command}"')
    path = wheel("wheelhouse", "1.0")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    other = wheel("rebuilt", "1.0", text="x").read_bytes()
    after(monkeypatch, owner, name, partial(in_place, path, other))
    (result,) = run("test", "--json", status=int(status != "passed")).json["results"]
    assert (result["sha256"], result["status"]) == (sha256, status)


@pytest.mark.parametrize("stage", ["build_wheels", "run_tests"])
def test_release_publishes_only_what_it_built_and_tested(run, configure, monkeypatch, stage):
    configure("cpu = true")
    path = wheel("wheelhouse", "1.0").absolute()
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()

    def build_jobs(jobs):
        ((_, job),) = jobs
        yield 0, Built(job.cells[0], Path("log"), 0, path, sha256, Path("record"), Tally(), ())

    monkeypatch.setattr(places, "build_jobs", build_jobs)
    after(monkeypatch, release, stage, partial(by_rename, path, rebuilt()))
    assert f"{path.name} has changed since" in run("release", "--index=site", status=1).stderr
    assert not Path("site").exists()


@pytest.mark.compiler
def test_release_refuses_an_sdist_that_is_replaced_on_delivery(run, configure, server, monkeypatch):
    files = {
        "pyproject.toml": '[project]\nname = "demo"\nversion = "1.0"\n',
        "setup.py": "from setuptools import *\nsetup(ext_modules=[Extension('d', ['d.c'])])",
        "d.c": "void* PyInit_d() { return 0; }",
    }
    deliver = Wheelhouse.deliver

    def deliver_and_replace(*arguments):
        path = deliver(*arguments)
        if path.name.endswith(".tar.gz"):
            by_rename(path, b"of another run")
        return path

    monkeypatch.setattr(Wheelhouse, "deliver", deliver_and_replace)
    write_files(Path(), files)
    target = f'to = "pypi", url = "{server}/", index-url = "{server}/simple/"'
    configure(f'python = "3.12"\ncpu = true\npublish = [{{ {target} }}]')
    ran = run("release", "--skip-gate=tests", status=1)
    assert "demo-1.0.tar.gz has changed since it was built" in ran.stderr
    assert not list(Path("served").iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("site/cpu/demo", "demo-1.0-py3-none-any.whl"),
        ("site", "gpuwheel-index.json"),
        ("site/cpu", "index.html"),
    ],
)
def test_a_full_disk_is_blamed_on_the_target(run, monkeypatch, folder, file):
    path = wheel("wheelhouse", "1.0")
    Path(folder).mkdir(parents=True)
    Path(folder, f".{bytes(8).hex()}.partial").symlink_to("/dev/full")
    with monkeypatch.context() as patch:
        patch.setattr(os, "urandom", bytes)
        (failed,) = run("publish", "--index=site", "--json", status=1).json["failed"]
    assert failed["error"] == f"No space left on device: {Path(folder, file).resolve()}"
    assert "Free some space" in failed["fix"]
    run("publish", "--index=site")
    assert path.name in Path("site/cpu/demo/index.html").read_text()


def test_a_full_temporary_folder_is_named(run, tmp_path, monkeypatch):
    wheel("wheelhouse", "1.0", files={"data": os.urandom(1 << 20)})
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, limits[1]))
    try:
        ran = run("publish", "--index=site", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"File too large: {tmp_path / 'scratch'}" in ran.stderr
