"""A combined wheel is tested with each build that it holds, and published only after that."""

import shutil

import pytest
from support.binaries import compiled, library
from support.combined import SUFFIX, combine_folder, combined, extension, labelled, torch_files
from support.files import write_files, write_wheel
from support.projects import install
from support.servers import serving

from gpuwheel.ledger.files import find
from gpuwheel.ledger.runs import read_run

pytestmark = pytest.mark.compiler

BUILDS = (("2.10", "cu128"), ("2.11", "cu128"), ("2.11", "cu130"))
NAMES = ["cu128-torch2.10", "cu128-torch2.11", "cu130-torch2.11"]
TARGET = 'publish = [{ to = "index", url = "site" }]\n'
# It notes the cell, the build that answers, and the runtimes that are installed.
LOOK = """
import demo, importlib.util, sys
runtimes = [name for name in ("runtime_cu12", "runtime_cu13") if importlib.util.find_spec(name)]
print(sys.argv[1], demo.which(), *runtimes)
"""
SUITE = """
[[suites]]
name = "look"
gpu = false
command = "python look.py {accelerator}/{torch} >> SEEN"
"""


def torch_wheel(index, torch, accelerator):
    version = f"{torch}.0+{accelerator}"
    files = torch_files(version, f"{accelerator[2:4]}.{accelerator[4:]}")
    files["torch/__init__.py"] += "    ctypes.CDLL(os.path.dirname(__file__) + '/lib/libc10.so')\n"
    return write_wheel(index / accelerator / "torch", f"torch-{version}-py3-none-any.whl", files)


def pin(torch):
    return f"torch=={torch}.*"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A wheelhouse in which two builds share a torch, and the indexes with what they require."""
    folder = tmp_path_factory.mktemp("combined")
    for torch, accelerator in BUILDS:
        runtime = f"runtime_{accelerator[:4]}"
        labelled(folder / "wheelhouse", torch, accelerator, requires=[pin(torch), runtime])
        torch_wheel(folder / "index", torch, accelerator)
        runtimes = folder / "index/default" / runtime.replace("_", "-")
        write_wheel(runtimes, f"{runtime}-1-py3-none-any.whl", {f"{runtime}.py": ""})
    combine_folder(folder / "wheelhouse")
    return folder


@pytest.fixture
def wheel(made, tmp_path):
    shutil.copytree(made / "wheelhouse", tmp_path / "wheelhouse")
    (path,) = (tmp_path / "wheelhouse").glob("demo-1.0-*.whl")
    return path


@pytest.fixture
def run_tests(made, run, tmp_path, monkeypatch):
    """Runs `gpuwheel test`, by default with an index for each build of torch."""
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    with serving(made / "index") as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/default")

        def run_tests(settings, *arguments, torches="{accelerator}", status=0):
            settings = f'torch-index = "{index.url}/{torches}"\n{TARGET}{settings}'
            settings = settings.replace("SEEN", str(tmp_path / "seen"))
            write_files(tmp_path, {"gpuwheel.toml": settings, "look.py": LOOK})
            return run("test", "--json", *arguments, status=status)

        yield run_tests


def statuses(ran):
    return {result.get("build"): result["status"] for result in ran.json["results"]}


def refused(run, wheel):
    return [each["message"] for each in run("publish", wheel, "--json", status=1).json["refused"]]


def test_each_build_runs_with_its_own_torch_and_extra(run_tests, wheel, tmp_path):
    ran = run_tests(SUITE, wheel)
    assert statuses(ran) == dict.fromkeys(NAMES, "passed")
    assert (tmp_path / "seen").read_text().splitlines() == [
        "cu128/2.10 cu128-torch2.10 runtime_cu12",
        "cu128/2.11 cu128-torch2.11 runtime_cu12",
        "cu130/2.11 cu130-torch2.11 runtime_cu13",
    ]
    assert sorted(read_run(path).build for path in find(wheel.parent, "test")) == NAMES
    assert len(list(wheel.parent.glob("logs/*/1.log"))) == 3
    assert "Python 3.12, torch 2.11, build cu128-torch2.11" in ran.stderr


def test_the_gate_names_each_build_that_has_no_pass_of_this_very_file(run_tests, run, wheel):
    ran = run_tests(SUITE, "--only=*2.11-cu128*")
    assert statuses(ran) == {None: "passed", "cu128-torch2.11": "passed"}
    assert f"leaving out 2 of 3 builds of {wheel.name}" in ran.stderr
    run_tests(SUITE, *wheel.parent.glob("demo-1.0+cu130*.whl"))
    lacks = f"{wheel.name} has not passed the suite look on Python 3.12 with torch"
    assert refused(run, wheel) == [f"{lacks} 2.10 (build {NAMES[0]})", f"{lacks} 2.11 (build {NAMES[2]})"]

    assert statuses(run_tests(SUITE, wheel, "--torch=2.10")) == {NAMES[0]: "passed"}
    assert refused(run, wheel) == [f"{lacks} 2.11 (build {NAMES[2]})"]
    run_tests(SUITE, wheel, "--only=*cu130*")
    assert [file["suites"] for file in run("publish", wheel, "--json").json["files"]] == [["look"]]


def test_a_build_that_no_suite_selects_is_still_imported(run_tests, wheel):
    results = run_tests(SUITE + 'select = { cuda = "13.0" }', wheel, "--torch=2.11").json["results"]
    assert [(result["build"], result["suite"], result["message"]) for result in results] == [
        ("cu130-torch2.11", "look", ""),
        ("cu128-torch2.11", "import", "native files imported: 1; no kernel ran"),
    ]


def test_a_run_fails_if_the_loader_takes_another_build_or_none(run_tests, run, wheel):
    ran = run_tests("", wheel, "--only=*cu130*", torches="cu128", status=1)
    assert statuses(ran) == {"cu130-torch2.11": "failed"}
    assert "chose the build cu128-torch2.11, where cu130-torch2.11 was to be tested" in ran.stderr
    assert refused(run, wheel) == [
        f"{wheel.name} failed to import on Python 3.12 with torch 2.11 (build cu130-torch2.11)"
    ]

    alone = combined(wheel.parent.with_name("alone"), builds=BUILDS[2:])
    ran = run_tests("", alone, torches="cu128", status=1)
    assert statuses(ran) == {"cu130-torch2.11": "failed"}
    assert "the installed torch is 2.11.0+cu128 for CUDA 12.8" in ran.stderr


@pytest.mark.parametrize("flag", ["--link-from", "--find-links"])
def test_a_machine_with_one_torch_tests_the_build_that_fits(run_tests, made, wheel, tmp_path_factory, flag):
    packages = [*made.glob("index/cu130/*/*.whl"), *made.glob("index/default/*/*.whl")]
    source = tmp_path_factory.mktemp("machine")
    if flag == "--link-from":
        source = install(source, "--no-index", *packages)
    else:
        write_files(source, {package.name: package.read_bytes() for package in packages})
    ran = run_tests(SUITE, wheel, "--offline", f"{flag}={source}", status=1)
    assert statuses(ran) == {NAMES[0]: "not-run", NAMES[1]: "not-run", NAMES[2]: "passed"}
    assert "the torch here, 2.11.0 for CUDA 13.0, takes the build cu130-torch2.11" in ran.stderr
    assert wheel.parent.with_name("seen").read_text() == "cu130/2.11 cu130-torch2.11 runtime_cu13\n"


def test_each_build_imports_its_own_files_at_their_usual_names(run_tests, tmp_path):
    c10 = write_files(tmp_path, {"libc10.so": library(flags=("-Wl,-soname,libc10.so",))}) / "libc10.so"

    def files_of(build):
        # Nothing imports the loader for this library, since its folder is no package.
        ops = compiled(f'const char *build = "{build}";', "-Wl,--no-as-needed", str(c10))
        files = {"demo/__init__.py": "", f"top{SUFFIX}": extension("top", f'"{build}"'), "plugins/ops.so": ops}
        if build == "cu130-torch2.11":
            broken = extension("_new", "absent()", "-Wl,-z,now", declarations="char *absent(void);")
            files[f"demo/_new{SUFFIX}"] = broken
        return files

    wheel = combined(tmp_path / "wheelhouse", files_of, BUILDS[1:])
    messages = [result["message"] for result in run_tests("", wheel, status=1).json["results"]]
    assert messages == ["native files imported: 2; no kernel ran", "importing demo._new failed"]


def test_a_wheel_gets_the_siblings_of_its_own_kind_with_their_extras(run_tests, wheel, tmp_path):
    house = wheel.parent
    for torch, accelerator in BUILDS:
        labelled(tmp_path / "user", torch, accelerator, name="user", requires=[pin(torch), "demo"])
    combine_folder(tmp_path / "user")
    shutil.copytree(tmp_path / "user", house, dirs_exist_ok=True)
    version = "$(python -c 'import importlib.metadata as m; print(m.version(\\\"demo\\\"))')"
    run_tests(SUITE.replace("{accelerator}/{torch}", version), *sorted(house.glob("user-*")), "--torch=2.10")
    assert (tmp_path / "seen").read_text().splitlines() == [
        "1.0+cu128torch2.10 cu128-torch2.10 runtime_cu12",
        "1.0 cu128-torch2.10 runtime_cu12",
    ]
