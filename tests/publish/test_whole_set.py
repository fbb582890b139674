"""One address installs the wheels of several projects, with torch and without."""

import json
import re
import shutil
from pathlib import Path

import boto3
import pytest
from support.publishing import installed, installed_builds, links, wheel
from support.servers import serving

from gpuwheel.doctor.candidates import candidates_in
from gpuwheel.ledger import catalogue
from gpuwheel.ledger.builds import BuildRecord, write_record
from gpuwheel.ledger.recorded_wheel import open_recorded_wheels
from gpuwheel.publish.storage.folder import FolderStorage
from gpuwheel.settings.model import Settings

SITE = Path("site")
PUBLISH = ("publish", "--index=site")
TAGS = "cp312-cp312-manylinux_2_28_x86_64"


def plain(version="1.0+cu130", folder="plain"):
    return wheel(folder, version, name="plain")


def recorded(path, torch, *also):
    """Give a wheel the record of a build against `torch`."""
    (found,) = open_recorded_wheels([path], Settings())
    cell = found.cell.to_json() | {"torch": torch, "also_torches": also, "torch_build": str(found.cell.accelerator)}
    write_record(path.parent, BuildRecord(path.name, found.sha256, cell, None, {}, [], [], "0.1.0", "2026"))
    return path


def listed(variant, project="plain"):
    page = SITE / variant / project / "index.html"
    return [name.split("-")[1] for name in links(page)] if page.exists() else None


@pytest.mark.parametrize("order", [1, -1])
def test_a_torchs_index_lists_the_wheels_without_torch_whichever_came_first(run, order):
    without_torch = [plain(), plain("1.0+cu128"), plain("1.0+cpu")]
    with_torch = [wheel("in", requires=["plain"]), wheel("in", "1.0+cu128torch2.10", requires=["plain"])]
    for group in (without_torch, with_torch)[::order]:
        run(*PUBLISH, *group)
    assert (listed("cu130-torch2.11"), listed("cu128-torch2.10")) == (["1.0+cu130"], ["1.0+cu128"])
    assert listed("cu130", "demo") is None
    assert re.findall(r'href="(\w+)/"', (SITE / "cu130-torch2.11/index.html").read_text()) == ["demo", "plain"]
    assert len(list(SITE.rglob("*.whl"))) == 5

    installer = {1: "pip", -1: "uv"}[order]
    expected = {"demo": "1.0+cu130torch2.11", "plain": "1.0+cu130"}
    assert installed_builds(installer, (SITE / "cu130-torch2.11").absolute().as_uri(), "demo") == expected
    with serving(Path.cwd()) as server:
        assert installed_builds(installer, f"{server.url}/site/cu130-torch2.11", "demo") == expected


def test_installers_take_the_whole_set_from_a_bucket(run, configure, bucket, s3_endpoint):
    configure(f'publish = [{{ to = "index", url = "s3://{bucket}/whl", acl = "public-read" }}]')
    run("publish", wheel("in", requires=["plain"]))
    run("publish", plain())
    for installer in ("pip", "uv"):
        builds = installed_builds(installer, f"{s3_endpoint}/{bucket}/whl/cu130-torch2.11/", "demo")
        assert builds == {"demo": "1.0+cu130torch2.11", "plain": "1.0+cu130"}
    run("publish", "--yank=plain==1.0")
    for key in ("whl/cu130-torch2.11/plain/", "whl/cu130-torch2.11/plain/index.html"):
        assert b"data-yanked" in boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()


def test_yanking_and_dropping_reach_every_page(run, configure):
    configure('publish = [{ to = "index", url = "site", keep-nightlies = 1 }]')
    run("publish", wheel("in"), wheel("in", "1.0+cu130torch2.10"), plain("0.9+cu130"), plain(), plain("2.dev1+cu130"))
    index = (SITE / "cu130-torch2.10").absolute().as_uri()
    assert len(run("publish", "--yank=plain==1.0", "--json").json["files"]) == 1
    assert installed_builds("uv", index, "plain") == {"plain": "0.9+cu130"}
    run("publish", "--unyank=plain==1.0")
    assert installed_builds("uv", index, "plain") == {"plain": "1.0+cu130"}
    run("publish", plain("2.dev2+cu130"))
    for variant in ("cu130", "cu130-torch2.10", "cu130-torch2.11"):
        assert listed(variant) == ["0.9+cu130", "1.0+cu130", "2.dev2+cu130"]


def test_a_stable_abi_wheel_is_listed_for_its_own_torch_and_later_ones(run, configure):
    for torch in ("2.9", "2.10", "2.12", "2.17.0.dev20261201"):
        run(*PUBLISH, wheel("in", f"1.0+cu130torch{torch}"))
    run(*PUBLISH, wheel("in", "1.0+cu128torch2.12"))
    configure("stable-abi = true")
    run(*PUBLISH, recorded(wheel("stable", "1.0+cu130", name="stable"), "2.10"), "--skip-gate=rules")
    having = sorted(page.parent.name for page in SITE.glob("*/stable"))
    assert having == ["cu130", "cu130-torch2.10", "cu130-torch2.12", "cu130-torchnightly"]

    # Without the setting, it goes to the index of its oldest torch, and its record names the others.
    configure("")
    run(*PUBLISH, recorded(wheel("other", "1.0+cu130", name="other"), "2.9", "2.10"), "--skip-gate=rules")
    assert sorted(page.parent.name for page in SITE.glob("*/other")) == ["cu130-torch2.10", "cu130-torch2.9"]


def test_a_wheel_for_one_torch_is_not_shared_from_an_index_that_ignores_torch(run, configure):
    configure('publish = [{ to = "index", url = "site", variant = "{accelerator}" }]')
    run("publish", wheel("in", "0.9+cu130torch2.10"))
    configure("")
    run(*PUBLISH, wheel("in"))
    assert listed("cu130-torch2.11", "demo") == ["1.0+cu130torch2.11"]


@pytest.mark.parametrize(
    ("variant", "label", "address"),
    [
        ("", "cu130torch2.11cxx11abitrue", "cu130-torch2.11-cxx11abitrue"),
        ("", "cu130torch2.11.vendor", "cu130-torch2.11-vendor"),
        ("", "cu130torch2.11.0", "cu130-torch2.11.0"),
        ("{accelerator}/{torch}", "cu130torch2.11", "cu130/2.11"),
        ("torch{torch_series}/{accelerator}", "cu130torch2.11.0", "torch2.11/cu130"),
        ("nightly/{accelerator}-torch{torch}", "cu130torch2.11", "nightly/cu130-torch2.11"),
    ],
)
def test_other_names_of_variants_share_too(run, configure, variant, label, address):
    run(*PUBLISH, plain("0.1+cu130"), plain("0.1+cu128"))
    if variant:
        configure(f'publish = [{{ to = "index", url = "site", variant = "{variant}" }}]')
    run(*PUBLISH, plain(), wheel("in", f"1.0+{label}"), "--skip-gate=rules")
    assert "1.0+cu130" in listed(address)
    assert "0.1+cu128" not in listed(address)
    if variant.startswith("nightly"):
        assert listed(address) == ["1.0+cu130"]
    assert installed_builds("uv", (SITE / address).absolute().as_uri(), "plain") == {"plain": "1.0+cu130"}


def test_an_index_of_an_earlier_release_gains_the_pages_with_any_publish(run, monkeypatch):
    def earlier_release(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(catalogue, "shared_wheels", lambda _wheels: {})
            run(*PUBLISH, *arguments)

    def stored():
        return json.loads((SITE / catalogue.NAME).read_text())

    monkeypatch.setattr("gpuwheel.publish.targets.index._parse", catalogue.Catalogue.parse)
    demo = wheel("in")
    earlier_release(demo, plain())
    before = stored()
    assert listed("cu130-torch2.11") is None
    assert run(*PUBLISH, demo, "--json").json["files"][0]["status"] == "present"
    assert listed("cu130-torch2.11") == ["1.0+cu130"]
    assert (stored()["format"], stored()["wheels"], stored().keys()) == (1, before["wheels"], before.keys())

    earlier_release("--yank=plain==1.0")
    run(*PUBLISH, demo)
    assert "data-yanked" in (SITE / "cu130-torch2.11/plain/index.html").read_text()
    revision = stored()["revision"]
    run(*PUBLISH, demo)
    assert stored()["revision"] == revision


def test_the_sample_of_format_1_takes_a_project_without_torch(run):
    SITE.mkdir()
    shutil.copy(Path(__file__).with_name("index-format-1.json"), SITE / catalogue.NAME)
    run(*PUBLISH, plain())
    assert (listed("cu130-torch2.11"), len(listed("cu130-torch2.11", "demo"))) == (["1.0+cu130"], 2)


def test_only_the_pages_that_list_a_new_wheel_are_written(run, monkeypatch):
    run(*PUBLISH, wheel("in"), wheel("in", "1.0+cu128torch2.11"), plain(), wheel("in", "1.0+cu130", name="other"))
    written, swap = [], FolderStorage.swap
    monkeypatch.setattr(FolderStorage, "swap", lambda *given: written.append(given[1]) or swap(*given))

    def pages_of_projects(path):
        written.clear()
        run(*PUBLISH, path)
        return sorted(name.removesuffix("/index.html") for name in written if name.count("/") == 2)

    assert pages_of_projects(plain("1.1+cu130")) == ["cu130-torch2.11/plain", "cu130/plain"]
    assert pages_of_projects(wheel("in", "1.1+cu130torch2.11")) == ["cu130-torch2.11/demo"]
    assert installed("uv", (SITE / "cu130-torch2.11").absolute().as_uri()) == "1.1+cu130torch2.11"


def test_a_project_without_torch_is_complete_and_selected_among_others(run, configure):
    configure('python = "3.12"\ntorch = ["2.10", "2.11"]\ncuda = ["12.8", "13.0"]')
    for cuda in ("cu128", "cu130"):
        for torch in ("2.10", "2.11"):
            wheel("wheelhouse", f"1.0+{cuda}torch{torch}", tags=TAGS)
    wheel("wheelhouse", "2.0+cu130", name="plain", tags=TAGS)
    refused = run(*PUBLISH, status=1).stderr
    assert re.findall(r"error: (.*)", refused) == ["plain 2.0 for site lacks planned cells: cp312-cu128-linux_x86_64"]
    files = run(*PUBLISH, "--torch=2.11", "--cuda=13.0", "--json").json["files"]
    assert [file["file"] for file in files] == [f"demo-1.0+cu130torch2.11-{TAGS}.whl", f"plain-2.0+cu130-{TAGS}.whl"]


def test_doctor_finds_a_shared_wheel_at_each_address(run):
    run(*PUBLISH, wheel("in"), plain(), plain("1.0+cu128"), plain("1.1+cu130"))
    run(*PUBLISH, "--yank=plain==1.1")

    class WithoutTorch:
        torch = None

    with serving(SITE.absolute()) as server:
        for index in (f"{server.url}/cu130-torch2.11/", "site/cu130-torch2.11", "site/cu130-torch2.11/index.html"):
            (found,) = candidates_in(index, "plain", WithoutTorch)
            assert re.search(r"/cu130/plain/plain-1.0(\+|%2B)cu130-", found.location)
            assert ".." not in found.location
    assert len(candidates_in("site", "plain", WithoutTorch)) == 2


def test_the_front_page_gives_one_command_for_the_whole_set(run, configure, page):
    run(*PUBLISH, wheel("in"), wheel("in", "1.0+cu130torch2.10"), plain("2.0+cu130"), plain("2.0+cu128"))
    configure("stable-abi = true")
    run(*PUBLISH, recorded(wheel("stable", "3.0+cu130", name="stable"), "2.11"), "--skip-gate=rules")
    errors = []
    page.on("pageerror", lambda error: errors.append(error.message))

    def choose(*labels):
        for label in labels:
            page.locator("#choices").get_by_text(label, exact=True).click()
        return page.inner_text("#command").replace(f"--extra-index-url {server.url}/", "").removeprefix("pip install ")

    with serving(SITE.absolute()) as server:
        page.goto(f"{server.url}/")
        everything = "demo==1.0+cu130torch2.11 plain==2.0+cu130 stable==3.0+cu130 'torch==2.11.*' cu130-torch2.11/"
        assert choose() == everything
        page.screenshot(path="front.png", full_page=True)
        for link in page.locator("a.file").all():
            assert page.request.get(link.evaluate("link => link.href")).ok
        assert choose("2.10") == "demo==1.0+cu130torch2.10 plain==2.0+cu130 cu130-torch2.10/"
        assert choose("plain") == "plain==2.0+cu130 cu130-torch2.10/"
        assert choose("CUDA 12.8") == "plain==2.0+cu128 cu128/"
    assert errors == []
