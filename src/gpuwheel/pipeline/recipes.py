"""Decides whether one of gpuwheel's recipes applies to a project, and tells the user."""

from gpuwheel.core.events import Emit, Notice
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.model import Settings
from gpuwheel.settings.recipes import find_recipe, is_for_version, keys_in_effect, versions_of


def choose_recipe(name: str, version: str | None, emit: Emit) -> SettingsFile | None:
    """Return the recipe for this version of the package, if there is one."""
    recipe = find_recipe(name)
    if recipe is None:
        return None
    if version and is_for_version(recipe, version):
        return recipe
    this = f"this is {version}" if version else "only a build can tell this one's version"
    emit(Notice(f"not using the recipe for {name}{versions_of(recipe)}, since {this}"))
    return None


def announce_recipe(recipe: SettingsFile, name: str, settings: Settings, emit: Emit) -> None:
    """Say which of the `settings` come from the recipe."""
    keys = keys_in_effect(recipe, settings)
    if keys:
        text = f"the recipe for {name} sets {', '.join(keys)} (--set recipes=false turns it off)"
        emit(Notice(text))
