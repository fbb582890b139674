"""What a project's files show of its needs. None of it is run, so each answer is a good guess."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpuwheel.core.errors import UsageError
from gpuwheel.core.libraries import cuda_libraries
from gpuwheel.core.tree import is_leftover
from gpuwheel.core.versions import Python
from gpuwheel.sources.project import (
    lookup,
    read_project,
    read_pyproject,
    requirement_name,
    specifier_of,
    text_of,
)
from gpuwheel.sources.stable_abi import StableAbi, find_stable_abi

_BACKENDS = {
    "setuptools": "setuptools",
    "scikit_build_core": "scikit-build-core",
    "mesonpy": "meson-python",
}
_NOT_BUILT = re.compile(
    r"(?i)\..*|(third|3rd)[-_]?party|extern(al)?|vendor|cutlass|(test|example|doc|benchmark|sample)s?"
)
_NATIVE = (".cu", ".cuh", ".hip", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp")
_LARGEST_READ = 2 << 20
# Packages that build scripts and tests import without declaring them, and whose names are no guess.
_WELL_KNOWN = {"Cython": "cython", "yaml": "pyyaml", "PIL": "pillow", "sklearn": "scikit-learn"} | {
    name: name
    for name in (
        "numpy",
        "scipy",
        "pybind11",
        "psutil",
        "einops",
        "hypothesis",
        "jinja2",
        "requests",
        "pandas",
    )
}


@dataclass(frozen=True)
class Traits:
    backend: str
    requires_python: SpecifierSet | None
    abi3: bool | Python
    abi3_is_in_setup_py: bool
    is_abi_none: bool
    torch: SpecifierSet | None  # None if it builds without torch
    stable_abi: StableAbi | None
    forces_cxx17: bool
    has_cuda: bool
    has_hip: bool
    libraries: Sequence[str]
    undeclared: Sequence[str]
    tests: str | None  # their folder
    test_requires: Sequence[str]
    has_submodules: bool
    versions_by_git: bool


def read_traits(folder: Path) -> Traits:
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        inner = [
            path.parent.name
            for name in ("setup.py", "pyproject.toml")
            for path in folder.glob(f"*/{name}")
        ]
        fix = (
            f"Did you mean its folder {inner[0]}?"
            if inner
            else "For a project without wheels, see docs/guides/native.md."
        )
        raise UsageError(
            "this is no Python project: it has neither a pyproject.toml nor a setup.py", fix
        )
    project, pyproject, files = (
        read_project(folder),
        read_pyproject(folder),
        list(_own_files(folder)),
    )
    setup = text_of(folder / "setup.py") + text_of(folder / "setup.cfg")
    scripts = setup + _joined(
        p for p in files if p.name in ("CMakeLists.txt", "meson.build") or p.suffix == ".cmake"
    )
    includes = set(
        re.findall(
            r'(?m)^\s*#\s*include\s*[<"]([^>"]+)', _joined(p for p in files if p.suffix in _NATIVE)
        )
    )
    of_torch = {name for name in includes if name.startswith(("torch/", "ATen/", "c10/"))}
    declared = _texts(lookup(pyproject, "build-system", "requires"))
    dependencies = [
        *_texts(lookup(pyproject, "project", "dependencies")),
        *_install_requires(folder, pyproject, setup),
    ]
    backend = str(lookup(pyproject, "build-system", "build-backend") or "setuptools").partition(
        "."
    )[0]
    tests = next(
        (name for name in ("tests", "test") if any(folder.glob(f"{name}/**/*test*.py"))), None
    )
    uses_torch = project.mentions_torch or bool(of_torch)
    return Traits(
        backend=_BACKENDS.get(backend, backend),
        requires_python=project.requires_python or _python_requires(setup),
        abi3=project.abi3,
        abi3_is_in_setup_py=project.tag_is_in_setup_py,
        is_abi_none=project.is_abi_none,
        torch=_allowed_torch([*declared, *dependencies]) if uses_torch else None,
        stable_abi=find_stable_abi(folder),
        forces_cxx17=bool(re.search(r"std[=:]c\+\+1[47]", setup)) and "c++20" not in setup,
        has_cuda=any(path.suffix in (".cu", ".cuh") for path in files)
        or any(n.startswith("cuda") for n in includes),
        has_hip=any(path.suffix == ".hip" for path in files)
        or any(name.startswith("hip/") for name in includes),
        libraries=_libraries(
            scripts, set() if uses_torch else includes
        ),  # torch brings the headers
        undeclared=_imported(setup, but=declared),
        tests=tests,
        test_requires=_test_requires(pyproject, folder / tests, dependencies) if tests else (),
        has_submodules=(folder / ".gitmodules").is_file(),
        versions_by_git=bool(
            re.search(r"setuptools.scm|use_scm_version|hatch.vcs|versioneer", f"{declared}{setup}")
        ),
    )


def _own_files(folder: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(folder):
        children[:] = sorted(
            name
            for name in children
            if not _NOT_BUILT.fullmatch(name) and not is_leftover(Path(parent, name))
        )
        yield from (Path(parent, name) for name in sorted(names))


def _joined(paths: Iterable[Path]) -> str:
    return "\n".join(
        text_of(path) for path in paths if path.is_file() and path.stat().st_size < _LARGEST_READ
    )


def _texts(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def _install_requires(folder: Path, pyproject: dict[str, Any], setup: str) -> list[str]:
    """From a list in setup.py, which may have a name; else from setup.cfg, or a requirements.txt that is read."""
    named = re.search(r"install_requires\s*=\s*(\w+)\s*[,)]", setup)
    name = named[1] if named else "install_requires"
    if listed := re.search(
        rf"\b{name}\s*(?::[^=\n]+)?=\s*\[(.*?)\]\s*(?:[,\n)]|$)", setup, re.DOTALL
    ):
        return [match[2] for match in re.finditer(r"""(["'])(.+?)\1""", listed[1])]
    block = re.search(
        r"(?m)^install_requires\s*=(?! *file:)(.*(?:\n[ \t].*)*)", text_of(folder / "setup.cfg")
    )
    is_read = (
        "requirements.txt"
        in f"{setup}{lookup(pyproject, 'tool', 'setuptools', 'dynamic', 'dependencies')}"
    )
    text = block[1] if block else text_of(folder / "requirements.txt") * is_read
    return [line.partition("#")[0].strip() for line in text.splitlines()]


def _python_requires(setup: str) -> SpecifierSet | None:
    return (
        specifier_of(match[1])
        if (match := re.search(r"""python_requires\s*=\s*["']?([^"'\n]+)""", setup))
        else None
    )


def _requirements(texts: Iterable[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def _allowed_torch(texts: Iterable[str]) -> SpecifierSet:
    found = (r for r in _requirements(texts) if r.name.lower() == "torch" and not r.marker)
    return SpecifierSet(
        re.sub(r"\+[\w.]+", "", ",".join(str(requirement.specifier) for requirement in found))
    )


def _libraries(scripts: str, includes: set[str]) -> list[str]:
    """Those that are linked, in the spelling of gcc, CMake, setuptools or meson, or whose header is included."""
    scripts = re.sub(r"(?m)(^|\s)#.*", "", scripts)
    lists = " ".join(re.findall(r"(?:libraries|modules)\s*[=:]\s*\[(.*?)\]", scripts, re.DOTALL))
    words = [*re.findall(r"(?:\B-l|CUDA::)([\w-]+)", scripts), *re.findall(r"[\w-]+", lists)]
    linked = {f"lib{word.lower().removesuffix('_static')}" for word in words}
    return [
        library.name
        for library in cuda_libraries().values()
        if library.name not in ("cudart", "driver")
        if linked & {f"lib{library.name}", *map(str.lower, library.files)}
        or any(fnmatchcase(name, glob) for name in includes for glob in library.headers)
    ]


def _imported(code: str, but: Iterable[str]) -> list[str]:
    modules = re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", code)
    return sorted(
        {_WELL_KNOWN[name] for name in modules if name in _WELL_KNOWN}
        - set(map(requirement_name, but))
    )


def _test_requires(
    pyproject: dict[str, Any], tests: Path, dependencies: Sequence[str]
) -> list[str]:
    tables = (
        lookup(pyproject, "dependency-groups"),
        lookup(pyproject, "project", "optional-dependencies"),
    )
    groups = (
        _texts(lookup(table, name)) for table in tables for name in ("test", "tests", "testing")
    )
    own = requirement_name(lookup(pyproject, "project", "name") or "")
    listed = [
        str(r)
        for r in _requirements(next(filter(None, groups), ()))
        if requirement_name(r.name) not in ("torch", own)
    ]
    listed = ["pytest"] * ("pytest" not in map(requirement_name, listed)) + listed
    return [*listed, *_imported(_joined(tests.rglob("*.py")), but=[*listed, *dependencies])]
