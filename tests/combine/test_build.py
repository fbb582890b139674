"""`gpuwheel build --combine`, with real compilers and PyPI's torches."""

import sys
from pathlib import Path

import pytest
from support.projects import install, install_beside_torch, output_of, tiny
from support.publishing import listening
from uv import find_uv_bin

from gpuwheel.wheels.wheel import read_wheel

pytestmark = [pytest.mark.compiler, pytest.mark.network]

NAME = "tiny-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"


def test_a_build_writes_the_combined_wheel_in_place_of_the_twin(gpuwheel, tmp_path):
    tiny(tmp_path, 'torch = "2.11"\npublish = [{ to = "pypi", sdist = false }]\n')
    partial = gpuwheel("build", "--combine", "--torch=2.11,2.12", "--only=*torch2.11*", "--json")
    assert f"{NAME} is not written, since this run has no wheel of cp312-torch2.12-cu130-linux_x86_64" in partial.stderr
    assert partial.json["combined"] == []

    built = gpuwheel("build", "--combine", "--json").json
    (labelled,), (combined,) = built["wheels"], built["combined"]
    assert Path(combined["path"]) == tmp_path / "wheelhouse" / NAME
    # Its binary does not use torch, so the labelled wheel cannot count on torch's CUDA runtime.
    assert read_wheel(Path(labelled["path"])).requirement_lines == ["nvidia-cuda-runtime<14,>=13.0"]
    python = install_beside_torch(combined, tmp_path / "env")
    assert output_of(python, "-c", "import tiny, _tiny_builds; print(_tiny_builds.BUILD)") == "cu130-torch2.11"

    (later,) = gpuwheel("combine", "--json").json["combined"]
    again = gpuwheel("build", "--combine", "--locked=wheelhouse", "--out=again", "--json").json
    assert [each["sha256"] for each in again["wheels"]] == [labelled["sha256"]]
    assert later["sha256"] == again["combined"][0]["sha256"] == combined["sha256"]


@pytest.mark.slow
def test_pip_and_uv_install_real_packages_beside_each_torch(gpuwheel, tmp_path, monkeypatch):
    torches = {"2.8.0": "cu128-torch2.8", "2.10.0": "cu128-torch2.10", "2.11.0": "cu130-torch2.11"}
    (tmp_path / "served").mkdir()
    monkeypatch.setenv("UV_PUBLISH_TOKEN", "secret")
    argv = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "--disable-fallback", "-a", ".", "-P", "."]
    with listening(lambda port: [*argv, "-p", str(port), tmp_path / "served"]) as url:
        settings = f"""
            python = "3.12"
            torch = ["2.8", "2.10", "2.11"]
            archs = "9.0"
            combine = true
            packages = ["torchsort==0.1.10", "torch-spline-conv==1.2.2"]
            publish = [{{ to = "pypi", url = "{url}", index-url = "{url}/simple", sdist = false }}]
        """
        (tmp_path / "gpuwheel.toml").write_text(settings)
        gpuwheel("build")
        gpuwheel("publish")

        using = """if True:
            import torch, torch_spline_conv, torchsort, _torch_spline_conv_builds as first, _torchsort_builds as second
            assert torchsort.soft_sort(torch.tensor([[3.0, 1.0]]), regularization_strength=0.01).tolist()[0][0] < 1.1
            torch_spline_conv.spline_basis(torch.rand(2, 1), torch.tensor([5]), torch.tensor([1]).byte(), 1)
            print(torch.__version__.partition("+")[0], first.BUILD, second.BUILD)
        """
        for version, build in torches.items():
            python = install(tmp_path / version, f"torch=={version}", "pip")
            for installer in ([python, "-m", "pip"], [find_uv_bin(), "pip"]):
                env = {"VIRTUAL_ENV": str(tmp_path / version), "HOME": str(tmp_path)}
                output_of(*installer, "install", f"--index-url={url}/simple", "torchsort", "torch-spline-conv", env=env)
                assert output_of(python, "-W", "ignore", "-c", using) == f"{version} {build} {build}"
                output_of(find_uv_bin(), "pip", "uninstall", "--python", python, "torchsort", "torch-spline-conv")
