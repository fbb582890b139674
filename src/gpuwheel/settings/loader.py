"""Combines a settings file, a profile and flags into Settings, and reports all problems at once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.files import shown_path
from gpuwheel.settings import kinds
from gpuwheel.settings.document import read_settings_table
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.keys import keys_of
from gpuwheel.settings.model import CellSettings, Layer, Override, Settings
from gpuwheel.settings.places import Place
from gpuwheel.settings.reader import Reader
from gpuwheel.settings.recipes import recipe_layer
from gpuwheel.settings.selector import Selector

# These attributes change the number of cells. A profile or flag that sets one lifts `expect-cells`.
_SHAPES_MATRIX = {
    "python",
    "torch",
    "cuda",
    "rocm",
    "cpu",
    "cxx11_abi",
    "platforms",
    "abi3",
    "stable_abi",
    "exclude",
    "only",
    "reduce",
}


def find_settings_file(folder: Path) -> Path | None:
    """Return the folder's gpuwheel.toml, or its pyproject.toml if that has [tool.gpuwheel]."""
    own = folder / "gpuwheel.toml"
    pyproject = folder / "pyproject.toml"
    if pyproject.is_file():
        _, place = read_settings_table(SettingsFile.read(pyproject))
        if place.table and own.is_file():
            raise UsageError(
                f"both {shown_path(own)} and {shown_path(pyproject)} hold settings",
                "Keep one, or choose with --config.",
            )
        if place.table:
            return pyproject
    if own.is_file():
        return own
    return None


def load_settings(
    file: Path | SettingsFile | None,
    profile: str | None = None,
    flags: Sequence[tuple[str, str, object]] = (),
    *,
    shown: str = "",
    package: int | None = None,
    recipe: SettingsFile | None = None,
) -> Settings:
    """Return the settings in `file`, changed by `profile`, by `package` and then by `flags`.

    Each flag is given as its name, its key and its value. `package` is an index into the file's
    [[packages]]. Everything else wins over `recipe`. `shown` is the file's name in messages.
    """
    if isinstance(file, Path):
        file = SettingsFile.read(file, shown)
    if file:
        table, place = read_settings_table(file)
    else:
        table, place = {}, Place("no settings file")
    reader = Reader()
    base, profiles = reader.top_level(table, place)
    packages = reader.packages(table, place)
    layers = [base.layer]
    overrides = list(base.overrides)
    if recipe:
        layers.insert(0, recipe_layer(recipe, reader))

    if profile is not None:
        profile = kinds.normal_name(profile)
        if profile in profiles:
            layers.append(profiles[profile].layer)
            overrides += profiles[profile].overrides
        else:
            reader.problems.append(_unknown_profile(profile, list(profiles)))

    if package is not None:
        own = packages[package]
        layers.append(own.layer)
        if overrides:  # A package's values also win over the overrides of the whole fleet.
            overrides.append(Override(Selector({}), _of_cells(own.layer)))
        overrides += own.overrides

    for flag, key, value in flags:
        layer = reader.layer({key: value}, Place(flag), Settings)
        layers.append(layer)
        if key in keys_of(CellSettings):  # A flag also wins over the overrides.
            overrides.append(Override(Selector({}), layer))
    if reader.problems:
        raise SettingsError(reader.problems)

    settings = Settings(
        overrides=tuple(overrides),
        packages=tuple(packages),
        profiles=tuple(profiles),
        recipe=recipe,
    )
    for layer in layers:
        if _SHAPES_MATRIX & layer.values.keys():
            settings = replace(settings, expect_cells=None)
        settings = settings.under(layer)
    return settings


def _of_cells(layer: Layer) -> Layer:
    """Return the part of a layer that may differ from cell to cell."""
    attributes = {key.attribute for key in keys_of(CellSettings).values()} & layer.values.keys()
    values = {name: layer.values[name] for name in attributes}
    return Layer(values, {name: layer.places[name] for name in attributes})


def _unknown_profile(profile: str, known: Sequence[str]) -> UsageError:
    message = kinds.unknown("profile", profile, known)
    if known:
        return UsageError(message, f"The settings have: {', '.join(known)}.")
    return UsageError(message, f"Add a [profiles.{profile}] table.")
