"""Turns the files and folders that a user names into the paths of wheels."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.errors import UsageError


def find_wheels(given: Sequence[Path]) -> list[Path]:
    """Return each file in `given`, and the wheels in each folder, without duplicates."""
    wheels: list[Path] = []
    for path in given:
        if not path.exists():
            raise UsageError(f"{path} does not exist")
        found = sorted(path.glob("*.whl")) if path.is_dir() else [path]
        if not found:
            raise UsageError(f"{path} holds no wheels")
        if not all(wheel.is_file() and os.access(wheel, os.R_OK) for wheel in found):
            raise UsageError(f"{path} cannot be read")
        wheels += found
    return list(dict.fromkeys(wheels))
