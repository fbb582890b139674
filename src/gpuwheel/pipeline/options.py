"""The options that several commands share. Each field holds the flag of the same name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from gpuwheel.core.errors import UsageError
from gpuwheel.settings.assignments import read_assignments
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.kinds import normal_name
from gpuwheel.settings.loader import load_settings
from gpuwheel.settings.model import Settings

WHEELHOUSE = Path("wheelhouse")  # The default folder for wheels.

_Text = TypeVar("_Text")
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class ProjectOptions:
    """Which projects to work on, with which settings, and the flags that override them."""

    sources: tuple[str, ...] = ()
    requirement: tuple[Path, ...] = ()
    config: Path | None = None
    profile: str | None = None
    python: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    cuda: tuple[str, ...] = ()
    rocm: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    combine: bool = False
    assignments: tuple[str, ...] = ()  # These are from --set.

    @property
    def source(self) -> str | None:
        """The SOURCE of a command that works on one project."""
        return self.sources[0] if self.sources else None

    def overrides(self) -> list[tuple[str, str, object]]:
        """Return each overriding flag that was given, with the key that it sets and its value."""
        axes = [
            ("--python", "python", self.python),
            ("--torch", "torch", self.torch),
            ("--cuda", "cuda", self.cuda),
            ("--rocm", "rocm", self.rocm),
            ("--arch", "archs", self.arch),
        ]
        overrides: list[tuple[str, str, object]] = []
        for key, assigned in read_assignments(self.assignments).items():
            overrides.append(("--set", key, assigned))
        for flag, key, values in axes:
            if values:
                overrides.append((flag, key, list(values)))
        if self.combine:
            overrides.append(("--combine", "combine", True))
        for assignment in self.env:
            name, equals, value = assignment.partition("=")
            if not equals:
                raise UsageError(f"--env takes KEY=VALUE, not {assignment!r}")
            overrides.append(("--env", "environment", {name: value}))
        return overrides

    def load(
        self,
        file: SettingsFile | Path | None,
        package: int | None = None,
        recipe: SettingsFile | None = None,
    ) -> Settings:
        """Return the settings in `file`, with the profile and the flags applied."""
        profile, flags = self.profile or None, self.overrides()
        return load_settings(file, profile, flags, package=package, recipe=recipe)

    def without_recipes(self) -> Self:
        """Return the options with recipes turned off, unless --set turns them on."""
        return replace(self, assignments=("recipes=false", *self.assignments))

    def overridden_keys(self) -> set[str]:
        """Return the keys of the settings that a flag sets."""
        return {key for _, key, _ in self.overrides()}


@dataclass(frozen=True)
class CellOptions:
    """Which cells of the matrix to take, and whether anything may be downloaded for them."""

    only: tuple[str, ...] = ()
    shard: str | None = None
    strict: bool = False
    match: str | None = None
    offline: bool = False


@dataclass(frozen=True)
class CompileOptions:
    """How `build` and `exec` use the machine and the compile cache."""

    cache_size: str
    cache_dir: Path | None = None
    no_cache: bool = False
    verify_cache: bool = False
    explain: bool = False
    jobs: int | None = None
    memory: str | None = None
    time_limit: str | None = None
    shared_cache: str | None = None
    shared_cache_write: bool = False
    cluster: str | None = None


def listed(given: Iterable[str]) -> list[str]:
    """Return the words of a flag that may be repeated, or hold several with commas between them."""
    words = []
    for text in given:
        for word in text.split(","):
            words.append(normal_name(word.strip()))
    return words


def parsed(flag: str, parse: Callable[[_Text], _Value], text: _Text) -> _Value:
    """Return `parse(text)`, and turn its ValueError into an error that names the flag."""
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{error} ({flag})") from None
