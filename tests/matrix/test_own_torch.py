"""The plan warns of a torch that the project's own requirement rules out."""

import pytest
from support.files import write_files

from gpuwheel.matrix.serving import after_patches
from gpuwheel.sources.project import read_project


def pyproject(*requirements):
    return {"pyproject.toml": f"[project]\nname = 'm'\ndependencies = {list(requirements)}"}


def setup_py(requirements):
    return {"setup.py": f"from setuptools import setup\nsetup(install_requires={requirements})"}


@pytest.mark.parametrize(
    ("files", "refused"),
    [
        (pyproject("torch>=2.0,<2.8", "numpy<2"), "2.10, 2.11"),
        (pyproject("Torch[opt-einsum] (>= 2.11)"), "2.10"),
        (pyproject("torch==2.10.0+cu128"), "2.11"),
        (pyproject("torch>=2.10", "torch!=2.11.*"), "2.11"),
        (setup_py('["numpy", "torch~=2.10.0"]'), "2.11"),
        (pyproject("torch>=2.10.1"), None),
        (pyproject("torch", "torchvision<1"), None),
        (pyproject('torch<2.8; sys_platform == "darwin"'), None),
        (setup_py('[f"torch=={version}"]'), None),
        ({"PKG-INFO": "Name: m\nRequires-Dist: torch==2.1.0\n"}, None),
    ],
)
def test_the_torches_that_the_project_refuses_are_named(plan, tmp_path, files, refused):
    made = plan("torch = ['2.10', '2.11']", read_project(write_files(tmp_path, files)))
    assert len(made.cells) == 2
    if refused:
        (warning,) = made.warnings
        assert f"its wheels for torch {refused} will be refused" in warning
    else:
        assert made.warnings == ()


@pytest.mark.parametrize(
    "settings",
    [
        "requires = 'torch=={torch_series}.*'",
        "before-build = 'sed -i s/torch.2.8/torch/ pyproject.toml'",
    ],
)
def test_settings_that_may_replace_the_requirement_get_no_warning(plan, tmp_path, settings):
    project = read_project(write_files(tmp_path, pyproject("torch<2.8")))
    assert plan(f"torch = '2.11'; {settings}", project).warnings == ()


def test_only_a_patch_that_changes_the_requirement_makes_it_unknown(tmp_path):
    patches = {"pin.patch": '-  "torch<2.8",\n+  "torch",\n', "other.patch": '   "torch<2.8",\n-a\n+b\n'}
    project = read_project(write_files(tmp_path, pyproject("torch<2.8") | patches))
    assert after_patches(project, [tmp_path / "pin.patch"]).requires_torch is None
    assert after_patches(project, [tmp_path / "other.patch"]).requires_torch == "<2.8"
