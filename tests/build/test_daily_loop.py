"""The commands of docs/guides/developing.md, on a working folder."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.files import write_files
from support.projects import PROJECTS, ROOT, install, output_of
from uv import find_uv_bin

pytestmark = pytest.mark.compiler

PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "saxpy"
version = "1.0"
[tool.gpuwheel]
cuda = "13.0"
archs = "9.0"
"""


def test_an_editable_install_imports_and_its_compile_commands_outlive_the_run(gpuwheel):
    project = write_files(shutil.copytree(PROJECTS / "saxpy", gpuwheel.folder / "saxpy"), {"pyproject.toml": PYPROJECT})
    python = install(project / ".venv", "packaging")
    (command,) = re.findall(r"(?m)^    gpuwheel (.*-Cbuild-dir.*)", (ROOT / "docs/guides/developing.md").read_text())
    path = f"{Path(find_uv_bin()).parent}{os.pathsep}{os.environ['PATH']}"
    gpuwheel(*shlex.split(command), cwd=project, env={"PATH": path})

    assert "site-packages" in output_of(python, "-c", "import saxpy; print(saxpy.__file__)", cwd="/")
    entries = json.loads((project / "build/compile_commands.json").read_text())
    assert {Path(entry["file"]) for entry in entries} == {project / "kernel.cu", project / "module.cpp"}
    folders = [Path(folder) for folder in re.findall(r"-isystem (\S+)", entries[0]["command"])]
    for header in ("Python.h", "cuda_runtime.h"):
        assert any((folder / header).is_file() for folder in folders)
    assert not any(folder.is_relative_to("/usr") for folder in folders)
