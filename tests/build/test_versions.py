"""setuptools-scm finds the version that it finds in the user's folder."""

import pytest
from support.files import write_files
from support.projects import output_of

PYPROJECT = """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[project]
name = "demo"
dynamic = ["version"]

[tool.setuptools_scm]
root = "../.."

[tool.gpuwheel]
python = "3.12"
cuda = []
cpu = true
"""


@pytest.mark.compiler
def test_a_folder_of_a_monorepo_in_a_worktree_has_the_tags_version(gpuwheel, tmp_path):
    files = {"python/demo/pyproject.toml": PYPROJECT, "python/demo/demo.py": "", "README": ""}
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    git = ("git", *identity, "-C", write_files(tmp_path / "main", files))
    for command in ("init", "add .", "commit -m one", "tag v2.3.4", "worktree add ../linked"):
        output_of(*git, *command.split())
    ran = gpuwheel("build", "linked/python/demo", "--json")
    assert "/demo-2.3.4+cpu-" in ran.json["wheels"][0]["path"]
