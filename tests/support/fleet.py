"""Small packages for a fleet, as folders and as sdists on an index."""

import json
import tarfile

from support.files import write_files

# Python 3.12 and the CPU: each package builds in a second or two.
MATRIX = 'python = "3.12"\ncuda = []\ncpu = true\n'

_MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME"};
PyMODINIT_FUNC PyInit_NAME(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module) PyModule_AddIntConstant(module, "number", NUMBER);
  return module;
}
"""


def package(parent, name, *, version="1.0", needs=(), requires=(), number="1", before="", files=None):
    """A C extension whose `number` is a Python expression, which setup.py works out after running `before`."""
    module = name.replace("-", "_")
    pyproject = f"""
        [build-system]
        requires = {json.dumps(["setuptools", *needs])}
        build-backend = "setuptools.build_meta"
        [project]
        name = "{name}"
        version = "{version}"
        dependencies = {json.dumps(list(requires))}
    """
    setup = f"""
        {before}
        from setuptools import Extension, setup
        macros = [("NUMBER", str({number}))]
        setup(packages=[], ext_modules=[Extension("{module}", ["module.c"], define_macros=macros)])
    """
    own = {"pyproject.toml": pyproject, "setup.py": setup, "module.c": _MODULE.replace("NAME", module)}
    return write_files(parent / name, own | (files or {}))


def release_sdist(index, name, version="1.0", **options):
    """Put a package's sdist into a folder that is served as a package index."""
    info = {"PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"}
    folder = package(index.parent / f"sources-{version}", name, version=version, files=info, **options)
    stem = f"{name.replace('-', '_')}-{version}"
    (index / name).mkdir(parents=True, exist_ok=True)
    with tarfile.open(index / name / f"{stem}.tar.gz", "w:gz") as archive:
        archive.add(folder, stem)


def by_name(ran):
    """The entries of a fleet's JSON. The name of a supporting one ends with a plus."""
    return {entry["name"] + "+" * entry["supporting"]: entry for entry in ran.json["packages"]}


def cells_of(ran):
    """The planned cells of each package, without their platform."""
    cells = {}
    for name, entry in by_name(ran).items():
        planned = entry["result"]["cells"] if entry["result"] else []
        cells[name] = [cell["id"].removesuffix("-linux_x86_64") for cell in planned]
    return cells
