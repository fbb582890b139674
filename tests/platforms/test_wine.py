"""gpuwheel on a Python for Windows, under Wine: NVIDIA's real nvcc.exe, and a stand-in for Visual Studio."""

import shutil
import zipfile

import pytest
from support.files import write_files
from support.foreign import CUDA
from support.projects import PROJECTS
from support.wine import Wine, install_for_windows, needs_wine, windows_path

from gpuwheel.ledger.builds import read_record

pytestmark = [pytest.mark.slow, pytest.mark.network, needs_wine]

WHEEL = "wheelhouse/tiny-1.0+cu130-cp311-cp311-win_amd64.whl"


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    wine = Wine.set_up(tmp_path_factory.mktemp("wine"))
    wine.install_studio("14.29.30133", "14.44.35207", "14.50.35717")
    yield wine
    shutil.rmtree(wine.root)


@pytest.fixture(scope="module")
def cuda(wine):
    """The variable that NVIDIA's installer sets. Wine 8 refuses the certificates that rattler shows it."""
    install_for_windows(wine.root / "cuda", CUDA)
    return {"CUDA_PATH_V13_0": windows_path(wine.root / "cuda/nvidia/cu13")}


@pytest.fixture(scope="module")
def built(wine, cuda):
    project = shutil.copytree(PROJECTS / "windows", wine.root / "project")
    return project, wine.gpuwheel("build", "--json", cwd=project, env=cuda)


def test_every_module_that_windows_can_reach_imports(wine):
    script = (
        "import gpuwheel, importlib, pkgutil\n"
        "names = {module.name for module in pkgutil.walk_packages(gpuwheel.__path__, 'gpuwheel.')}\n"
        "names -= {'gpuwheel.__main__', 'gpuwheel.hosts.posix'}\n"
        "names -= {'gpuwheel.hosts.keeper', 'gpuwheel.hosts.keeper_client'}\n"
        "print(len([importlib.import_module(name) for name in sorted(names)]))"
    )
    assert int(wine.python("-c", script, cwd=wine.root).stdout) > 200


def test_a_cell_is_built_repaired_stamped_and_recorded(wine, built):
    project, ran = built
    assert "building on Windows is experimental" in ran.stderr
    assert "dropped targets that were not asked for: sm_80" in ran.stderr
    module, helper = wine.gpuwheel("inspect", WHEEL, "--json", cwd=project).json["binaries"]
    assert module["sass"] == ["90"]
    assert "cudart64_13.dll" in module["needed"]
    assert helper["path"].startswith("tiny.libs/helper-")
    with zipfile.ZipFile(project / WHEEL) as wheel:
        assert b"Requires-Dist: nvidia-cuda-runtime<14,>=13.0" in wheel.read("tiny-1.0+cu130.dist-info/METADATA")
    (record,) = map(read_record, project.glob("wheelhouse/ledger/build-*.json"))
    assert (record.sha256, record.tools["msvc"][0]) == (ran.json["wheels"][0]["sha256"], "msvc=14.44.35207")


def test_the_wheel_loads_its_dlls_and_both_compilers_were_the_chosen_one(wine, built, tmp_path):
    install_for_windows(tmp_path, built[0] / WHEEL)
    assert wine.python("-c", "import tiny; print(tiny.about)", cwd=tmp_path).stdout == "(1944, 1944, 7, 1)\n"


def test_the_wheel_is_checked_tested_and_published(wine, built):
    project = built[0]
    findings = wine.gpuwheel("check", WHEEL, "--gpu=8.0", "--json", cwd=project, status=1).json["findings"]
    assert [finding["severity"] for finding in findings].count("error") == 1
    assert "passed: native files imported: 1" in wine.gpuwheel("test", cwd=project).stdout
    wine.gpuwheel("publish", "--index=index", cwd=project)
    assert "tiny-1.0%2Bcu130-cp311-cp311-win_amd64.whl#sha256=" in (project / "index/cu130/tiny/index.html").read_text()


def test_a_workflow_is_the_same_as_on_linux(wine, gpuwheel):
    shutil.copytree(PROJECTS / "windows", gpuwheel.folder, dirs_exist_ok=True)
    assert [cell["id"] for cell in wine.gpuwheel("plan", "--json", cwd=gpuwheel.folder).json["cells"]] == [
        "cp311-cu130-win_amd64"
    ]
    with (gpuwheel.folder / "gpuwheel.toml").open("a") as file:
        file.write('platforms = "win_amd64"\n')
    wine.gpuwheel("ci", "github", cwd=gpuwheel.folder)
    gpuwheel("ci", "github", "--check")


def test_nvcc_gets_the_toolset_and_no_override_and_its_status_comes_back(wine, cuda, built):
    def nvcc(*arguments, **options):
        ran = wine.gpuwheel("exec", "--", "nvcc", *arguments, cwd=built[0], env=cuda, **options)
        return ran.stdout + ran.stderr

    listing = nvcc("--dryrun", "-ccbin", "other", "-c", "kernel.cu")
    assert "--microsoft_version=1944" in listing
    assert "vcvars64" not in listing
    assert "UNSUPPORTED" not in listing
    assert "missing.cu" in nvcc("-c", "missing.cu", status=1)


def test_a_toolkit_that_accepts_no_toolset_fails_before_any_download(wine, tmp_path):
    write_files(tmp_path, {"pyproject.toml": '[project]\nname = "a"\nversion = "1"'})
    wine.install_studio("14.44.35207", "14.50.35717")
    try:
        ran = wine.gpuwheel("build", "--cuda=12.1", "--json", cwd=tmp_path, status=1)
    finally:
        wine.install_studio("14.29.30133", "14.44.35207", "14.50.35717")
    assert (
        "CUDA 12.1 needs MSVC 14.10 to 14.39; this machine has 14.44.35207, 14.50.35717"
        in ran.json["failed"][0]["error"]
    )
    assert "fetching" not in ran.stderr


def test_a_time_limit_ends_a_command(wine, cuda, built):
    script = "import time; print('started', flush=True); time.sleep(600)"
    ran = wine.gpuwheel("exec", "--time-limit=20s", "--", "python", "-c", script, cwd=built[0], env=cuda, status=75)
    assert "started" in ran.stdout


def test_a_hook_without_git_for_windows_says_so(wine, cuda, tmp_path):
    shutil.copytree(PROJECTS / "windows", tmp_path, dirs_exist_ok=True)
    with (tmp_path / "gpuwheel.toml").open("a") as file:
        file.write('before-build = "true"\n')
    assert "Install Git for Windows" in wine.gpuwheel("build", cwd=tmp_path, env=cuda, status=1).stderr
