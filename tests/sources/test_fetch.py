import hashlib
import io
import os
import random
import shutil
import tarfile
import zipfile

import pytest
from support.files import write_files
from support.servers import serving

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.net.http import open_remote


def sdist(folder, version="1.0", form="gztar"):
    top = f"demo-{version}"
    files = {"setup.py": "raise SystemExit('never run')", "PKG-INFO": f"Name: demo\nVersion: {version}", "run.sh": ""}
    (write_files(folder / top, files) / "run.sh").chmod(0o755)
    return folder / shutil.make_archive(folder / top, form, folder, top)


def tarred(files, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An index on loopback with sdists of demo 1.0 and 2.0, and a 0.9 that is not what its link says."""
    folder = tmp_path / "index"
    archives = {sdist(folder, version): None for version in ("1.0", "2.0")} | {sdist(folder, "0.9"): "0" * 64}
    links = [f'<a href="/{path.name}#sha256={hash or sha256(path)}">{path.name}</a>' for path, hash in archives.items()]
    write_files(folder, {"simple/demo/index.html": "\n".join(links)})
    for name in ("UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    with serving(folder) as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
        yield server


def test_a_folder_is_used_where_it_is(tmp_path, fetched):
    assert fetched(".") == tmp_path


@pytest.mark.parametrize("form", ["gztar", "xztar", "zip"])
def test_an_sdist_is_unpacked_with_its_modes(tmp_path, fetched, form):
    root = fetched(str(sdist(tmp_path / "dist", form=form)))
    assert root.name == "demo-1.0"
    assert [os.access(root / name, os.X_OK) for name in ("run.sh", "setup.py")] == [True, False]


def test_a_tar_file_that_ends_with_a_zip_file_is_still_a_tar_file(tmp_path, fetched):
    inner = sdist(tmp_path, form="zip").read_bytes()
    write_files(tmp_path, {"a.tar": tarred({"setup.py": b"", "data.zip": inner}, "w")})
    assert {path.name for path in fetched("a.tar").iterdir()} == {"setup.py", "data.zip"}


WHOLE = tarred({"demo/data": random.Random(0).randbytes(20_000).hex().encode()})


@pytest.mark.parametrize(
    "data",
    [b"", b"<html>", WHOLE[:9000], WHOLE[:15000] + b"\xff" * 9000, tarred({}), tarred({"../outside": b""})],
    ids=["no bytes", "a web page", "cut short", "corrupt", "no members", "leaves its folder"],
)
def test_a_bad_archive_is_refused(tmp_path, fetched, data):
    write_files(tmp_path, {"bad.tar.gz": data})
    with pytest.raises(UsageError, match=r"bad\.tar\.gz is not a usable sdist"):
        fetched("bad.tar.gz")
    assert not list(tmp_path.rglob("outside"))


def test_an_address_is_downloaded_and_checked(tmp_path, fetched, index):
    digest = sha256(tmp_path / "index/demo-1.0.tar.gz")
    assert (fetched(f"{index.url}/demo-1.0.tar.gz#sha256={digest}") / "setup.py").is_file()


def test_an_address_may_name_its_file_in_the_query(tmp_path, fetched, index):
    shutil.copy(tmp_path / "index/demo-1.0.tar.gz", tmp_path / "index/index.html")
    assert fetched(f"{index.url}/?file=demo-1.0.tar.gz").name == "demo-1.0"


@pytest.mark.parametrize(("path", "message"), [("absent.tar.gz", "HTTP 404"), ("demo-1.0.tar.gz#sha256=00", "sha256")])
def test_a_bad_address_is_bad_input_and_its_password_is_not_shown(fetched, index, path, message):
    with pytest.raises(UsageError, match=message) as caught:
        fetched(f"{index.url.replace('//', '//user:secret@')}/{path}")
    assert "secret" not in caught.value.message


@pytest.mark.parametrize(("text", "top"), [("demo==1.0", "demo-1.0"), ("Demo", "demo-2.0"), ("demo[x]<2", "demo-1.0")])
def test_a_requirement_gives_its_sdist_without_running_it(fetched, index, text, top):
    assert fetched(text).name == top


@pytest.mark.parametrize("needs", ["&lt;3.12", "&gt;=3.14"])
def test_an_sdist_is_found_whatever_python_it_requires(tmp_path, fetched, index, needs):
    link = f'<a href="/demo-1.0.tar.gz" data-requires-python="{needs}">demo-1.0.tar.gz</a>'
    write_files(tmp_path, {"index/simple/demo/index.html": link})
    assert fetched("demo==1.0").name == "demo-1.0"


@pytest.mark.parametrize("text", ["demo==3", "absent"])
def test_a_requirement_that_the_index_lacks_is_bad_input(fetched, index, text):
    with pytest.raises(UsageError, match=f"no folder {text}, and the package index has no sdist"):
        fetched(text)


def test_an_sdist_that_is_not_what_the_index_says_is_refused(fetched, index):
    with pytest.raises(GpuwheelError, match="was expected"):
        fetched("demo==0.9")


def test_a_remote_zip_is_read_in_parts(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("large", bytes(4 << 20))
        archive.writestr("small", "wanted")
    with serving(tmp_path) as server, open_remote(f"{server.url}/a.zip") as file:
        assert zipfile.ZipFile(file).read("small") == b"wanted"
    spans = [[int(end) for end in header.removeprefix("bytes=").split("-")] for _, header in server.requests]
    assert sum(end - start for start, end in spans) < 1 << 20


@pytest.mark.parametrize("revision", ["v1", "release/1", "refs/pull/1/head", "commit"])
def test_a_repository_is_checked_out_at_its_revision_with_submodules(tmp_path, fetched, git, commit, revision):
    library, project = tmp_path / "library", tmp_path / "project"
    commit(library, {"header.h": "pinned"})
    commit(project, {"version": "0"})
    git(project, "submodule", "add", library.as_uri(), "vendor")
    wanted = commit(project, {"version": "1"})
    for ref in ("refs/tags/v1", "refs/heads/release/1", "refs/pull/1/head"):
        git(project, "update-ref", ref, wanted)
    commit(project, {"version": "2"})
    commit(library, {"header.h": "newer"})

    root = fetched(f"git+{project.as_uri()}@{revision.replace('commit', wanted[:9])}")
    assert [(root / name).read_text() for name in ("version", "vendor/header.h")] == ["1", "pinned"]
    assert git(root, "describe", "--tags") == "v1"


def test_long_paths_are_allowed_in_each_checkout(tmp_path, fetched, git, commit, monkeypatch):
    library, project = tmp_path / "library", tmp_path / "project"
    commit(library, {"header.h": ""})
    commit(project, {"version": "0"})
    git(project, "submodule", "add", library.as_uri(), "vendor")
    commit(project, {"version": "1"})
    hook = f"#!/bin/sh\ngit config --default false core.longpaths >> {tmp_path}/seen"
    write_files(tmp_path, {"hooks/post-checkout": hook, "config": f"[core]\nhooksPath = {tmp_path}/hooks"})
    (tmp_path / "hooks/post-checkout").chmod(0o755)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    fetched(f"git+{project.as_uri()}")
    assert (tmp_path / "seen").read_text().split() == ["true", "true"]


@pytest.mark.parametrize(("suffix", "message"), [("-absent", "cloning failed"), ("@v9", "fetching v9 failed")])
def test_a_bad_repository_or_revision_is_bad_input(tmp_path, fetched, commit, suffix, message):
    commit(tmp_path / "project", {"a": ""})
    with pytest.raises(UsageError, match=message):
        fetched(f"git+{(tmp_path / 'project').as_uri()}{suffix}")
