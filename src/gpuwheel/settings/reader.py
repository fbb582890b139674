"""Turns TOML tables into layers of parsed values, and collects every problem on the way."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuwheel.core.errors import UsageError
from gpuwheel.settings import kinds
from gpuwheel.settings.document import find_key, top_level_keys
from gpuwheel.settings.keys import Item, Key, Table, keys_of
from gpuwheel.settings.model import CellSettings, Layer, Override, PackageTable, Settings
from gpuwheel.settings.places import Place
from gpuwheel.settings.selector import Selector


@dataclass(frozen=True)
class Section:
    """What the top level of the settings holds, or what one profile does."""

    layer: Layer
    overrides: list[Override]


class Reader:
    """Reads tables. It goes on after a problem, so check `problems` before using any result."""

    def __init__(self) -> None:
        self.problems: list[UsageError] = []

    def top_level(
        self, table: Mapping[str, Any], place: Place
    ) -> tuple[Section, dict[str, Section]]:
        """Return the settings outside any profile or package, and the profiles by name."""
        table = _without(table, find_key(table, "packages"))
        typed = find_key(table, "profiles")
        base = self._section(_without(table, typed), place)
        if typed is None:
            return base, {}
        return base, self._profiles(table[typed], place / typed)

    def packages(self, table: Mapping[str, Any], place: Place) -> list[PackageTable]:
        """Return the [[packages]] of the top level. A text stands for a table with that source."""
        typed = find_key(table, "packages")
        if typed is None:
            return []
        if table[typed] == []:
            self._report("`packages` is empty", place / typed)
        own_source = find_key(table, "source")
        if own_source:
            fix = "Give each package its own `source`."
            self._report("`source` cannot go with `packages`", place / own_source, fix)
        packages = []
        for value, here in _with_places(table[typed], place / typed):
            if isinstance(value, str):
                packages.append(PackageTable(value.strip(), "", Layer(), (), here))
            else:
                packages.append(self._package(self._table(value, here), here))
        return packages

    def layer(self, table: Mapping[str, Any], place: Place, model: type[Table]) -> Layer:
        """Return the parsed values of a table that may hold the keys of `model`."""
        keys = keys_of(model)
        values: dict[str, Any] = {}
        places: dict[str, Place] = {}
        for typed, value in table.items():
            here = place / typed
            key = keys.get(kinds.normal_key(typed))
            if key is None:
                self._report_unknown_key(typed, here, model)
            elif key.attribute in places:
                self._report(f"`{key.name}` is set twice", here)
            else:
                places[key.attribute] = here
                try:
                    values[key.attribute] = self._value(key, value, here)
                except ValueError as error:
                    self._report(error, here)
        return Layer(values, places)

    def _package(self, table: Mapping[str, Any], place: Place) -> PackageTable:
        name = ""
        typed = find_key(table, "name")
        if typed is not None:
            try:
                name = kinds.PACKAGE_NAME.read(table[typed])
            except ValueError as error:
                self._report(error, place / typed)
        if typed is None and find_key(table, "source") is None:
            fix = 'For example: source = "gsplat==1.5.3"'
            self._report("a package needs `source`", place, fix)
        section = self._section(_without(table, typed), place)
        values = dict(section.layer.values)
        source = values.pop("source", name).strip()
        if "ci" in values:
            fix = "One workflow builds all packages, so move it to the top level."
            self._report("`ci` cannot be set for one package", section.layer.places["ci"], fix)
        layer = Layer(values, section.layer.places)
        return PackageTable(source, name, layer, tuple(section.overrides), place)

    def _profiles(self, value: object, place: Place) -> dict[str, Section]:
        profiles = {}
        for typed, table in self._table(value, place).items():
            name = kinds.normal_name(typed)
            here = place / typed
            if name in profiles:
                self._report(f"the name {name!r} is used twice", here)
            profiles[name] = self._section(self._table(table, here), here)
        return profiles

    def _section(self, table: Mapping[str, Any], place: Place) -> Section:
        typed = find_key(table, "overrides")
        layer = self.layer(_without(table, typed), place, Settings)
        overrides = []
        if typed is not None:
            for value, here in _with_places(table[typed], place / typed):
                overrides.append(self._override(value, here))
        return Section(layer, overrides)

    def _override(self, value: object, place: Place) -> Override:
        table = self._table(value, place)
        typed = find_key(table, "select")
        selector = Selector({})
        if typed is None:
            fix = 'For example: select = { cuda = ">=13" }'
            self._report("an override needs `select`", place, fix)
        else:
            try:
                selector = kinds.SELECTOR.read(table[typed])
            except ValueError as error:
                self._report(error, place / typed)
        return Override(selector, self.layer(_without(table, typed), place, CellSettings))

    def _value(self, key: Key, value: object, place: Place) -> object:
        if key.kind.model:
            value = self._items(value, place, key.kind.model)
        return key.kind.read(value)

    def _items(self, value: object, place: Place, model: type[Item]) -> tuple[Item, ...]:
        items = []
        names = set()
        for table, here in _with_places(value, place):
            item = self._item(table, here, model)
            name = getattr(item, "name", "")
            if name and name in names:
                self._report(f"the name {name!r} is used twice", item.places["name"])
            names.add(name)
            items.append(item)
        return tuple(items)

    def _item(self, table: object, place: Place, model: type[Item]) -> Item:
        problems_before = len(self.problems)
        layer = self.layer(self._table(table, place), place, model)
        item = model(**layer.values, places=layer.places)
        # A key that could not be read has its default, which would only cause false problems.
        if len(self.problems) == problems_before:
            for attribute, message in item.problems():
                self._report(message, layer.places.get(attribute, place))
        return item

    def _table(self, value: object, place: Place) -> Mapping[str, Any]:
        try:
            return kinds.as_table(value)
        except ValueError as error:
            self._report(error, place)
            return {}

    def _report_unknown_key(self, typed: str, place: Place, model: type[Table]) -> None:
        """Report a key that `model` lacks, and say where it belongs if it is a top-level one."""
        name = kinds.normal_key(typed)
        is_top_level = name in top_level_keys()
        if issubclass(model, Item):
            fix = ""
            if is_top_level:
                fix = "A key of the whole matrix goes above the first [...] heading."
            self._report(kinds.unknown("setting", typed, keys_of(model)), place, fix)
        elif not is_top_level:
            self._report(kinds.unknown("setting", typed, top_level_keys()), place)
        elif model is CellSettings:
            fix = (
                "It shapes the whole matrix: "
                "move it above the first [[overrides]], or into a profile."
            )
            self._report(f"`{name}` cannot be set for some cells only", place, fix)
        else:
            self._report(f"`{name}` belongs at the top level, once", place)

    def _report(self, message: object, place: Place, fix: str = "") -> None:
        self.problems.append(UsageError(f"{message} ({place})", fix))


def _without(table: Mapping[str, Any], unwanted: str | None) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != unwanted}


def _with_places(value: object, place: Place) -> list[tuple[object, Place]]:
    """Return each item of a list with its place. Any other value counts as a list of one."""
    if not isinstance(value, list):
        return [(value, place)]
    return [(item, place / index) for index, item in enumerate(value)]
