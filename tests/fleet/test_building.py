"""Fleets that are built, tested and published for real."""

import json
import shlex
from pathlib import Path

import pytest
from support.files import write_files
from support.fleet import MATRIX, by_name, package, release_sdist
from support.projects import install, output_of, tiny
from support.servers import serving

pytestmark = pytest.mark.compiler

CELL = "cp312-cpu-linux_x86_64"


def number_of(folder, module, *wheels):
    return output_of(install(folder, *wheels), "-c", f"import {module}; print({module}.number)")


def wheels_of(entry):
    return [Path(wheel["path"]) for wheel in entry["result"]["wheels"]]


@pytest.fixture
def pair(tmp_path):
    """`top` needs `base` to build and to run, and compiles its number in."""
    package(tmp_path, "base", number="20")
    package(tmp_path, "top", needs=["base"], requires=["base"], before="import base", number="base.number + 1")
    return write_files(tmp_path, {"gpuwheel.toml": MATRIX + 'packages = ["top", "base"]\n'})


def test_packages_share_one_cache_and_keep_their_logs_and_records_apart(gpuwheel, tmp_path):
    tiny(tmp_path / "one")
    other = tiny(tmp_path / "two") / "pyproject.toml"
    other.write_text(other.read_text().replace('"tiny"', '"other"'))
    ran = gpuwheel("build", "one", "two", "--timings", "--json")
    first, second = (entry["result"]["wheels"][0] for entry in by_name(ran).values())
    cell = "cp312-cu130-linux_x86_64"
    assert first["log"] == str(tmp_path / "wheelhouse/logs/tiny" / f"{cell}.log")
    assert second["log"] == str(tmp_path / "wheelhouse/logs/other" / f"{cell}.log")
    assert Path(second["record"]).name.startswith(f"build-other-{cell}-")
    assert json.loads(Path(second["record"]).read_text())["package"] == "other"
    assert first["steps"]["reused"] + second["steps"]["reused"] > 0
    assert f"other/{cell}: built" in ran.stderr
    for entry in by_name(ran).values():
        timings = entry["result"]["timings"]
        assert Path(timings["page"]).parent.name == entry["name"]
        assert timings["cpu_seconds"] > 0

    (alone,) = gpuwheel("build", "two", "--locked=wheelhouse", "--out=alone", "--json").json["wheels"]
    assert alone["sha256"] == second["sha256"]


def test_a_package_is_built_and_tested_with_the_wheel_that_it_needs(gpuwheel, pair):
    entries = by_name(gpuwheel("build", "--json"))
    assert number_of(pair / "env", "top", *wheels_of(entries["top"]), *wheels_of(entries["base"])) == "21"
    record = json.loads(Path(entries["top"]["result"]["wheels"][0]["record"]).read_text())
    assert "base==1.0+cpu" in record["tools"]["build"]
    assert "was not imported" in gpuwheel("publish", "--index=site", "--unattended", status=1).stderr
    tested = by_name(gpuwheel("test", "--json"))
    assert [entry["result"]["results"][0]["status"] for entry in tested.values()] == ["passed"] * 2


def test_the_fleets_wheel_wins_over_a_source_that_uv_would_build(gpuwheel, pair):
    package(pair / "top", "base", number="0")
    with (pair / "top/pyproject.toml").open("a") as file:
        file.write('[tool.uv.sources]\nbase = { path = "base" }\n')
    entries = by_name(gpuwheel("build", "--json"))
    assert number_of(pair / "env", "top", *wheels_of(entries["top"]), *wheels_of(entries["base"])) == "21"


def test_what_is_only_needed_is_neither_delivered_nor_published(gpuwheel, pair):
    entries = by_name(gpuwheel("release", "--only=top", "--index=site", "--json"))
    assert list(entries) == ["top", "base+"]
    assert [path.name.partition("-")[0] for path in pair.glob("wheelhouse/*.whl")] == ["top"]
    assert [path.name.partition("-")[0] for path in pair.glob("site/**/*.whl")] == ["top"]


def test_a_part_builds_what_it_needs_whole(gpuwheel, pair):
    ran = gpuwheel("build", "--part=1/1")
    assert "part 1/1: 1 of 1 files" in ran.stdout
    assert not list(pair.glob("wheelhouse/*.whl"))
    for entry in by_name(gpuwheel("build", "--json")).values():
        assert entry["result"]["wheels"][0]["steps"]["ran"] == 0


def test_a_failure_stops_only_its_package_and_those_that_need_it(gpuwheel, pair):
    package(pair, "base", before="raise RuntimeError('broken')")
    package(pair, "untested")
    package(pair, "good")
    package(pair, "unpatched")
    settings = """
        packages = ["top", "base", "good",
          { source = "unpatched", patches = "wrong.patch" },
          { source = "untested", suites = [{ name = "s", gpu = false, command = "false" }] },
        ]
    """
    write_files(pair, {"gpuwheel.toml": MATRIX + settings, "wrong.patch": "no patch"})
    ran = gpuwheel("release", "--index=site", status=1)
    assert [path.name.partition("-")[0] for path in pair.glob("site/**/*.whl")] == ["good"]
    assert f"error: top/{CELL}: it needs base to build, which has failed" in ran.stderr
    assert f"error: base/{CELL}: " in ran.stderr
    assert "RuntimeError: broken" in (pair / f"wheelhouse/logs/base/{CELL}.log").read_text()
    assert ran.stdout.endswith("5 packages, 4 failed: top, base, unpatched, untested\n")

    (pair / "wheelhouse/base-1.0-py3-none-any.whl").write_text("damaged")
    published = by_name(gpuwheel("publish", "--index=again", "--json", status=1))
    assert "base-1.0-py3-none-any.whl" in published["base"]["error"]
    assert published["top"]["error"] == "it has no wheel here"
    assert published["untested"]["result"]["refused"][0]["gate"] == "tests"
    assert published["good"]["result"]["files"][0]["status"] == "published"


def test_the_shell_of_a_kept_tree_has_its_packages_settings(gpuwheel, tmp_path):
    package(tmp_path, "broken", before="raise SystemExit(1)")
    settings = 'packages = [{ name = "mine", source = "broken", environment.WHO = "mine" }, "absent"]'
    write_files(tmp_path, {"gpuwheel.toml": MATRIX + settings})
    (failed,) = by_name(gpuwheel("build", "--only=mine", "--keep", "--json", status=1))["mine"]["result"]["failed"]
    _, *words, _, _ = shlex.split(failed["shell"])
    assert gpuwheel(*words, "sh", "-c", "echo $WHO").stdout == "mine\n"
    assert "Choose one, as with --only mine" in gpuwheel("exec", "--", "true", status=2).stderr


def test_the_time_limit_stops_every_package(gpuwheel, pair):
    ran = gpuwheel("build", "--time-limit=0.01s", "--json", status=75)
    assert [entry["result"]["unfinished"] for entry in by_name(ran).values()] == [[CELL]] * 2
    assert "failed" not in ran.stderr


def test_match_gives_each_package_the_cell_of_one_environment(gpuwheel, tmp_path):
    package(tmp_path, "a")
    package(tmp_path, "b")
    install(tmp_path / "env", "packaging", python="3.13")
    ran = gpuwheel("plan", "a", "b", "old; python_version < '3.13'", "--match=env", "--cuda=13.0", "--json")
    *matched, old = by_name(ran).values()
    assert old["left_out"].startswith("no cell has")
    for entry in matched:
        assert [cell["id"] for cell in entry["result"]["cells"]] == ["cp313-cu130-linux_x86_64"]
    assert ran.stderr.count("this machine has no GPU") <= 1


def test_the_paths_of_set_are_not_in_a_fetched_source(gpuwheel, tmp_path):
    release_sdist(tmp_path / "index", "a")
    flags = ["--set=cpu=true", "--set=publish.to=index", "--set=publish.url=site"]
    gpuwheel("release", "index/a/a-1.0.tar.gz", "--python=3.12", *flags)
    assert list(tmp_path.glob("site/cpu/a/*.whl"))


@pytest.mark.network
def test_unpinned_packages_follow_their_releases_and_locked_does_not(gpuwheel, tmp_path):
    index = tmp_path / "index"
    release_sdist(index, "fleet-steady")
    release_sdist(index, "fleet-moving")
    suite = 'suites = [{ name = "s", gpu = false, files = "checks/", command = "python checks/works.py" }]'
    settings = f'{MATRIX}{suite}\npackages = ["fleet-steady", "fleet-moving"]\n'
    write_files(tmp_path, {"gpuwheel.toml": settings, "checks/works.py": "print('fine')"})

    def run(*words):
        return by_name(gpuwheel(*words, "--json", env={"UV_INDEX": server.url, "UV_NO_CACHE": "1"}))

    def built(entries):
        return {name: entry["version"] for name, entry in entries.items() if entry["result"]}

    with serving(index) as server:
        scheduled = ("release", "--missing", "--index=site")
        first = run(*scheduled, "--out=first")
        assert built(first) == {"fleet-steady": "1.0", "fleet-moving": "1.0"}
        assert built(run(*scheduled)) == {}
        release_sdist(index, "fleet-moving", "1.1", number="2")
        assert built(run(*scheduled)) == {"fleet-moving": "1.1"}

        again = run("build", "--locked=first", "--out=again")
        for name, entry in first.items():
            assert again[name]["result"]["wheels"][0]["sha256"] == entry["result"]["build"]["wheels"][0]["sha256"]

    # The index has gone, and the suite's files lie beside the settings.
    assert built(by_name(gpuwheel("test", "first", "--json"))) == {"fleet-steady": "1.0", "fleet-moving": "1.0"}
    address = f"--index={(tmp_path / 'site' / 'cpu').as_uri()}"
    assert number_of(tmp_path / "env", "fleet_moving", "fleet-steady", "fleet-moving", address) == "2"
