"""What a project says about itself, read without running any of it.

Every `plan` comes through here, so each slow parser is imported only for a project that needs it.
"""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet


@dataclass(frozen=True)
class Project:
    name: str = ""
    version: str | None = None
    requires_python: "SpecifierSet | None" = None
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
    info = _headers(_text(folder / "PKG-INFO"))
    requires = _get(pyproject, "build-system", "requires")
    version = _get(pyproject, "project", "version") or info.get("version")
    return Project(
        name=requirement_name(_get(pyproject, "project", "name") or info.get("name", "")),
        version=version if isinstance(version, str) else None,
        requires_python=_specifier(_get(pyproject, "project", "requires-python") or info.get("requires-python")),
        abi3=_abi3(pyproject, folder),
        needs_torch="torch" in map(requirement_name, requires if isinstance(requires, list) else ()),
    )


def requirement_name(text: str) -> str:
    """The normalised name in a requirement; empty if `text` does not start with one."""
    match = re.match(r"\s*([A-Za-z0-9][A-Za-z0-9._-]*)\s*($|[\[(<>=!~;@])", str(text))
    return re.sub(r"[-_.]+", "-", match[1]).lower() if match else ""


def _headers(text: str) -> dict[str, str]:
    if not text:
        return {}
    from email.parser import HeaderParser

    return {name.lower(): value for name, value in HeaderParser().parsestr(text).items()}


def _specifier(text: object) -> "SpecifierSet | None":
    if not text:
        return None
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    with suppress(InvalidSpecifier):  # the backend reports this better
        return SpecifierSet(str(text))
    return None


def _bdist_wheel_options(setup_cfg: str) -> dict[str, str]:
    if "bdist_wheel" not in setup_cfg:
        return {}
    import configparser

    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        parser.read_string(setup_cfg)
        return dict(parser.items("bdist_wheel"))
    return {}


def _abi3(pyproject: dict[str, Any], folder: Path) -> bool | Python:
    options = _get(pyproject, "tool", "distutils", "bdist_wheel") or _bdist_wheel_options(_text(folder / "setup.cfg"))
    tag = str(
        _get(pyproject, "tool", "scikit-build", "wheel", "py-api")
        or _get(options, "py-limited-api")
        or _get(options, "py_limited_api")
        or ""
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
