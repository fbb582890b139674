import os
import shutil
import tomllib

import pytest
from support.files import write_files
from support.projects import PROJECTS, ROOT, tiny

from gpuwheel.core import compat

PYPROJECT = '[build-system]\nrequires = ["setuptools"]\n\n[project]\nname = "demo" # ours\nversion = "1"\n'
KERNEL = {"csrc/kernel.cu": "__global__ void k() {}"}
TORCH = "from torch.utils.cpp_extension import CUDAExtension\n"


@pytest.fixture
def drafted(gpuwheel):
    def drafted(files, *flags):
        """The settings, which must plan as they stand."""
        write_files(gpuwheel.folder, KERNEL | files)
        reply = gpuwheel("init", "--json", *flags).json
        plan = gpuwheel("plan", "--json", "--strict").json
        assert ([cell["id"] for cell in plan["cells"]], plan["warnings"]) == (reply["cells"], [])
        document = tomllib.loads(reply["settings"])
        return document.get("tool", {}).get("gpuwheel", document)

    return drafted


@pytest.mark.parametrize(
    "before",
    [PYPROJECT, PYPROJECT.rstrip(), "\ufeff" + PYPROJECT.replace("\n", "\r\n"), PYPROJECT + "[tool.ruff]\n# é\n\n\n"],
)
def test_pyproject_toml_keeps_its_bytes_its_line_endings_and_its_mode(drafted, tmp_path, before):
    (file := tmp_path / "pyproject.toml").write_bytes(before.encode())
    file.chmod(0o640)
    owner = 1234 if os.getuid() == 0 else os.getuid()
    os.chown(file, owner, -1)
    drafted({})
    after = file.read_bytes()
    assert after.startswith(before.encode())
    assert after.count(b"\r\n") == after.count(b"\n") * ("\r" in before)
    assert (file.stat().st_mode & 0o777, file.stat().st_uid) == (0o640, owner)


@pytest.mark.parametrize("files", [{"setup.py": ""}, {"pyproject.toml": "tool = { ruff = {} }"}])
def test_where_pyproject_toml_cannot_take_them_they_get_a_file(drafted, tmp_path, files):
    assert drafted(files)["cuda"] == ["12.8", "13.0"]
    assert {path.name for path in tmp_path.glob("*.*")} == {*files, "gpuwheel.toml"}


def test_settings_are_never_overwritten(gpuwheel):
    before = (tiny(gpuwheel.folder) / "gpuwheel.toml").read_bytes(), (gpuwheel.folder / "pyproject.toml").read_bytes()
    assert "gpuwheel.toml has settings already" in gpuwheel("init", status=2).stderr
    assert "[tool.gpuwheel]" in gpuwheel("init", "--dry-run").stdout
    assert before == tuple((gpuwheel.folder / name).read_bytes() for name in ("gpuwheel.toml", "pyproject.toml"))


def test_a_torch_extension_gets_the_two_newest_torches(drafted):
    settings = drafted({"setup.py": TORCH + "import numpy, mystery"})
    assert settings["torch"] == list(dict.fromkeys(str(r.series) for r in compat.torch_releases()))[-2:]
    assert (settings["build-requires"], "cuda" in settings) == (["numpy"], False)


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        (
            'setup(install_requires=["torch>=2.4,<2.7.1"], python_requires=">=3.12")',
            {"torch": ["2.6", "2.7.0"], "python": ["3.12", "3.13"]},
        ),
        ('setup(install_requires=["torch==2.8.0+cu128"])', {"torch": ["2.8"]}),
        ('flags = ["-std=c++17"]', {"torch": ["2.12", "2.13"]}),
        ('options = {"bdist_wheel": {"py_limited_api": "cp39"}}', {"abi3": "3.9"}),
        ('CUDAExtension(libraries=["cublasLt", "m"])  # -lcufft', {"cuda-libraries": ["cublas"]}),
        ("setup(use_scm_version=True)", {"ci": {"full-history": True}}),
    ],
)
def test_what_setup_py_says(drafted, setup, expected):
    assert drafted({"setup.py": TORCH + setup}).items() >= expected.items()


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": TORCH + 'NEEDS: list = ["torch>=2.4,<2.7"]\nsetup(install_requires=NEEDS)'},
        {
            "setup.py": TORCH,
            "setup.cfg": "[options]\ninstall_requires =\n  numpy\n  torch>=2.4,<2.7 # so far\nzip_safe = no",
        },
        {"setup.py": TORCH + 'setup(install_requires=read("requirements.txt"))', "requirements.txt": "torch>=2.4,<2.7"},
    ],
)
def test_torchs_bounds_wherever_setuptools_keeps_them(drafted, files):
    assert drafted(files)["torch"] == ["2.5", "2.6"]


@pytest.mark.parametrize(
    ("data", "message"),
    [(PYPROJECT.encode("utf-16"), "not UTF-8"), (b"a=" + b"[" * 5000, "TOML")],
    ids=["utf-16", "deep"],
)
def test_a_pyproject_toml_that_no_backend_reads_is_left_alone(gpuwheel, data, message):
    (file := gpuwheel.folder / "pyproject.toml").write_bytes(data)
    assert message in gpuwheel("init", status=2).stderr
    assert file.read_bytes() == data


def test_torchs_stable_abi(drafted):
    files = {
        "setup.py": TORCH + 'setup(install_requires=["torch>=2.10"])',
        "a.cu": "#include <torch/csrc/stable/ops.h>",
    }
    settings = drafted(files)
    assert (settings["stable-abi"], settings["torch"][0]) == (True, "2.10")


def test_libraries_come_from_the_projects_own_files(drafted):
    files = {
        "pyproject.toml": PYPROJECT,
        "CMakeLists.txt": "target_link_libraries(a CUDA::cufft_static CUDA::cudart)",
        "src/a.cuh": "#include <nccl.h>",
        "third_party/x/b.cu": "#include <cudnn.h>",
        ".venv/torch.cu": "#include <torch/extension.h>",
    }
    settings = drafted(files)
    assert (settings["cuda-libraries"], "torch" in settings) == (["cufft", "nccl"], False)


def test_tests_become_a_suite_with_what_they_need(drafted):
    pyproject = (
        PYPROJECT
        + 'dependencies = ["numpy"]\n[dependency-groups]\ntest = ["pytest>=8", "torch", \'x; os_name=="posix"\']'
    )
    (suite,) = drafted({"pyproject.toml": pyproject, "test/test_a.py": "import numpy\nfrom scipy import fft"})["suites"]
    assert (suite["command"], suite["requires"]) == ("pytest test", ["pytest>=8", 'x; os_name == "posix"', "scipy"])


def test_flags_win_however_they_are_typed(drafted):
    settings = drafted({"setup.py": TORCH}, "--python=cp312", "--torch=torch==2.8.0", "--cuda=cu128", "--arch=sm_90,80")
    assert settings == {"python": ["3.12"], "torch": ["2.8.0"], "cuda": ["12.8"], "archs": ["8.0", "9.0"]}


@pytest.mark.parametrize(
    ("setup", "flag", "expected"),
    [
        (TORCH, "--cuda=12.4", {"torch": ["2.5", "2.6"]}),
        (TORCH, "--rocm=6.4", {"torch": ["2.8", "2.9"]}),
        ("", "--arch=gfx942", {"rocm": ["6.3"]}),
        ("", "--arch=gfx942,9.0", {"rocm": ["6.3"], "cuda": ["12.8", "13.0"]}),
    ],
)
def test_the_rest_is_chosen_to_suit_a_flag(drafted, setup, flag, expected):
    assert drafted({"setup.py": setup}, flag).items() >= expected.items()


def test_the_command_that_it_suggests_is_quoted(gpuwheel):
    write_files(gpuwheel.folder / "a b", KERNEL | {"setup.py": ""})
    assert "gpuwheel build 'a b' --only" in gpuwheel("init", "a b").stderr


def test_a_misspelt_table_is_not_passed_over(gpuwheel):
    write_files(gpuwheel.folder, KERNEL | {"pyproject.toml": PYPROJECT + "[tool.gpu-wheel]\ncuda = 13.0"})
    for command in ("init", "plan"):
        assert "did you mean [tool.gpuwheel]? (pyproject.toml" in gpuwheel(command, status=2).stderr


@pytest.mark.parametrize("example", ["histogram", "pairwise", "rmsnorm"])
def test_it_finds_what_the_examples_say_by_hand(gpuwheel, example):
    by_hand = tomllib.loads((ROOT / "examples" / example / "pyproject.toml").read_text())["tool"]["gpuwheel"]
    text = gpuwheel("init", ROOT / "examples" / example, "--dry-run", "--json").json["settings"]
    settings = tomllib.loads(text).get("tool", {}).get("gpuwheel") or tomllib.loads(text)
    assert settings.keys() == by_hand.keys() - {"archs"}
    assert settings["suites"][0]["command"] == by_hand["suites"][0]["command"]


def test_what_is_no_project_or_cannot_be_planned_gets_no_file(gpuwheel):
    write_files(gpuwheel.folder, {"python/setup.py": TORCH})
    assert "Did you mean its folder python?" in gpuwheel("init", status=2).stderr
    assert "never built" in gpuwheel("init", "python", "--torch=2.8", "--cuda=13.0", status=2).stderr
    assert not list(gpuwheel.folder.rglob("*.toml"))


@pytest.mark.compiler
def test_someone_elses_sdist_builds_as_the_settings_stand(gpuwheel, tmp_path):
    source = shutil.copytree(PROJECTS / "tiny", tmp_path / "tiny-1.0", ignore=shutil.ignore_patterns("gpuwheel.toml"))
    shutil.make_archive(tmp_path / "their sdist", "gztar", tmp_path, source.name)
    gpuwheel("init", "their sdist.tar.gz")
    (built,) = gpuwheel("build", "--only=cp312-cu130-*", "--json").json["wheels"]
    assert gpuwheel("inspect", built["path"], "--json").json["binaries"][0]["ptx"] == ["120"]
