"""What a project says about itself, read without running any of it."""

import configparser
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python


@dataclass(frozen=True)
class Project:
    name: str = ""
    version: str | None = None
    requires_python: SpecifierSet | None = None
    abi3: bool | Python = False  # a Python: from that one on
    needs_torch: bool = False


def project_folder(root: Path, subdirectory: str) -> Path:
    folder = (root / subdirectory).resolve()
    if not folder.is_relative_to(root.resolve()) or not folder.is_dir():
        raise UsageError(f"the source has no subdirectory {subdirectory!r}")
    return folder


def read_project(folder: Path) -> Project:
    try:
        pyproject = tomllib.loads(_text(folder / "pyproject.toml"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{folder / 'pyproject.toml'} is not valid TOML: {error}") from None
    info = HeaderParser().parsestr(_text(folder / "PKG-INFO"))
    requires_python = None
    with suppress(InvalidSpecifier):  # the backend reports this better
        text = _get(pyproject, "project", "requires-python") or info["Requires-Python"]
        requires_python = SpecifierSet(str(text)) if text else None
    return Project(
        name=canonicalize_name(str(_get(pyproject, "project", "name") or info["Name"] or "")),
        version=_get(pyproject, "project", "version") or info["Version"],
        requires_python=requires_python,
        abi3=_abi3(pyproject, folder),
        needs_torch="torch" in map(requirement_name, _get(pyproject, "build-system", "requires") or ()),
    )


def requirement_name(text: str) -> str:
    """The normalised name in a requirement; empty if `text` is not one."""
    try:
        return canonicalize_name(Requirement(str(text)).name)
    except InvalidRequirement:
        return ""


def _abi3(pyproject: dict[str, Any], folder: Path) -> bool | Python:
    setup_cfg = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        setup_cfg.read_string(_text(folder / "setup.cfg"))
    tag = str(
        _get(pyproject, "tool", "scikit-build", "wheel", "py-api")
        or _get(pyproject, "tool", "distutils", "bdist_wheel", "py-limited-api")
        or _get(pyproject, "tool", "distutils", "bdist_wheel", "py_limited_api")
        or setup_cfg.get("bdist_wheel", "py_limited_api", fallback="")
    )
    with suppress(ValueError):
        return Python.parse(tag)
    return tag.startswith("py") or _get(pyproject, "tool", "meson-python", "limited-api") is True


def _get(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
