"""Finds the settings that gpuwheel ships for one package, for what no mechanism can know.

A recipe is a file in core/data/recipes, named after its package. It has `versions`, which says
which releases it is for, and ordinary settings. A comment gives the reason for each.
"""

from pathlib import Path

from gpuwheel.settings.document import read_settings_table
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.keys import keys_of
from gpuwheel.settings.model import CellSettings, Layer, Settings
from gpuwheel.settings.reader import Reader

FOLDER = Path(__file__).parents[1] / "core" / "data" / "recipes"


def find_recipe(name: str) -> SettingsFile | None:
    """Return the recipe for the package of this normalised name, whatever its version."""
    file = FOLDER / f"{name}.toml"
    if not name or not file.is_file():
        return None
    return SettingsFile.read(file, f"recipes/{file.name}")


def versions_of(recipe: SettingsFile) -> str:
    """Return the versions that the recipe is for, as a specifier such as ">=2,<3"."""
    table, _ = read_settings_table(recipe)
    return str(table["versions"])


def is_for_version(recipe: SettingsFile, version: str) -> bool:
    from packaging.specifiers import SpecifierSet  # It is slow to import.

    return SpecifierSet(versions_of(recipe)).contains(version, prereleases=True)


def recipe_layer(recipe: SettingsFile, reader: Reader) -> Layer:
    """Return the recipe's settings. It may have those of a cell, and cannot shape the matrix."""
    table, place = read_settings_table(recipe)
    settings = {key: value for key, value in table.items() if key != "versions"}
    return reader.layer(settings, place, CellSettings)


def keys_in_effect(recipe: SettingsFile, settings: Settings) -> list[str]:
    """Return the keys of the recipe that the user's own settings have not replaced."""
    layer = recipe_layer(recipe, Reader())
    keys = []
    for key in keys_of(CellSettings).values():
        if key.attribute not in layer.values:
            continue
        value, final = layer.values[key.attribute], getattr(settings, key.attribute)
        if isinstance(value, dict):
            keys += [f"{key.name}.{name}" for name in value if final[name] == value[name]]
        elif final == value:
            keys.append(key.name)
    return keys
