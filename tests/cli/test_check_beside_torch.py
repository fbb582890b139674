"""`check --torch` compares the wheel's requirements with torch's, on an index on loopback."""

import pytest
from support.files import write_files, write_wheel
from support.servers import serving

TORCH = {"torch/version.py": "__version__ = '2.11.0+cu130'\ncuda = '13.0'", "torch/lib/empty": ""}
RELEASES = {
    "torch-2.10.0": ["nvidia-cudnn-cu12==9.10"],
    "torch-2.11.0": ["nvidia-cudnn-cu13==9.19; sys_platform == 'linux'", "cuda-toolkit[cublas]==13.0", "sympy>=1"],
    "cuda_toolkit-13.0": ["nvidia-cublas==13.1.*; extra == 'cublas'"],
    "nvidia_cublas-13.1": [],
    "nvidia_cublas-13.4": [],
    "nvidia_cudnn_cu11-8.5": [],
    "nvidia_cudnn_cu12-9.10": [],
    "nvidia_cudnn_cu13-9.19": [],
    "nvidia_cudnn_cu13-9.29": [],
    "sympy-1": [],
    "sympy-2": [],
    "frontend-1": ["nvidia-cudnn-cu13>=9.29"],
    "vision-1": ["torch==2.10.0"],
}
NEW_CUDNN = "the wheel requires nvidia-cudnn-cu13>=9.29, but torch brings 9.19"
UNKNOWN = "cannot tell whether m-1-py3-none-any.whl installs beside that torch"


@pytest.fixture
def index(tmp_path):
    for stem, requires in RELEASES.items():
        name = stem.partition("-")[0].replace("_", "-")
        files = TORCH if name == "torch" else {}
        write_wheel(tmp_path / "index" / name, f"{stem}-py3-none-any.whl", files, requires)
    write_files(tmp_path / "index", {"frontend/frontend-0.1.tar.gz": "", "source/source-1.tar.gz": ""})
    with serving(tmp_path / "index") as server:
        yield server


@pytest.fixture
def check(gpuwheel, index, tmp_path):
    def check(requires, *, torch="2.11", status=0, **env):
        wheel = write_wheel(tmp_path / "dist", "m-1-py3-none-any.whl", {}, requires)
        env |= {"UV_DEFAULT_INDEX": index.url, "GPUWHEEL_TOOLS_DIR": str(tmp_path / "tools")}
        result = gpuwheel("check", wheel, f"--torch={torch}", "--json", env=env, status=status)
        findings = [f for f in result.json["findings"] if f["rule"] == "clashing-requirements"]
        return [finding["message"] for finding in findings], UNKNOWN in result.stderr

    return check


@pytest.mark.parametrize(
    ("requires", "clashes"),
    [
        (
            ["nvidia-cudnn-cu13>=9.29", "sympy<2", "NVIDIA_cublas>=13.4"],
            [NEW_CUDNN, "the wheel requires NVIDIA_cublas>=13.4, but torch brings 13.1"],
        ),
        (
            ["frontend>=1", "vision"],
            [
                "the wheel requires frontend>=1, which brings nvidia-cudnn-cu13 9.29 in place of torch's 9.19",
                "the wheel requires vision, which needs another torch",
            ],
        ),
        (
            ["nvidia-cudnn-cu12"],
            ["the wheel brings nvidia-cudnn-cu12, which overwrites the files of torch's nvidia-cudnn-cu13"],
        ),
    ],
)
def test_each_clash_is_named(check, requires, clashes):
    assert check(requires, status=1) == (clashes, False)


def test_requirements_that_can_be_met_or_do_not_apply_pass(check, index):
    requires = ["nvidia-cudnn-cu13>=9.13,<10", "sympy<2", "torch>=2", "vision; extra == 'images'"]
    requires += ["nvidia-cudnn-cu11", "vision; sys_platform == 'win32'", f"other @ {index.url}/other.whl"]
    assert check(requires) == ([], False)
    assert not any("other" in path for path, _ in index.requests)


@pytest.mark.parametrize("requirement", ["private", "source", "frontend"])
def test_what_no_wheel_on_the_index_settles_is_not_guessed(check, index, requirement):
    assert check([requirement]) == ([], True)
    assert not any(path.endswith(".tar.gz") for path, _ in index.requests)


def test_offline_only_a_torch_on_disk_shows_its_pins(check, tmp_path):
    check([])  # for its symbols
    assert check(["nvidia-cudnn-cu13>=9.29"], UV_OFFLINE="1") == ([], True)
    torch = tmp_path / "index/torch/torch-2.11.0-py3-none-any.whl"
    assert check(["nvidia-cudnn-cu13>=9.29"], torch=torch, status=1, UV_OFFLINE="1") == ([NEW_CUDNN], False)


def test_a_torch_on_disk_is_not_replaced_by_one_from_the_index(check, tmp_path):
    metadata = "Name: torch\nVersion: 2.11.0\nRequires-Dist: nvidia-cudnn-cu13==9.19"
    site = write_files(tmp_path / "site", TORCH | {"torch-2.11.0.dist-info/METADATA": metadata})
    assert check(["vision"], torch=site) == ([], False)
    assert check(["nvidia-cudnn-cu13>=9.29"], torch=site / "torch", status=1) == ([NEW_CUDNN], False)


def test_a_label_chooses_the_build_whose_requirements_count(gpuwheel, index, tmp_path):
    """That build's index also lists an old release of a package that PyPI has."""
    for build, cudnn in {"cu126": "cu12==9.10", "cu130": "cu13==9.19"}.items():
        folder = tmp_path / "index" / build
        write_wheel(folder / "torch", f"torch-2.11.0+{build}-py3-none-any.whl", TORCH, [f"nvidia-cudnn-{cudnn}"])
        write_wheel(folder / "sympy", "sympy-1-py3-none-any.whl")
    write_files(gpuwheel.folder, {"gpuwheel.toml": f'torch-index = "{index.url}/{{torch_build}}"'})
    wheel = write_wheel(tmp_path, "m-1+cu126-py3-none-any.whl", {}, ["nvidia-cudnn-cu12", "sympy>=2"])
    env = {"UV_DEFAULT_INDEX": index.url, "GPUWHEEL_TOOLS_DIR": str(tmp_path / "tools")}
    assert "cannot tell" not in gpuwheel("check", wheel, "--torch=2.11", env=env).stderr
    assert "overwrites" in gpuwheel("check", wheel, "--torch=2.11.0+cu130", env=env, status=1).stderr
