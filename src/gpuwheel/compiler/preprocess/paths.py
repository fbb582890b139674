"""Replaces the folders of one machine and one run with placeholders that are the same everywhere.

A *placeholder* is a fixed name for a folder, such as /gpuwheel/src. A *stable path* is an absolute
path with placeholders, in which the parts that vary from run to run are replaced as well.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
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

# Build systems make these parts of a folder's name from a random number or the Python version.
_VOLATILE = re.compile(
    rf"(?<={TEMPORARY}/)[^/]+(?=/|$)|(?<=/\.mesonpy-)\w+|(?<=/TryCompile-)\w+|(?<=/cmTC_)\w+"
    r"|(?<=/meson-private/tmp)\w+|(?<![a-z])(?:cpython-|cp|python)3\.?[0-9]+t?"
)


class PathMap:
    """Translates between a cell's real folders and their placeholders."""

    def __init__(self, placeholders: Mapping[Path, str]) -> None:
        self._placeholders = {str(folder): name for folder, name in placeholders.items()}
        # Where several folders share a placeholder, it is translated back to the first of them.
        self._folders: dict[str, str] = {}
        for folder, placeholder in self._placeholders.items():
            self._folders.setdefault(placeholder, folder)
        self._any_folder = _pattern_for(self._placeholders)
        self._any_placeholder = _pattern_for(self._folders)

    @property
    def folders(self) -> list[str]:
        return list(self._placeholders)

    def with_placeholders(self, text: str) -> str:
        """Return `text` with a placeholder for each known folder in it."""
        return self._any_folder.sub(lambda match: self._placeholders[match[0]], text)

    def stable_path(self, path: str, cwd: Path) -> str:
        """Return the name that `path`, which may be relative to `cwd`, has in every run."""
        absolute = os.path.normpath(os.path.join(cwd, path))  # noqa: PTH118
        return _VOLATILE.sub("_", self.with_placeholders(absolute))

    def restore(self, text: str) -> str:
        """Turn the placeholders in a compiler's messages back into real folders."""
        return self._any_placeholder.sub(lambda match: self._folders[match[0]], text)

    def prefix_maps(self, mentioned: Iterable[str] = ()) -> list[str]:
        """Return the flags that make gcc use placeholders in `__FILE__` and debug information.

        -ffile-prefix-map would do both, but gcc lets it win over a project's -fmacro-prefix-map.
        """
        prefixes = self._prefixes(mentioned)
        flags = []
        for kind in ("macro", "debug"):
            for folder, replacement in prefixes:
                flags.append(f"-f{kind}-prefix-map={folder}={replacement}")
        return flags

    def as_in_file_macro(self, paths: Iterable[str], mentioned: Iterable[str]) -> list[str]:
        """Return how `__FILE__` spells each of `paths` under `prefix_maps(mentioned)`."""
        prefixes = self._prefixes(mentioned)
        return [_replace_prefix(path, prefixes) for path in paths]

    def _prefixes(self, mentioned: Iterable[str]) -> list[tuple[str, str]]:
        """Pair the known folders, and the `mentioned` ones that vary by run, with stable paths.

        The longest folder comes last, because gcc takes the last one that matches.
        """
        replacements = dict(self._placeholders)
        for path in mentioned:
            if not path.startswith("/"):
                continue
            folder = Path(path)
            stable = self.stable_path(str(folder), folder)
            if stable != self.with_placeholders(os.path.normpath(folder)):
                replacements[str(folder)] = stable
        return [(folder, replacements[folder]) for folder in sorted(replacements, key=len)]


def _replace_prefix(path: str, prefixes: Sequence[tuple[str, str]]) -> str:
    """Apply the last of `prefixes` that matches, as gcc does."""
    for folder, replacement in reversed(prefixes):
        if path.startswith(folder):
            return replacement + path.removeprefix(folder)
    return path


def _pattern_for(folders: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches the longest of `folders`, but not the start of another name."""
    longest_first = sorted(folders, key=len, reverse=True)
    alternatives = "|".join(map(re.escape, longest_first))
    return re.compile(rf"(?:{alternatives})(?![\w.-])")
