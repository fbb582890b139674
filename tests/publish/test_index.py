import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
from support.publishing import installed, links, wheel
from support.servers import serving

from gpuwheel.publish.storage.folder import FolderStorage

SITE, PAGE = Path("site"), Path("site/cu130-torch2.11/demo/index.html")
PUBLISH = ("publish", "--index=site")


def state(folder=SITE):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*.*") if path.is_file()}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_take_the_variant_from_a_folder_and_from_a_server(run, installer):
    for version in ("1.0+cu128torch2.10", "1.0+cu130torch2.10", "1.0+cu130torch2.11"):
        wheel("wheelhouse", version)
    run(*PUBLISH)
    assert installed(installer, (SITE / "cu130-torch2.10").absolute().as_uri()) == "1.0+cu130torch2.10"
    with serving(SITE.absolute()) as server:
        assert installed(installer, f"{server.url}/cu128-torch2.10/", "demo==1.0") == "1.0+cu128torch2.10"
    assert ("/cu128-torch2.10/demo/demo-1.0%2Bcu128torch2.10-py3-none-any.whl.metadata", None) in server.requests


def test_the_same_bytes_change_nothing_and_other_bytes_stop_every_upload(run):
    wheel("wheelhouse")
    assert run(*PUBLISH, "--json").json["files"][0]["status"] == "published"
    before = state()
    assert run(*PUBLISH, "--json").json["files"][0]["status"] == "present"
    wheel("wheelhouse", text="changed")
    wheel("wheelhouse", "0.9+cu130torch2.11")
    assert "already has other bytes as demo-1.0+" in run(*PUBLISH, status=1).stderr
    assert state() == before


def test_a_dry_run_writes_nothing(run):
    wheel("wheelhouse")
    assert re.search(r"demo-1.0\S+ +untested +would be sent", run(*PUBLISH, "--dry-run").stdout)
    assert not SITE.exists()


def test_a_yanked_wheel_is_taken_only_when_pinned(run):
    wheel("wheelhouse", "0.9+cu130torch2.11")
    wheel("wheelhouse")
    run(*PUBLISH)
    index = PAGE.parents[1].absolute().as_uri()
    run(*PUBLISH, "--yank=1.0", '--reason="><b>wrong')
    assert 'data-yanked="&#34;&gt;&lt;b&gt;wrong"' in PAGE.read_text()
    assert installed("uv", index) == "0.9+cu130torch2.11"
    assert installed("uv", index, "demo==1.0+cu130torch2.11") == "1.0+cu130torch2.11"
    run(*PUBLISH)
    assert "data-yanked" in PAGE.read_text()
    run(*PUBLISH, "--unyank=demo-1.0*")
    assert installed("uv", index) == "1.0+cu130torch2.11"
    assert "no published wheel matches 7" in run(*PUBLISH, "--yank=7", status=2).stderr


def test_a_version_of_two_projects_is_not_yanked_by_guess(run):
    wheel("wheelhouse")
    wheel("wheelhouse", name="other")
    run(*PUBLISH)
    assert "Name one: demo==1.0" in run(*PUBLISH, "--yank=1.0", status=2).stderr
    assert len(run(*PUBLISH, "--yank=Other==1.0", "--json").json["files"]) == 1
    assert "data-yanked" not in PAGE.read_text()


def test_only_the_last_nightlies_of_each_variant_stay(run, configure):
    configure('publish = [{ to = "index", url = "site", keep-nightlies = 2, variant = "all" }]')
    for version in ("0.9+cu130", "1.0.dev1+cu128", "1.0.dev8+cu130", "1.0.dev9+cu130", "1.0.dev10+cu130"):
        run("publish", wheel("in", version))
    kept = {f"demo-{v}-py3-none-any.whl" for v in ("0.9+cu130", "1.0.dev1+cu128", "1.0.dev9+cu130", "1.0.dev10+cu130")}
    assert set(links(SITE / "all/demo/index.html")) == kept
    assert {path.name.removesuffix(".metadata") for path in SITE.glob("all/demo/demo*")} == kept
    assert "older than the 2 nightlies" in run("publish", wheel("in", "1.0.dev8+cu130"), status=1).stderr


class Killed(BaseException):
    pass


def test_a_run_killed_at_any_write_leaves_a_working_index_for_the_next_to_finish(run, configure, monkeypatch):
    configure('publish = [{ to = "index", url = "site", keep-nightlies = 1 }]')
    old, new = wheel("old", "1.0.dev1+cu130torch2.11"), wheel("wheelhouse", "1.0.dev2+cu130torch2.11")
    other = wheel("wheelhouse", "1.0.dev2+cu128torch2.11")

    def dying(real, countdown):
        def write(*arguments):
            if next(countdown) == 0:
                raise Killed
            return real(*arguments)

        return write

    for writes in itertools.count():
        shutil.rmtree(SITE, ignore_errors=True)
        run("publish", old)
        with monkeypatch.context() as patch:
            countdown = itertools.count(writes, -1)
            for method in ("create", "swap", "delete"):
                patch.setattr(FolderStorage, method, dying(getattr(FolderStorage, method), countdown))
            try:
                run("publish")
                break
            except Killed:
                pass
        assert links(PAGE)
        for page in SITE.glob("*/demo/index.html"):
            assert all((page.parent / f"{name}{end}").exists() for name in links(page) for end in ("", ".metadata"))
        run("publish")
        assert sorted(name for page in SITE.glob("*/demo/index.html") for name in links(page)) == [other.name, new.name]
        assert len(list(SITE.rglob("*.whl*"))) == 4
        assert other.name in (SITE / "index.html").read_text()
    assert writes == 12


def test_publishers_in_several_processes_lose_nothing(gpuwheel):
    wheels = [wheel("in", f"1.{number}+cu130torch2.11") for number in range(3)]
    for process in [gpuwheel.start(*PUBLISH, path) for path in wheels]:
        _, stderr = process.communicate()
        assert process.returncode == 0, stderr
    assert sorted(links(PAGE)) == [path.name for path in wheels]


def test_adding_a_wheel_reads_no_old_one_and_leaves_other_pages_alone(run, monkeypatch):
    wheel("wheelhouse", "0.9+cu130torch2.11")
    wheel("wheelhouse", "0.9+cu128torch2.11")
    run(*PUBLISH)
    before, touched = state(SITE / "cu128-torch2.11"), []
    for method in ("read", "sha256", "listing"):
        real = getattr(FolderStorage, method)
        monkeypatch.setattr(FolderStorage, method, lambda *given, real=real: touched.append(given[1]) or real(*given))
    run(*PUBLISH, wheel("new"))
    assert touched
    assert not [name for name in touched if "0.9" in name or "cu128" in name]
    assert state(SITE / "cu128-torch2.11") == before


def test_an_index_of_format_1_opens_whole(run):
    sample = Path(__file__).with_name("index-format-1.json")
    SITE.mkdir()
    shutil.copy(sample, SITE / "gpuwheel-index.json")
    run(*PUBLISH, wheel("new", "2.0+cu130torch2.11"))
    old, now = json.loads(sample.read_text()), json.loads((SITE / "gpuwheel-index.json").read_text())
    assert (now["wheels"][:-1], now["index_url"]) == (old["wheels"], old["index_url"])
    assert len(links(PAGE)) == 3
    assert 'data-requires-python="&gt;=3.10" data-yanked="wrong results"' in PAGE.read_text()
    assert 'href="https://example.org/v1.0/demo-1.0%2Bcu130torch2.11' in PAGE.read_text()


@pytest.mark.parametrize(
    ("name", "text", "status", "message"),
    [
        ("gpuwheel-index.json", '{"format": 2}', 2, "written by a newer gpuwheel"),
        ("gpuwheel-index.json", "[", 1, "is damaged"),
        ("gpuwheel-index.json", '{"format": 1, "pages": {}, "removed": {"../x": 9}, "wheels": []}', 1, "not a path"),
        ("index.html", "<h1>Home</h1>", 2, "that gpuwheel did not write"),
        ("index.html", '<meta name="gpuwheel:revision" content="4">', 1, "is missing, or older than the pages"),
    ],
)
def test_an_index_that_is_not_understood_is_left_alone(run, name, text, status, message):
    SITE.mkdir()
    (SITE / name).write_text(text)
    assert message in run(*PUBLISH, wheel("new"), status=status).stderr
    assert [path.name for path in SITE.iterdir()] == [name]
