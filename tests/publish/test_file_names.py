"""A wheel that is named as a project's own download address needs, from its build to an installer."""

import json
import zipfile
from pathlib import Path

import pytest
from support.files import write_files
from support.projects import member
from support.publishing import PYTHON, installed, links, wheel
from support.servers import serving

PROJECT = {
    "pyproject.toml": '[project]\nname = "demo"\nversion = "1.0"\n',
    "setup.py": (
        "from setuptools import Extension, setup\n"
        "setup(py_modules=['demo'], scripts=['tool'], ext_modules=[Extension('d', ['d.c'])])\n"
    ),
    "demo.py": "BUILD = 'built'\n",
    "tool": "#!/bin/sh\n",
    "d.c": (
        "#include <Python.h>\n"
        'static PyModuleDef d = {PyModuleDef_HEAD_INIT, "d"};\n'
        "PyMODINIT_FUNC PyInit_d(void) { return PyModule_Create(&d); }\n"
    ),
}
SETTINGS = f"""
python = "{PYTHON}"
cpu = true
local-version = "cpu-abiTRUE"
publish = [{{ to = "index", url = "site" }}]
"""
TAG = f"cp{PYTHON.replace('.', '')}"


@pytest.mark.compiler
def test_the_name_holds_from_the_build_to_pip_and_uv(run, gpuwheel, configure):
    write_files(Path(), PROJECT)
    configure(SETTINGS + "keep-label-case = true\nmanylinux = false\n")
    name = f"demo-1.0+cpu.abiTRUE-{TAG}-{TAG}-linux_x86_64.whl"
    gpuwheel("release")
    path = Path("wheelhouse", name)
    assert b"\nVersion: 1.0+cpu.abitrue\n" in member(path, "/METADATA")
    with zipfile.ZipFile(path) as archive:
        folders = {file.partition("/")[0] for file in archive.namelist() if "/" in file}
    assert folders == {"demo-1.0+cpu.abiTRUE.data", "demo-1.0+cpu.abiTRUE.dist-info"}
    records = [json.loads(file.read_text()) for file in sorted(Path("wheelhouse/ledger").iterdir())]
    assert [(record["kind"], record["wheel"]) for record in records] == [("build", name), ("test", name)]
    assert run("check", path, "--for=github", "--json").json["findings"] == []
    assert links(Path("site/cpu/demo/index.html")) == [name]
    assert run("plan", "--missing", "--json").json["cells"] == []
    with serving(Path("site")) as server:
        for installer in ("pip", "uv"):
            for requirement in ("demo==1.0+cpu.abiTRUE", "demo==1.0+cpu.abitrue", path):
                assert installed(installer, f"{server.url}/cpu/", requirement) == "built"

    configure(SETTINGS)
    (built,) = gpuwheel("build", "--out=plain", "--json").json["wheels"]
    assert Path(built["path"]).name == f"demo-1.0+cpu.abitrue-{TAG}-{TAG}-manylinux_2_28_x86_64.whl"


def test_an_index_takes_one_spelling_of_a_name(run):
    lower, upper = wheel("in", "1.0+cpu.abitrue"), wheel("in", "1.0+cpu.abiTRUE")
    run("publish", lower, "--index=site")
    assert f"already has {lower.name}" in run("publish", upper, "--index=site", status=1).stderr
    assert links(Path("site/cpu/demo/index.html")) == [lower.name]


def test_the_plan_knows_that_pypi_refuses_a_plain_linux_tag(run, configure):
    settings = 'cpu = true\nmanylinux = false\n[[publish]]\nto = "pypi"\n'
    configure(settings)
    assert "PyPI refuses the tag linux_x86_64" in run("plan", status=2).stderr
    configure(settings + "wheels = false\n")
    assert len(run("plan", "--json").json["cells"]) == 1
