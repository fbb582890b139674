"""Reads a project's needs from its files. Nothing is run, so each answer is only a good guess."""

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

from gpuwheel.core.compat import read_data
from gpuwheel.core.errors import UsageError
from gpuwheel.core.libraries import IN_EVERY_TOOLKIT, cuda_libraries
from gpuwheel.core.tree import is_leftover
from gpuwheel.core.versions import Python
from gpuwheel.sources.project import (
    has_project,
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
    r"(?i)\..*|(third|3rd)[-_]?party|extern(al)?|vendor|cutlass"
    r"|(test|example|doc|benchmark|sample)s?"
)
_NATIVE = (".cu", ".cuh", ".hip", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp")
_LARGEST_READ = 2 << 20
# These are the tools of a build itself, which `init` leaves to the project's own declarations.
_NEVER_DECLARED = {"cmake", "packaging", "pip", "setuptools", "wheel"}
_VERSIONS_BY_GIT = re.compile(r"setuptools.scm|use_scm_version|hatch.vcs|versioneer")


@dataclass(frozen=True)
class Traits:
    """What `init` has found out about a project."""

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
    _require_python_project(folder)
    project = read_project(folder)
    pyproject = read_pyproject(folder)
    files = list(_own_files(folder))
    suffixes = {path.suffix for path in files}
    setup = text_of(folder / "setup.py") + text_of(folder / "setup.cfg")
    scripts = setup + _joined(path for path in files if _is_build_script(path))
    native_code = _joined(path for path in files if path.suffix in _NATIVE)
    includes = set(re.findall(r'(?m)^\s*#\s*include\s*[<"]([^>"]+)', native_code))

    def includes_any(*prefixes: str) -> bool:
        return any(name.startswith(prefixes) for name in includes)

    declared = _texts(lookup(pyproject, "build-system", "requires"))
    dependencies = _texts(lookup(pyproject, "project", "dependencies"))
    dependencies += _install_requires(folder, pyproject, setup)
    uses_torch = project.mentions_torch or includes_any("torch/", "ATen/", "c10/")
    tests = _tests_folder(folder)
    return Traits(
        backend=_backend(pyproject),
        requires_python=project.requires_python or _python_requires(setup),
        abi3=project.abi3,
        abi3_is_in_setup_py=project.tag_is_in_setup_py,
        is_abi_none=project.is_abi_none,
        torch=_allowed_torch([*declared, *dependencies]) if uses_torch else None,
        stable_abi=find_stable_abi(folder),
        forces_cxx17=bool(re.search(r"std[=:]c\+\+1[47]", setup)) and "c++20" not in setup,
        has_cuda=".cu" in suffixes or ".cuh" in suffixes or includes_any("cuda"),
        has_hip=".hip" in suffixes or includes_any("hip/"),
        # torch brings the headers of NVIDIA's libraries, so with it only linking counts.
        libraries=_libraries(scripts, set() if uses_torch else includes),
        undeclared=_imported(setup, but=declared),
        tests=tests,
        test_requires=_test_requires(pyproject, folder / tests, dependencies) if tests else (),
        has_submodules=(folder / ".gitmodules").is_file(),
        versions_by_git=bool(_VERSIONS_BY_GIT.search(f"{declared}{setup}")),
    )


def _require_python_project(folder: Path) -> None:
    if has_project(folder):
        return
    inner = [*folder.glob("*/setup.py"), *folder.glob("*/pyproject.toml")]
    if inner:
        fix = f"Did you mean its folder {inner[0].parent.name}?"
    else:
        fix = "For a project without wheels, see docs/guides/native.md."
    message = "this is no Python project: it has neither a pyproject.toml nor a setup.py"
    raise UsageError(message, fix)


def _own_files(folder: Path) -> Iterator[Path]:
    """Yield the project's files, without its tests, vendored libraries and build folders."""
    for parent, children, names in os.walk(folder):
        for name in list(children):
            if _NOT_BUILT.fullmatch(name) or is_leftover(Path(parent, name)):
                children.remove(name)
        children.sort()
        for name in sorted(names):
            yield Path(parent, name)


def _is_build_script(path: Path) -> bool:
    return path.name in ("CMakeLists.txt", "meson.build") or path.suffix == ".cmake"


def _backend(pyproject: dict[str, Any]) -> str:
    module = str(lookup(pyproject, "build-system", "build-backend") or "setuptools")
    package = module.partition(".")[0]
    return _BACKENDS.get(package, package)


def _tests_folder(folder: Path) -> str | None:
    for name in ("tests", "test"):
        if any(folder.glob(f"{name}/**/*test*.py")):
            return name
    return None


def _joined(paths: Iterable[Path]) -> str:
    readable = [path for path in paths if path.is_file() and path.stat().st_size < _LARGEST_READ]
    return "\n".join(map(text_of, readable))


def _texts(value: object) -> list[str]:
    """Return the strings of a TOML list, or nothing if the value is not a list."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, str)]


def _install_requires(folder: Path, pyproject: dict[str, Any], setup: str) -> list[str]:
    """Read the requirements from setup.py, from setup.cfg, or from a requirements.txt in use."""
    variable = re.search(r"install_requires\s*=\s*(\w+)\s*[,)]", setup)
    name = variable[1] if variable else "install_requires"
    listed = re.search(rf"\b{name}\s*(?::[^=\n]+)?=\s*\[(.*?)\]\s*(?:[,\n)]|$)", setup, re.DOTALL)
    if listed:
        return [match[2] for match in re.finditer(r"""(["'])(.+?)\1""", listed[1])]

    setup_cfg = text_of(folder / "setup.cfg")
    block = re.search(r"(?m)^install_requires\s*=(?! *file:)(.*(?:\n[ \t].*)*)", setup_cfg)
    dynamic = lookup(pyproject, "tool", "setuptools", "dynamic", "dependencies")
    if block:
        text = block[1]
    elif "requirements.txt" in f"{setup}{dynamic}":
        text = text_of(folder / "requirements.txt")
    else:
        return []
    return [line.partition("#")[0].strip() for line in text.splitlines()]


def _python_requires(setup: str) -> SpecifierSet | None:
    match = re.search(r"""python_requires\s*=\s*["']?([^"'\n]+)""", setup)
    if not match:
        return None
    return specifier_of(match[1])


def _requirements(texts: Iterable[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def _allowed_torch(texts: Iterable[str]) -> SpecifierSet:
    """Join all unconditional requirements on torch, without builds such as +cu128."""
    specifiers = []
    for requirement in _requirements(texts):
        if requirement.name.lower() == "torch" and not requirement.marker:
            specifiers.append(re.sub(r"\+[\w.]+", "", str(requirement.specifier)))
    return SpecifierSet(",".join(specifiers))


def _libraries(scripts: str, includes: set[str]) -> list[str]:
    """Return NVIDIA's libraries that the project links, or whose header it includes."""
    linked = _linked_libraries(scripts)
    names = []
    for library in cuda_libraries().values():
        if library.name in IN_EVERY_TOOLKIT:
            continue
        is_linked = not linked.isdisjoint({f"lib{library.name}", *map(str.lower, library.files)})
        if is_linked or any(_includes_header(includes, glob) for glob in library.headers):
            names.append(library.name)
    return names


def _includes_header(includes: set[str], glob: str) -> bool:
    return any(fnmatchcase(name, glob) for name in includes)


def _linked_libraries(scripts: str) -> set[str]:
    """Find names such as libcublas, in the spelling of gcc, CMake, setuptools or meson."""
    scripts = re.sub(r"(?m)(^|\s)#.*", "", scripts)
    lists = " ".join(re.findall(r"(?:libraries|modules)\s*[=:]\s*\[(.*?)\]", scripts, re.DOTALL))
    words = [*re.findall(r"(?:\B-l|CUDA::)([\w-]+)", scripts), *re.findall(r"[\w-]+", lists)]
    return {f"lib{word.lower().removesuffix('_static')}" for word in words}


def _imported(code: str, but: Iterable[str]) -> list[str]:
    """Return the well-known packages that `code` imports, except the requirements in `but`."""
    modules = re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", code)
    known = read_data("packages")["modules"]
    packages = {known[name] for name in modules if name in known} - _NEVER_DECLARED
    return sorted(packages - set(map(requirement_name, but)))


def _test_requires(
    pyproject: dict[str, Any], tests: Path, dependencies: Sequence[str]
) -> list[str]:
    """Return pytest, what the project lists for its tests, and what else they import."""
    own = requirement_name(lookup(pyproject, "project", "name") or "")
    listed = []
    for requirement in _requirements(_test_group(pyproject)):
        if requirement_name(requirement.name) not in ("torch", own):
            listed.append(str(requirement))
    if "pytest" not in map(requirement_name, listed):
        listed.insert(0, "pytest")
    return [*listed, *_imported(_joined(tests.rglob("*.py")), but=[*listed, *dependencies])]


def _test_group(pyproject: dict[str, Any]) -> list[str]:
    """Return the first dependency group or extra that is named for tests."""
    groups = lookup(pyproject, "dependency-groups")
    extras = lookup(pyproject, "project", "optional-dependencies")
    for table in (groups, extras):
        for name in ("test", "tests", "testing"):
            requirements = _texts(lookup(table, name))
            if requirements:
                return requirements
    return []
