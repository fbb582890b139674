"""Replaces the paths of one machine and one run with labels that are the same everywhere."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

SOURCE = "/gpuwheel/src"
WORK = "/gpuwheel/work"
TEMPORARY = f"{WORK}/tmp"
SITE = "/gpuwheel/site"
PYTHON = "/gpuwheel/python"
GCC = "/gpuwheel/gcc"
CUDA = "/gpuwheel/cuda"
NVIDIA = "/gpuwheel/nvidia"
ROCM = "/gpuwheel/rocm"
CLANG = "/gpuwheel/clang"
PACKAGES = "/gpuwheel/packages"
STAND_INS = "/gpuwheel/stand-ins"

# The parts of a folder's name that build systems make from a random number or the Python version.
_VOLATILE = re.compile(
    rf"(?<={TEMPORARY}/)[^/]+(?=/|$)|(?<=/\.mesonpy-)\w+|(?<=/TryCompile-)\w+|(?<=/cmTC_)\w+"
    r"|(?<=/meson-private/tmp)\w+|(?<![a-z])(?:cpython-|cp|python)3\.?[0-9]+t?"
)


class PathMap:
    def __init__(self, labels: Mapping[Path, str]) -> None:
        self._labels = {str(folder): label for folder, label in labels.items()}
        self._folders = {label: folder for folder, label in reversed(self._labels.items())}
        self._any_folder = _any_of(self._labels)
        self._any_label = _any_of(self._folders)

    @property
    def folders(self) -> list[str]:
        return list(self._labels)

    def with_placeholders(self, text: str) -> str:
        """`text` with a label for each known folder in it."""
        return self._any_folder.sub(lambda match: self._labels[match[0]], text)

    def stable_path(self, path: str, cwd: Path) -> str:
        return _VOLATILE.sub("_", self.with_placeholders(os.path.normpath(os.path.join(cwd, path))))  # noqa: PTH118

    def restore(self, text: str) -> str:
        """Turn the labels in a compiler's messages back into paths."""
        return self._any_label.sub(lambda match: self._folders[match[0]], text)

    def prefix_maps(self, mentioned: Iterable[str] = ()) -> list[str]:
        """The flags that make gcc use labels in `__FILE__` and debug information.

        -ffile-prefix-map would do both, but gcc lets it win over a project's own -fmacro-prefix-map.
        """
        maps = self._maps(mentioned)
        return [
            f"-f{kind}-prefix-map={folder}={label}"
            for kind in ("macro", "debug")
            for folder, label in maps
        ]

    def as_in_file_macro(self, paths: Iterable[str], mentioned: Iterable[str]) -> list[str]:
        """How `__FILE__` spells each of `paths` under `prefix_maps(mentioned)`."""
        maps = self._maps(mentioned)[::-1]
        spellings = []
        for path in paths:
            folder, label = next((pair for pair in maps if path.startswith(pair[0])), ("", ""))
            spellings.append(label + path.removeprefix(folder))
        return spellings

    def _maps(self, mentioned: Iterable[str]) -> list[tuple[str, str]]:
        """The known folders and those `mentioned`, longest last, since gcc takes the last that matches."""
        maps = dict(self._labels)
        for folder in (Path(path) for path in mentioned if path.startswith("/")):
            if (label := self.stable_path(str(folder), folder)) != self.with_placeholders(
                os.path.normpath(folder)
            ):
                maps[str(folder)] = label
        return [(folder, maps[folder]) for folder in sorted(maps, key=len)]


def _any_of(folders: Iterable[str]) -> re.Pattern[str]:
    return re.compile(
        "(?:{})(?![\\w.-])".format("|".join(map(re.escape, sorted(folders, key=len, reverse=True))))
    )
