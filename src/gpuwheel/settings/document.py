"""Parses a settings file as TOML, and finds the table of settings in it."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.settings import kinds
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.keys import keys_of
from gpuwheel.settings.model import Settings
from gpuwheel.settings.places import Place


def top_level_keys() -> list[str]:
    return [*keys_of(Settings), "overrides", "profiles", "packages"]


def find_key(table: Iterable[str], name: str) -> str | None:
    """Return the key `name` as it was typed in `table`, or None if it is not there."""
    for key in table:
        if kinds.normal_key(key) == name:
            return key
    return None


def has_packages(file: SettingsFile) -> bool:
    """Whether the file describes a fleet. This is quicker than loading its settings."""
    table, _ = read_settings_table(file)
    return find_key(table, "packages") is not None


def read_settings_table(file: SettingsFile) -> tuple[Mapping[str, Any], Place]:
    """Return a file's settings and their place.

    They are in [tool.gpuwheel] if there is one. Otherwise they are the whole file, unless that is a
    pyproject.toml.
    """
    name, text = file.name, file.text
    try:
        document = tomllib.loads(text, parse_float=str)  # As a float, 3.10 would become 3.1.
    except (ValueError, RecursionError) as error:  # The parser has limits besides its syntax.
        hint = _syntax_hint(text, str(error))
        raise UsageError(f"{name} is not valid TOML: {error}", hint) from None

    place = Place(name, text)
    tools = document.get("tool")
    if not isinstance(tools, dict):
        tools = {}
    typed = find_key(tools, "gpuwheel")
    if typed is None:
        _refuse_misspelled_table(tools, place)
        if file.is_pyproject:
            return {}, place
        return document, place

    table = tools[typed]
    if not isinstance(table, dict):
        raise UsageError(
            f"expected a table ({place / 'tool' / typed})",
            "Start the settings with [tool.gpuwheel].",
        )
    _refuse_keys_outside(document, place)
    return table, Place(name, text, ("tool", typed))


def _syntax_hint(text: str, message: str) -> str:
    """Describe the position that the parser's message names.

    Pasted text often has a character there that only looks right, such as a curly quote.
    """
    position = re.search(r"at line (\d+), column (\d+)", message)
    if not position:
        return ""
    line = text.split("\n")[int(position[1]) - 1]
    column = int(position[2])
    character = line[column - 1 : column]
    if character == "\r":
        return "Its lines end with CR alone. Save it with LF or CRLF."
    if not character.isascii():
        description = f"U+{ord(character):04X} {unicodedata.name(character, '')}"
        return f"The character there is {description}. Retype it in ASCII."
    return f"The line is: {line[:200]}"


def _refuse_misspelled_table(tools: Iterable[str], place: Place) -> None:
    for name in tools:
        if not name.lower().startswith("g"):
            continue
        import difflib  # It is slow to import, and most files never get here.

        if difflib.get_close_matches(name.lower(), ["gpuwheel"], cutoff=0.85):
            raise UsageError(
                f"unknown table [tool.{name}]; did you mean [tool.gpuwheel]? "
                f"({place / 'tool' / name})"
            )


def _refuse_keys_outside(document: Iterable[str], place: Place) -> None:
    """Refuse settings beside [tool.gpuwheel], such as a later [[overrides]]. They would be lost."""
    fix = (
        "Move it below that heading; a table's own heading starts the same way: "
        "[[tool.gpuwheel.overrides]]."
    )
    problems = []
    for key in document:
        if kinds.normal_key(key) in top_level_keys():
            problems.append(UsageError(f"`{key}` is outside [tool.gpuwheel] ({place / key})", fix))
    if problems:
        raise SettingsError(problems)
