import hashlib
import tarfile
from pathlib import Path

import pytest
from support.projects import TOOLS, member, tiny
from support.publishing import installed, wheel
from support.servers import serving

from gpuwheel.publish.targets.pypi import default_index


def target(url, more="sdist = false"):
    return f'\n[[publish]]\nto = "pypi"\nurl = "{url}/"\nindex-url = "{url}/simple/"\n{more}\n'


def test_a_wheel_is_uploaded_once(run, configure, server, monkeypatch):
    configure(target(server))
    path = wheel("wheel[house]", "1.0")
    assert [run("publish", path, "--json").json["files"][0]["status"] for _ in range(2)] == ["published", "present"]
    assert installed("uv", f"{server}/simple/") == "1.0"
    assert "other bytes" in run("publish", wheel("other", "1.0", text="x"), status=1).stderr
    monkeypatch.delenv("UV_PUBLISH_TOKEN")
    refusal = run("publish", wheel("next", "1.1"), status=2).stderr
    assert "there is no token" in refusal
    assert "$UV_PUBLISH_USERNAME and $UV_PUBLISH_PASSWORD" in refusal
    assert "would be sent" in run("publish", "next", "--dry-run").stdout
    assert [file.name for file in Path("served").iterdir()] == [path.name]


def test_a_wheel_that_a_browser_saved_is_published_under_its_own_name(run, configure, server):
    configure(f'[[publish]]\nto = "files"\nurl = "bare"\n[[publish]]\nto = "index"\nurl = "site"\n{target(server)}')
    plain, labelled = wheel("in", "1.0"), wheel("in", "1.1+cpu")
    run("publish", plain.rename(plain.with_stem(f"{plain.stem} (1)")))
    run("publish", labelled.rename(labelled.with_name(labelled.name.replace("+", "%2B"))), "--index=site")
    assert [[path.name for path in sorted(Path(top).rglob("*.whl"))] for top in ("bare", "served", "site")] == [
        [plain.name],
        [plain.name],
        [plain.name, labelled.name],
    ]


def test_a_failed_upload_is_explained_without_the_token(run, configure, tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "pypi-secret")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with serving(tmp_path) as read_only:
        configure(target(read_only.url, 'sdist = false\ntoken-variable = "OTHER_TOKEN"'))
        ran = run("publish", wheel("in", "1.0"), "--json", status=1)
    assert "did not take demo-1.0" in ran.json["failed"][0]["error"]
    assert "pypi-secret" not in ran.stdout + ran.stderr
    assert "Error code: 501 Message: Unsupported method" in ran.json["failed"][0]["error"]
    assert "<" not in ran.json["failed"][0]["error"]


def test_a_label_another_cuda_and_a_missing_sdist_are_refused(run, configure):
    configure(target("http://127.0.0.1:9", ""))
    refused = run("publish", wheel("in", "1.0+cu121torch2.5.1"), "--json", status=1).json["refused"]
    assert [refusal["gate"] for refusal in refused] == ["limits", "complete", "pypi-cuda"]
    assert "PyPI's torch 2.5.1 is for CUDA 12.4" in refused[-1]["message"]


def test_the_plan_already_knows_what_pypi_would_refuse(run, configure):
    configure('python = "3.12"\ntorch = "2.5.1"\ncuda = ["12.1", "12.4"]\n' + target("http://127.0.0.1:9"))
    assert "would have the same name on PyPI" in run("plan", status=2).stderr
    assert "PyPI's torch 2.5.1 is for CUDA 12.4" in run("plan", "--cuda=12.1").stderr
    assert not run("plan", "--cuda=12.4").stderr


def test_uv_names_its_default_index_whatever_mirror_is_set(monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:9/simple")
    assert default_index(TOOLS.store.uv).startswith("https://")


@pytest.mark.compiler
def test_the_twin_and_the_sdist_go_to_pypi_and_the_labelled_wheel_elsewhere(run, gpuwheel, server, tmp_path):
    source = tiny(tmp_path / "source", target(server, "") + '[[publish]]\nto = "files"\nurl = "../out"\n')
    built = gpuwheel("build", source, "--missing", "--json").json
    labelled, twin = (Path(entry["path"]) for entry in built["wheels"])
    assert [entry["twin"] for entry in built["wheels"]] == [False, True]
    assert twin.name == labelled.name.replace("+cu130", "")
    assert member(twin, ".so") == member(labelled, ".so")
    assert hashlib.sha256(twin.read_bytes()).hexdigest() in Path(built["wheels"][1]["record"]).read_text()
    with tarfile.open(built["sdist"]) as sdist:
        assert {"tiny-1.0/PKG-INFO", "tiny-1.0/setup.py"} <= set(sdist.getnames())
        assert {(entry.mtime, entry.uname) for entry in sdist} == {(315532800, "")}

    run("publish", "--source", source)
    assert sorted(path.name for path in Path("served").iterdir()) == [twin.name, "tiny-1.0.tar.gz"]
    assert [path.name for path in Path("out").iterdir()] == [labelled.name]
    assert run("plan", source, "--missing", "--json").json["cells"] == []
    Path("served/tiny-1.0.tar.gz").unlink()
    assert len(run("plan", source, "--missing", "--json").json["cells"]) == 1
