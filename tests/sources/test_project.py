import pytest
from packaging.specifiers import SpecifierSet
from support.files import write_files

from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python
from gpuwheel.sources.project import Project, project_folder, read_project, requirement_name

NAMED = Project("my-demo", "1.2", SpecifierSet(">=3.10"))
SCIKIT_BUILD = """
[tool.scikit-build]
wheel.py-api = 'cp312'
[[tool.scikit-build.overrides]]
wheel.py-api = ''
"""
MESON = "[tool.meson-python]\nlimited-api = true\n"


@pytest.mark.parametrize(
    ("name", "text", "project"),
    [
        ("setup.py", "raise SystemExit", Project()),
        ("pyproject.toml", "project = { name = 'My_Demo', version = '1.2', requires-python = '>=3.10' }", NAMED),
        ("PKG-INFO", "Name: my.demo\nVersion: 1.2\nRequires-Python: >=3.10\n\nVersion: 9", NAMED),
        ("pyproject.toml", "build-system.requires = ['Torch >= 2']", Project(needs_torch=True, mentions_torch=True)),
        ("pyproject.toml", "build-system.requires = ['torchvision']", Project()),
        ("pyproject.toml", "build-system.requires = 3\nproject = { version = 1, requires-python = 'new' }", Project()),
        ("pyproject.toml", "tool.scikit-build.wheel.py-api = 'cp312'", Project(abi3=Python(12))),
        ("pyproject.toml", "tool.scikit-build.wheel.py-api = 'py3'", Project(abi3=True, is_abi_none=True)),
        ("pyproject.toml", "tool.meson-python.limited-api = true", Project(abi3=True)),
        ("pyproject.toml", "tool.distutils.bdist_wheel.py-limited-api = 'cp39'", Project(abi3=Python(9))),
        ("setup.cfg", "[bdist_wheel]\npy_limited_api = cp310", Project(abi3=Python(10))),
        ("setup.cfg", "[bdist_wheel]\npy-limited-api = cp310", Project(abi3=Python(10))),
        ("pyproject.toml", SCIKIT_BUILD + "if.platform-system = 'linux'", Project()),
        ("pyproject.toml", SCIKIT_BUILD + "if.abi-flags = 't'", Project(abi3=Python(12))),
        ("pyproject.toml", MESON + "args.setup = ['-Dpython.allow_limited_api=false']", Project()),
        ("setup.cfg", "bdist_wheel, in no section", Project()),
    ],
)
def test_a_project_is_read_without_running_it(tmp_path, name, text, project):
    assert read_project(write_files(tmp_path, {name: text})) == project


def test_a_broken_pyproject_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"pyproject\.toml is not valid TOML"):
        read_project(write_files(tmp_path, {"pyproject.toml": "[project"}))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("A_b.c", "a-b-c"),
        ("a[x]>=1", "a"),
        ("a (>=1)", "a"),
        ("a; os_name=='nt'", "a"),
        ("a @ file:///a", "a"),
        ("./a", ""),
    ],
)
def test_the_name_of_a_requirement(text, name):
    assert requirement_name(text) == name


@pytest.mark.parametrize("subdirectory", ["absent", "..", "link"])
def test_a_subdirectory_lies_inside_the_source(tmp_path, subdirectory):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    with pytest.raises(UsageError, match="has no subdirectory"):
        project_folder(tmp_path, subdirectory)
