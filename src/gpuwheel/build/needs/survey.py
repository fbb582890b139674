"""Reads a project's build scripts, and names the NVIDIA libraries that it is sure to need."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwheel.build.needs.cmake import CMakeReader
from gpuwheel.build.needs.includes import outside_headers
from gpuwheel.build.needs.meson import read_meson
from gpuwheel.build.needs.setup_script import SetupReader
from gpuwheel.build.needs.uses import Uses
from gpuwheel.core.libraries import library_linked_as, library_with_header
from gpuwheel.core.versions import Release
from gpuwheel.settings.model import CellSettings
from gpuwheel.sources.files import SourceFiles
from gpuwheel.sources.project import lookup, read_pyproject, text_of

_DEFINE = re.compile(r"""-D\s*(\w+)(?::\w+)?=["']?([^\s;"']*)""")


@dataclass(frozen=True)
class Needs:
    """The names of the libraries that a project needs, as `cuda-libraries` has them."""

    linked: frozenset[str]
    static: frozenset[str]  # It links these as static libraries.
    included: frozenset[str]


def survey(files: SourceFiles, folder: Path, settings: CellSettings, toolkit: Release) -> Needs:
    """Return what the project in `folder` needs, when it is built with these settings."""
    uses = Uses()
    pyproject = read_pyproject(folder)
    backend = str(lookup(pyproject, "build-system", "build-backend"))
    setup_py = text_of(folder / "setup.py")
    if backend.startswith("mesonpy"):
        read_meson(files, folder, uses)
    elif backend.startswith("scikit_build_core.build"):
        options = lookup(pyproject, "tool", "scikit-build", "cmake")
        top = folder / str(lookup(options, "source-dir") or "")
        CMakeReader(files, _defines(options, settings), uses).read_project(top, toolkit)
    else:
        SetupReader(files, folder, uses).read()
        if re.search(r"(?i)cmake|skbuild", setup_py):
            # The script may pass any of its own -D flags, with any value.
            own = dict.fromkeys(re.findall(r"-D(\w+)", setup_py), "?")
            own = {name: value for name, value in own.items() if not name.endswith("CUDA")}
            reader = CMakeReader(files, own | _defines(None, settings), uses)
            reader.read_project(folder, toolkit)
    return _needs(files, uses)


def _needs(files: SourceFiles, uses: Uses) -> Needs:
    linked, static, included = set(), set(), set()
    for name in uses.links:
        library = library_linked_as(name)
        if library and not files.ending_with(f"lib{name}.so") + files.ending_with(f"lib{name}.a"):
            linked.add(library.name)
            if name.endswith("_static"):
                static.add(library.name)
    for header in outside_headers(files, uses.sources):
        library = library_with_header(header)
        if library:
            included.add(library.name)
    return Needs(frozenset(linked), frozenset(static), frozenset(included))


def _defines(options: Any, settings: CellSettings) -> dict[str, str]:
    """Return CMake's -D flags, from scikit-build-core's `options` and then from the settings."""
    defines = dict(_DEFINE.findall(str(lookup(options, "args") or "").replace(",", " ")))
    own = lookup(options, "define")
    if isinstance(own, Mapping):
        defines |= {name: str(value) for name, value in own.items()}
    for name in ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS"):
        if name in settings.environment:
            defines |= _DEFINE.findall(settings.environment[name].text)
    for key, templates in settings.config_settings.items():
        for template in templates:
            if "cmake.define." in key:
                defines[key.rpartition(".")[2]] = template.text
            else:
                defines |= _DEFINE.findall(template.text)
    return defines
