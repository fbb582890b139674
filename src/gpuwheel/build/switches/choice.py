"""Lists a project's switches, and picks those that are clearly the ones for its GPU code."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from gpuwheel.build.switches.cmake import cmake_switches
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.meson import meson_switches
from gpuwheel.build.switches.scripts import variable_switches
from gpuwheel.build.switches.switch import Role, Switch
from gpuwheel.core.compat import read_data
from gpuwheel.sources.project import lookup

_BACKEND_TABLES = ("scikit-build", "meson-python", "py-build-cmake")


def find_switches(files: ProjectFiles, toolkit: str) -> list[Switch]:
    """Return the switches for a cell of "cuda" or "rocm", with the likeliest first."""
    found = [
        *variable_switches(files, toolkit),
        *cmake_switches(files, toolkit),
        *meson_switches(files, toolkit),
    ]
    always_set = read_data("switches")[toolkit]
    by_name: dict[tuple[str, str], Switch] = {}
    # Of several declarations of one name, the outermost counts, and then one that is off.
    for switch in sorted(found, key=lambda switch: (len(_scope(switch).parts), switch.is_on)):
        is_variable = switch.kind == "variable" or files.scripts_mention(_word(switch.name))
        if not (is_variable and switch.name in always_set):
            by_name.setdefault((switch.kind, switch.name), switch)
    direct = _without_passed_on(list(by_name.values()), files)
    switches = [_checked_against_sources(switch, files) for switch in direct]
    return sorted(switches, key=lambda switch: (switch.role is Role.DETAIL, _order(switch)))


def _order(switch: Switch) -> tuple[int, Role]:
    return len(_scope(switch).parts), switch.role


def _scope(switch: Switch) -> PurePosixPath:
    """Return the folder whose code the switch is about."""
    if switch.kind == "variable" and switch.file.suffix not in (".txt", ".cmake"):
        return PurePosixPath()
    folder = switch.file.parent
    if switch.file.suffix == ".cmake":
        for parent in (folder, *folder.parents):
            if parent.name.lower() == "cmake":
                return parent.parent
    return folder


def _without_passed_on(switches: list[Switch], files: ProjectFiles) -> list[Switch]:
    """Leave out the options that the project itself sets, where a variable tells it to."""
    variables = [switch for switch in switches if switch.kind == "variable"]
    if all(variable.role >= Role.EXTENSIONS for variable in variables):
        return switches
    result = []
    for switch in switches:
        is_named = files.scripts_mention(_word(switch.name)) or _is_in_pyproject(switch.name, files)
        has_twin = any(variable.name == switch.name for variable in variables)
        if switch in variables or not (is_named or has_twin):
            result.append(switch)
    return result


def _checked_against_sources(switch: Switch, files: ProjectFiles) -> Switch:
    """Make a switch a detail if there is no GPU code that it could be about."""
    is_for_another_api = switch.role is Role.ANY_GPU and not files.gpu_sources
    if is_for_another_api or _is_of_a_library_without_kernels(switch, files):
        return replace(switch, role=Role.DETAIL)
    return switch


def _is_of_a_library_without_kernels(switch: Switch, files: ProjectFiles) -> bool:
    scope = _scope(switch)
    if not re.search(r"(?i)(third|3rd).?party|extern|vendor|deps|subprojects", str(scope)):
        return False
    return not any(source.is_relative_to(scope) for source in files.gpu_sources)


def _word(name: str) -> str:
    """Return a pattern that finds `name` as a whole word, or after -D."""
    return rf"(?:(?<![\w-])|(?<=-D)){re.escape(name)}(?![\w-])"


def _is_in_pyproject(name: str, files: ProjectFiles) -> bool:
    """Whether the project's settings for its backend give the option a value."""
    tables = [lookup(files.pyproject, "tool", table) for table in _BACKEND_TABLES]
    return _is_named_in(name, [repr(tables)])


def _is_named_in(name: str, texts: Collection[str]) -> bool:
    return any(re.search(_word(name), text) for text in texts)


def is_already_set(switch: Switch, files: ProjectFiles, users: Mapping[str, str]) -> bool:
    """Whether the user's variables and backend settings, or the pyproject.toml, give it a value."""
    if switch.name in users:
        return True
    if switch.kind == "variable":
        return _is_named_in(switch.name, users.values())
    return _is_named_in(switch.name, [*users, *users.values()]) or _is_in_pyproject(
        switch.name, files
    )


def clear_switches(switches: Sequence[Switch], already_set: Collection[Switch]) -> list[Switch]:
    """Return what to turn on. That is nothing where a choice is open, or was made by someone else.

    A project may need two switches: one for the toolkit, and one to compile anything at all.
    """
    for_toolkit = [switch for switch in switches if switch.role < Role.EXTENSIONS]
    for_extensions = [switch for switch in switches if switch.role is Role.EXTENSIONS]
    chosen = []
    for group in (for_toolkit, for_extensions):
        best = [switch for switch in group if not any(_outranks(each, switch) for each in group)]
        if len(best) > 1:
            return []
        for switch in best:
            is_decided = any(each.role <= switch.role for each in group if each in already_set)
            if not is_decided and not switch.is_on:
                chosen.append(switch)
    return chosen


def _outranks(switch: Switch, other: Switch) -> bool:
    """Whether `switch` is more clearly the project's own. An outer project sets an inner one's."""
    if _scope(switch) == _scope(other):
        return switch.role < other.role
    return _scope(other).is_relative_to(_scope(switch))
