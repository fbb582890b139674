"""setup.py runs only once in a cell with torch, unless it may require something."""

import sys

import pytest
from support.files import write_files, write_wheel
from support.projects import tiny
from support.servers import serving

from gpuwheel.build.setup_requires import may_require_more

SETUP = "from setuptools import setup\nsetup({})\n"
BACKEND = '[build-system]\nrequires = []\nbuild-backend = "{}"\n'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, False),
        ({"src/project/pyproject.toml": BACKEND.format("setuptools.build_meta")}, False),
        ({"src/project/setup.cfg": "[egg_info]\ntag_date = 0"}, False),  # Every sdist has this.
        ({"src/project/README.md": "setup_requires"}, False),
        ({"site/setuptools/dist.py": "setup_requires"}, False),
        ({"src/project/pyproject.toml": BACKEND.format("mesonpy")}, True),
        ({"src/project/pyproject.toml": BACKEND.format("setuptools.build_meta") + 'backend-path = ["."]'}, True),
        ({"src/project/setup.py": SETUP.format("setup_requires=['six']")}, True),
        ({"src/project/setup.py": "Distribution().fetch_build_eggs(['six'])"}, True),
        ({"src/project/setup.py": SETUP.format("cmdclass={'egg_info': Generate}")}, True),
        ({"src/project/setup.py": SETUP.format("cmdclass=dict(egg_info=Generate)")}, True),
        ({"src/project/setup.cfg": "[options]\nsetup-requires = six"}, True),
        ({"src/project/arguments.json": '{"setup_requires": ["six"]}'}, True),
        ({"src/tools/shared.py": "ARGUMENTS = dict(setup_requires=['six'])"}, True),
        ({"site/wrapper/__init__.py": "arguments['setup_requires'] = ['six']"}, True),
    ],
)
def test_any_sign_of_a_requirement_is_found(tmp_path, files, expected):
    write_files(tmp_path, {"src/project/setup.py": SETUP.format(""), **files})
    assert may_require_more(tmp_path / "src/project", tmp_path / "src", tmp_path / "site") is expected


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("arguments", "runs"),
    [("", ["bdist_wheel False"]), ("setup_requires=['six'], ", ["egg_info False", "bdist_wheel True"])],
)
def test_setup_py_runs_twice_only_to_get_its_requirements(gpuwheel, tmp_path, arguments, runs):
    torch = {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.11.0'\ncuda = None"}
    write_wheel(tmp_path / "index" / "torch", "torch-2.11.0-py3-none-any.whl", torch)
    project, seen = tiny(tmp_path / "project"), tmp_path / "seen"
    script = (project / "setup.py").read_text().replace("setup(packages", f"setup({arguments}packages")
    note = f"""
import importlib.util, sys
with open({str(seen)!r}, "a") as file:
    print(sys.argv[1], bool(importlib.util.find_spec("six")), file=file)
"""
    (project / "setup.py").write_text(note + script)
    with serving(tmp_path / "index") as index:
        settings = f"""
            python = "3.{sys.version_info.minor}"
            torch = "2.11"
            cpu = true
            cuda = []
            toolchain = "system"
            torch-index = "{index.url}"
            waive = "false-manylinux"
        """
        write_files(project, {"gpuwheel.toml": settings})
        gpuwheel("build", project, env={"GPUWHEEL_TOOLS_DIR": str(tmp_path / "tools")})
    assert seen.read_text().splitlines() == runs
