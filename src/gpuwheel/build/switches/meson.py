"""Finds the switches among a project's meson options."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.switch import (
    Role,
    Switch,
    meaning_of,
    role_by_description,
    selects_toolkit,
)

_STRING = r"'''.*?'''|'(?:\\.|[^'\\])*'"
_COMMENT = re.compile(rf"(?s)({_STRING})|#[^\n]*")
_OPTION = re.compile(rf"(?s)\boption\s*\(\s*'([\w-]+)'((?:{_STRING}|[^')])*)\)")
_KEYWORD = re.compile(rf"(?s)(\w+)\s*:\s*({_STRING}|\[.*?\]|\w+)")
# These are each type's values for off and for on.
_VALUES = {"boolean": ("false", "true"), "feature": ("disabled", "enabled")}


def meson_switches(files: ProjectFiles, toolkit: str) -> Iterator[Switch]:
    """Yield the switches of the project and of its subprojects, if meson-python builds it."""
    if files.backend != "mesonpy":
        return
    for path in files.paths:
        if path.name not in ("meson.options", "meson_options.txt"):
            continue
        if files.top / path.parent == files.folder:
            yield from _switches_in(files.text(path), path, "", toolkit)
        elif path.parent.parent.name == "subprojects":
            yield from _switches_in(files.text(path), path, f"{path.parent.name}:", toolkit)


def _switches_in(text: str, path: PurePosixPath, prefix: str, toolkit: str) -> Iterator[Switch]:
    for name, arguments in _OPTION.findall(_COMMENT.sub(r"\1", text)):
        keywords = {key: value.strip("'") for key, value in _KEYWORD.findall(arguments)}
        kind = keywords.get("type", "")
        for choice in re.findall(r"\w+", keywords.get("choices", "")):
            if kind == "combo" and selects_toolkit(name, choice, toolkit):
                is_on = keywords.get("value") == choice
                yield Switch("meson", prefix + name, choice, path, Role.BACKEND, is_on)

        meaning = meaning_of(name, toolkit)
        if kind not in _VALUES or not meaning or meaning.role is Role.EXTENSIONS:
            continue
        off, on = _VALUES[kind]
        role = role_by_description(meaning.role, keywords.get("description", ""))
        is_true = keywords.get("value", "true") == on  # A feature's default is auto.
        if not meaning.is_inverted:
            yield Switch("meson", prefix + name, on, path, role, is_on=is_true)
        elif is_true:
            yield Switch("meson", prefix + name, off, path, role)
