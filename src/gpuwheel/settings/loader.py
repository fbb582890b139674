"""Reads a settings file, a profile and flags into Settings, reporting every problem at once."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.files import shown_path
from gpuwheel.settings import kinds
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.keys import Item, Table, keys_of
from gpuwheel.settings.model import CellSettings, Layer, Override, Settings
from gpuwheel.settings.places import Place
from gpuwheel.settings.selector import Selector

_SHAPES_MATRIX = {
    *("python", "torch", "cuda", "rocm", "cpu", "cxx11_abi", "platforms"),
    *("abi3", "stable_abi", "exclude", "only", "reduce"),
}


def find_settings_file(folder: Path) -> Path | None:
    own, pyproject = folder / "gpuwheel.toml", folder / "pyproject.toml"
    has_table = pyproject.is_file() and _settings_table(SettingsFile.read(pyproject))[1].table
    if own.is_file() and has_table:
        raise UsageError(
            f"both {shown_path(own)} and {shown_path(pyproject)} hold settings",
            "Keep one, or choose with --config.",
        )
    return own if own.is_file() else pyproject if has_table else None


def load_settings(
    file: Path | SettingsFile | None,
    profile: str | None = None,
    flags: Sequence[tuple[str, str, object]] = (),
    *,
    shown: str = "",
) -> Settings:
    """Lay `profile`, and then `flags` (each a flag, its key and its value), over the settings in `file`."""
    if isinstance(file, Path):
        file = SettingsFile.read(file, shown)
    table, place = _settings_table(file) if file else ({}, Place("no settings file"))
    reader = _Reader()
    rest, profiles = reader.take(table, "profiles", place)
    base, overrides = reader.matrix_table(rest, place)
    layers = [base]

    known = reader.profiles(*profiles) if profiles else {}
    profile = profile and kinds.normal_name(profile)
    if profile in known:
        layers.append(known[profile][0])
        overrides += known[profile][1]
    elif profile is not None:
        have = (
            f"The settings have: {', '.join(known)}."
            if known
            else f"Add a [profiles.{profile}] table."
        )
        reader.problems.append(UsageError(kinds.unknown("profile", profile, known), have))

    for flag, key, value in flags:
        layers.append(layer := reader.layer({key: value}, Place(flag), Settings))
        if key in keys_of(CellSettings):  # a flag also wins over the overrides
            overrides.append(Override(Selector({}), layer))
    if reader.problems:
        raise SettingsError(reader.problems)

    settings = Settings(overrides=tuple(overrides), profiles=tuple(known))
    for layer in layers:
        if _SHAPES_MATRIX & layer.values.keys():
            settings = replace(settings, expect_cells=None)
        settings = settings.under(layer)
    return settings


def _settings_table(file: SettingsFile) -> tuple[Mapping[str, Any], Place]:
    name, text = file.name, file.text
    try:
        document = tomllib.loads(text, parse_float=str)  # so that 3.10 never becomes 3.1
    except (ValueError, RecursionError) as error:  # TOMLDecodeError, or a limit of the parser
        raise UsageError(
            f"{name} is not valid TOML: {error}", _what_stands_at(text, str(error))
        ) from None
    place, tool = Place(name, text), document.get("tool")
    typed = (
        next((key for key in tool if kinds.normal_key(key) == "gpuwheel"), None)
        if isinstance(tool, dict)
        else None
    )
    if typed is None:
        _refuse_near_miss(tool if isinstance(tool, dict) else {}, place)
        return {} if file.is_pyproject else document, place
    if not isinstance(table := document["tool"][typed], dict):
        raise UsageError(
            f"expected a table ({place / 'tool' / typed})",
            "Start the settings with [tool.gpuwheel].",
        )
    # With [tool.gpuwheel] at the top of a file, a later [[overrides]] lies outside it and would be lost.
    if stray := [key for key in document if kinds.normal_key(key) in _top_level_keys()]:
        fix = "Move it below that heading; a table's own heading starts the same way: [[tool.gpuwheel.overrides]]."
        raise SettingsError(
            [
                UsageError(f"`{key}` is outside [tool.gpuwheel] ({place / key})", fix)
                for key in stray
            ]
        )
    return table, Place(name, text, ("tool", typed))


def _refuse_near_miss(tools: Iterable[str], place: Place) -> None:
    for name in (name for name in tools if name.lower().startswith("g")):
        import difflib  # slow to import

        if difflib.get_close_matches(name.lower(), ["gpuwheel"], cutoff=0.85):
            raise UsageError(
                f"unknown table [tool.{name}]; did you mean [tool.gpuwheel]? ({place / 'tool' / name})"
            )


def _what_stands_at(text: str, complaint: str) -> str:
    """Show the place that the parser names. Pasted text often has a character there that looks right."""
    if not (match := re.search(r"at line (\d+), column (\d+)", complaint)):
        return ""
    line = text.split("\n")[int(match[1]) - 1]
    character = line[int(match[2]) - 1 :][:1]
    if character == "\r":
        return "Its lines end with CR alone. Save it with LF or CRLF."
    if not character.isascii():
        import unicodedata

        return f"The character there is U+{ord(character):04X} {unicodedata.name(character, '')}. Retype it in ASCII."
    return f"The line is: {line[:200]}"


def _top_level_keys() -> list[str]:
    return [*keys_of(Settings), "overrides", "profiles"]


class _Reader:
    def __init__(self) -> None:
        self.problems: list[UsageError] = []

    def _report(self, message: object, place: Place, fix: str = "") -> None:
        self.problems.append(UsageError(f"{message} ({place})", fix))

    def _table(self, value: object, place: Place) -> Mapping[str, Any]:
        try:
            return kinds.as_table(value)
        except ValueError as error:
            self._report(error, place)
            return {}

    def take(
        self, table: Mapping[str, Any], name: str, place: Place
    ) -> tuple[dict[str, Any], tuple[object, Place] | None]:
        """Split the key `name`, however it is spelt, from the rest of `table`."""
        typed = next((key for key in table if kinds.normal_key(key) == name), None)
        rest = {key: value for key, value in table.items() if key != typed}
        return rest, None if typed is None else (table[typed], place / typed)

    def profiles(self, value: object, place: Place) -> dict[str, tuple[Layer, list[Override]]]:
        profiles = {}
        for typed, table in self._table(value, place).items():
            name, here = kinds.normal_name(typed), place / typed
            if name in profiles:
                self._report(f"the name {name!r} is used twice", here)
            profiles[name] = self.matrix_table(self._table(table, here), here)
        return profiles

    def matrix_table(self, table: Mapping[str, Any], place: Place) -> tuple[Layer, list[Override]]:
        rest, found = self.take(table, "overrides", place)
        layer = self.layer(rest, place, Settings)
        if found is None:
            return layer, []
        value, place = found
        if not isinstance(value, list):
            return layer, [self._override(value, place)]
        return layer, [self._override(item, place / index) for index, item in enumerate(value)]

    def _override(self, value: object, place: Place) -> Override:
        rest, found = self.take(self._table(value, place), "select", place)
        selector = Selector({})
        if found is None:
            self._report(
                "an override needs `select`", place, 'For example: select = { cuda = ">=13" }'
            )
        else:
            try:
                selector = kinds.SELECTOR.read(found[0])
            except ValueError as error:
                self._report(error, found[1])
        return Override(selector, self.layer(rest, place, CellSettings))

    def _items(self, value: object, place: Place, model: type[Item]) -> tuple[Item, ...]:
        items: list[Item] = []
        for index, table in enumerate(kinds.as_list(value)):
            here, problems_before = (
                place / index if isinstance(value, list) else place,
                len(self.problems),
            )
            layer = self.layer(self._table(table, here), here, model)
            item = model(**layer.values, places=layer.places)
            for attribute, message in (
                item.problems() if len(self.problems) == problems_before else ()
            ):
                self._report(message, layer.places.get(attribute, here))
            if (name := getattr(item, "name", "")) and name in (
                getattr(other, "name", "") for other in items
            ):
                self._report(f"the name {name!r} is used twice", layer.places["name"])
            items.append(item)
        return tuple(items)

    def layer(self, table: Mapping[str, Any], place: Place, model: type[Table]) -> Layer:
        values: dict[str, Any] = {}
        places: dict[str, Place] = {}
        for typed, value in table.items():
            name, here = kinds.normal_key(typed), place / typed
            if (key := keys_of(model).get(name)) is None:
                if issubclass(model, Item):
                    fix = "A key of the whole matrix goes above the first [...] heading." * (
                        name in _top_level_keys()
                    )
                    self._report(kinds.unknown("setting", typed, keys_of(model)), here, fix)
                elif model is CellSettings and name in _top_level_keys():
                    fix = "It shapes the whole matrix: move it above the first [[overrides]], or into a profile."
                    self._report(f"`{name}` cannot be set for some cells only", here, fix)
                elif name in _top_level_keys():
                    self._report(f"`{name}` belongs at the top level, once", here)
                else:
                    self._report(kinds.unknown("setting", typed, _top_level_keys()), here)
            elif key.attribute in places:
                self._report(f"`{name}` is set twice", here)
            else:
                places[key.attribute] = here
                try:
                    values[key.attribute] = key.kind.read(
                        self._items(value, here, key.kind.model) if key.kind.model else value
                    )
                except ValueError as error:
                    self._report(error, here)
        return Layer(values, places)
