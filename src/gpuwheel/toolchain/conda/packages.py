"""The conda packages that a project asks for, beside its toolchain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import UsageError
from gpuwheel.core.tree import remove_tree
from gpuwheel.core.versions import Python
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.conda.pip_list import read_pip_list
from gpuwheel.toolchain.python.interpreter import python_spec
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import CondaPackages

# The cell decides these, and a second copy would only be in the way.
_DECIDED_BY_THE_CELL = re.compile(
    r"python|pip|pytorch|pytorch-(cuda|gpu|cpu)|cudatoolkit|cuda-(toolkit|version)"
)


@dataclass(frozen=True)
class EnvironmentFile:
    """What a conda environment file asks for."""

    specs: Sequence[str] = ()
    requirements: Sequence[str] = ()  # This is its `pip:` list, with any options.
    other_channels: Sequence[str] = ()  # gpuwheel ignores these, and uses only conda-forge.


def read_environment_file(file: Path, shown: str) -> EnvironmentFile:
    """Read a conda environment file, which error messages call `shown`."""
    document = _read_yaml(file, shown)
    entries = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise UsageError(f"{shown} has no list of `dependencies`")

    specs, requirements = [], []
    for entry in entries:
        if isinstance(entry, str):
            spec = entry.rpartition("::")[2]  # This drops the channel.
            name = re.split(r"[^\w.-]", spec)[0]
            if not _DECIDED_BY_THE_CELL.fullmatch(name):
                specs.append(spec)
        elif isinstance(entry, dict) and _is_list_of_text(entry.get("pip")):
            requirements += read_pip_list(entry["pip"], file, shown)
        else:
            raise UsageError(
                f"{shown} has an entry that is neither a package "
                f"nor a `pip` list of requirements: {entry}"
            )
    channels = document.get("channels") or ()
    others = [str(name) for name in channels if name not in ("conda-forge", "nodefaults")]
    return EnvironmentFile(specs, requirements, others)


def _read_yaml(file: Path, shown: str) -> Any:
    import yaml  # It is slow to import.

    try:
        # BaseLoader builds only strings, lists and dicts.
        return yaml.load(file.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        message = f"cannot read {shown}: {error.strerror}"
        raise UsageError(message, "Its path is relative to the project.") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{shown} is not valid YAML", str(error)) from None


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def provision_packages(store: ToolStore, specs: Sequence[str], python: Python) -> CondaPackages:
    locked = store.locked.get("conda")
    specs = locked or sorted(set(specs))

    def install(folder: Path) -> list[str]:
        pins = install_packages(store, folder, specs)
        if not locked and any(pin.startswith("python=") for pin in pins):
            # Some are Python packages, so solve again for the cell's Python.
            remove_tree(folder)
            pins = install_packages(store, folder, [*specs, python_spec(python)])
        return pins

    installed = store.provide("conda packages", [specs, python], install)
    return CondaPackages(installed.folder, installed.pins)
