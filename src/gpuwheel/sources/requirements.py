"""Reads what a project says that it requires, without running any of it."""

import re
from email.parser import HeaderParser
from pathlib import Path

from gpuwheel.sources.project import lookup, read_pyproject, setup_argument, text_of

_FOR_AN_EXTRA = re.compile(r";.*\bextra\s*==")


def build_requirements(folder: Path) -> list[str]:
    """Return the requirements that are installed before the project builds."""
    declared = _texts(lookup(read_pyproject(folder), "build-system", "requires"))
    return declared + setup_argument(folder, "setup_requires")


def run_requirements(folder: Path) -> list[str]:
    """Return the requirements that are installed with the project's wheel, without any extra."""
    requirements = _texts(lookup(read_pyproject(folder), "project", "dependencies"))
    requirements += (
        HeaderParser().parsestr(text_of(folder / "PKG-INFO")).get_all("Requires-Dist", [])
    )
    requirements += setup_argument(folder, "install_requires")
    return [text for text in requirements if not _FOR_AN_EXTRA.search(text)]


def _texts(value: object) -> list[str]:
    if not isinstance(value, list):  # The backend reports this better.
        return []
    return [str(item) for item in value]
