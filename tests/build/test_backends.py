"""Real backends, the examples, and other people's packages, all unmodified."""

import re
import shutil
import textwrap
from pathlib import Path

import pytest
from support.projects import PROJECTS, ROOT, install, member, output_of, tiny
from uv import find_uv_bin

from gpuwheel.pipeline.progress.build_log import BuildLog

pytestmark = pytest.mark.compiler


def build_one(gpuwheel, *arguments):
    (wheel,) = gpuwheel("build", *arguments, "--python=3.12", "--arch=9.0", "--json").json["wheels"]
    return Path(wheel["path"])


def requirements_of(wheel):
    return re.findall(r"Requires-Dist: (.*)", member(wheel, ".dist-info/METADATA").decode())


@pytest.mark.parametrize(
    ("package", "backend"), [("meson-python", "mesonpy"), ("scikit-build-core", "scikit_build_core.build")]
)
def test_a_backend_finds_the_cells_toolkit_and_repeats_itself(gpuwheel, tmp_path, package, backend):
    source = shutil.copytree(PROJECTS / "saxpy", tmp_path / "source")
    (source / "pyproject.toml").write_text(
        f'build-system = {{ requires = ["{package}"], build-backend = "{backend}" }}\n'
        'project = { name = "saxpy", version = "0.3" }'
    )
    wheel = build_one(gpuwheel, source, "--cuda=12.8")
    log = BuildLog(tmp_path / "wheelhouse/logs/cp312-cu128-linux_x86_64.log")
    log.read()
    assert 2 == log.ninja_done < log.ninja_total  # Progress can read this backend's ninja.
    moved = (tmp_path / "cache").rename(tmp_path / "a-cache-with-a-longer-name")
    again = build_one(gpuwheel, source, "--cuda=12.8", f"--cache-dir={moved}", "--out=again")
    assert again.read_bytes() == wheel.read_bytes()
    assert output_of(install(tmp_path / "env", wheel), "-c", "import saxpy; print(saxpy.runtime_version)") == "12080"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_gpuwheel_builds_when_installed_outside_its_checkout(tmp_path, origin):
    if origin == "wheel":
        output_of(find_uv_bin(), "build", "--out-dir", tmp_path / "dist", ROOT)
    requirement = next(tmp_path.glob("dist/*.whl")) if origin == "wheel" else f"gpuwheel @ git+{ROOT.as_uri()}"
    program = install(tmp_path / "env", requirement).with_name("gpuwheel")
    table = output_of(program, "build", "--cache-dir", tmp_path / "cache", cwd=tiny(tmp_path / "project"))
    assert "tiny-1.0+cu130-cp312-cp312-manylinux_2_28_x86_64.whl" in table


@pytest.mark.slow
def test_the_nanobind_example_is_one_abi3_wheel_that_requires_cublas(gpuwheel, tmp_path):
    wheel = build_one(gpuwheel, ROOT / "examples" / "pairwise", "--cuda=13.0")
    assert wheel.name == "pairwise-1.0.0+cu130-cp312-abi3-manylinux_2_28_x86_64.whl"
    assert [re.split("[<>]", text)[0] for text in requirements_of(wheel)] == [
        "numpy",
        "nvidia-cublas",
        "nvidia-cuda-runtime",
    ]
    python = install(tmp_path / "env", wheel, "pytest", python="3.13")
    assert "passed" in output_of(
        python, "-m", "pytest", ROOT / "examples" / "pairwise" / "tests", "-c", "/dev/null", env={}
    )


@pytest.mark.slow
def test_the_slim_and_the_full_torch_give_the_same_wheel(gpuwheel, tmp_path):
    example = ROOT / "examples" / "rmsnorm"
    (gpuwheel.folder / "full.toml").write_text('torch = "2.11"\ntorch-environment = "full"')
    slim = build_one(gpuwheel, example, "--out=slim")
    full = build_one(gpuwheel, example, "--out=full", "--config=full.toml", "--no-cache")
    assert slim.read_bytes() == full.read_bytes()
    assert requirements_of(slim) == ["torch<2.12,>=2.11.0"]
    output_of(install(tmp_path / "env", slim), "-I", "-c", "import rmsnorm, rmsnorm._C")


# Each script loads the compiled module by name, since a package may go on without it.
REAL_PACKAGES = {
    "torchsort==0.1.10 --torch=2.8": """
        import torch, torchsort, torchsort.isotonic_cuda
        ranks = torchsort.soft_rank(torch.tensor([[3.0, 1.0, 2.0]]), regularization_strength=0.01)
        assert ranks.round().tolist() == [[3, 1, 2]]
    """,
    "torch-spline-conv==1.2.2 --torch=2.11": """
        import torch, torch_spline_conv
        assert torch.ops.torch_spline_conv.cuda_version() // 1000 == 13
    """,
    "causal-conv1d==1.7.0 --torch=2.11": """
        import torch, causal_conv1d, causal_conv1d_cuda
        assert callable(causal_conv1d_cuda.causal_conv1d_fwd)
    """,
    "cuvec==6.0.1 --cuda=12.8": """
        import cuvec, cuvec.cuvec_cpython, cuvec.cuvec_pybind11
        assert callable(cuvec.cuvec_cpython.dev_sync)
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("arguments", REAL_PACKAGES)
def test_a_package_from_the_index_builds_and_imports(gpuwheel, tmp_path, arguments):
    wheel = build_one(gpuwheel, *arguments.split())
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    python = install(tmp_path / "env", wheel)
    output_of(python, "-I", "-c", textwrap.dedent(REAL_PACKAGES[arguments]))
