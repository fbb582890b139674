"""Explains a module that a build script could not import.

The name of a module is never offered as that of a package, since a stranger may own that name.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.build.advice.scene import FROM_THE_REPOSITORY, Scene
from gpuwheel.core.compat import read_data
from gpuwheel.core.versions import Python
from gpuwheel.sources.project import lookup, read_pyproject, requirement_name, text_of

_NOT_FOR_THE_BUILD = re.compile(r"(?i)(test|example|doc|benchmark)s?|third.?party|build")
_DEEPEST_FOLDER = 2


def why_no_module(name: str, scene: Scene) -> str:
    """Return why the module `name`, which may be dotted, is missing."""
    if "." in name:
        return _why_no_submodule(name, scene)
    removed_in = read_data("packages")["removed-modules"].get(name)
    if removed_in and scene.python.minor >= Python.parse(removed_in).minor:
        return (
            f"Python {removed_in} removed the standard module {name}. "
            "Build for an older Python, or change the import with `patches`."
        )
    package = read_data("packages")["modules"].get(name)
    if package:
        return _add(name, package)
    for folder in scene.files.empty_submodules():
        if requirement_name(folder.name) == requirement_name(name):
            return scene.about_submodule(folder)
    own = _own_module(name, scene)
    if own:
        return _add_folder_of(own, scene)
    if requirement_name(name) in _declared_packages(scene.project):
        return _add(name, requirement_name(name))
    advice = (
        f"The build imports {name}, which is not in the source or in its build requirements. "
        "Look up in the project's instructions which package has it, and add that to "
        "`build-requires`. A package of the same name may be someone else's."
    )
    if scene.is_sdist:
        advice += (
            f" If the module is the project's own, the sdist leaves it out. {FROM_THE_REPOSITORY}"
        )
    return advice


def _add(name: str, package: str) -> str:
    return f'The build imports {name} without declaring it. Add it: build-requires = ["{package}"]'


def _add_folder_of(own: Path, scene: Scene) -> str:
    path = scene.as_template(own.parent)
    return (
        f"{scene.shown(own)} is the project's own, but a PEP 517 build does not import from "
        f'its folder. Add that: environment = {{ PYTHONPATH = "{path}" }}'
    )


def _why_no_submodule(name: str, scene: Scene) -> str:
    """Python names a dotted module only if it has found the package above it."""
    top, *below = name.split(".")
    own = _own_module(top, scene)
    if own and (own.joinpath(*below).is_dir() or own.joinpath(*below).with_suffix(".py").is_file()):
        # An installed package of the same name was found instead.
        return _add_folder_of(own, scene)
    if top == "torch":
        return f"This torch has no {name}, so the project is written for another version of torch."
    if name == "numpy.distutils":
        return "NumPy has no numpy.distutils on Python 3.12 and later. Build for an older Python."
    package = read_data("packages")["modules"].get(top)
    if package or any((site / top).is_dir() for site in scene.sites):
        return (
            f"The build has {package or top}, but in a version without {name}. "
            "Ask for the version that the project was written for in `build-requires`."
        )
    if own:
        return (
            f"The build imports the project's own {name}, which is not in the source. If the build "
            "itself makes that module, change the import with `patches`."
        )
    return f"The build has {top}, but that has no {name}."


def _own_module(name: str, scene: Scene) -> Path | None:
    """Return the file or folder of this name that is nearest to the top of the source."""
    found = scene.files.ending_with(f"{name}.py")
    found += [file.parent for file in scene.files.ending_with(f"{name}/__init__.py")]
    if (scene.project / name).is_dir() and any((scene.project / name).glob("*.py")):
        found.append(scene.project / name)  # A package needs no __init__.py.
    importable = []
    for path in found:
        top = scene.project if path.is_relative_to(scene.project) else scene.files.root
        folders = path.relative_to(top).parts[:-1]
        is_submodule = bool(folders) and (path.parent / "__init__.py").is_file()
        is_aside = len(folders) > _DEEPEST_FOLDER or any(map(_NOT_FOR_THE_BUILD.fullmatch, folders))
        if not is_submodule and not is_aside:
            importable.append(path)
    return min(importable, key=lambda path: len(path.parts), default=None)


def _declared_packages(project: Path) -> set[str]:
    """Return the names of the packages that the project itself asks for, for any purpose."""
    lines = list(_requirement_lines(project))
    # If one comes from an address or a path, the index may have another package of that name.
    elsewhere = [line for line in lines if "@" in line]
    elsewhere += lookup(read_pyproject(project), "tool", "uv", "sources") or ()
    return set(map(requirement_name, lines)) - set(map(requirement_name, elsewhere))


def _requirement_lines(project: Path) -> Iterator[str]:
    table = lookup(read_pyproject(project), "project")
    yield from lookup(table, "dependencies") or ()
    for extra in (lookup(table, "optional-dependencies") or {}).values():
        yield from extra
    yield from re.findall(r"(?m)^Requires-Dist:(.*)", text_of(project / "PKG-INFO"))
    for file in (*project.glob("requirements*.txt"), *project.glob("requirements/*.txt")):
        for line in text_of(file).splitlines():
            yield line.partition("#")[0].strip()
