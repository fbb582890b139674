"""The conda packages that a project asks for, beside its toolchain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.core.tree import remove_tree
from gpuwheel.core.versions import Python
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.conda.pip_list import read_pip_list
from gpuwheel.toolchain.provisioned import python_spec
from gpuwheel.toolchain.store import Installed, ToolStore

# The cell decides these, and a second copy would only be in the way.
_THE_CELLS_OWN = re.compile(
    r"python|pip|pytorch|pytorch-(cuda|gpu|cpu)|cudatoolkit|cuda-(toolkit|version)"
)


@dataclass(frozen=True)
class EnvironmentFile:
    specs: Sequence[str] = ()
    requirements: Sequence[str] = ()  # its `pip:` list, with any options
    other_channels: Sequence[str] = ()


def read_environment_file(file: Path, shown: str) -> EnvironmentFile:
    import yaml  # slow to import

    try:
        document = yaml.load(
            file.read_bytes(), yaml.BaseLoader
        )  # which builds only text, lists and tables
    except OSError as error:
        raise UsageError(
            f"cannot read {shown}: {error.strerror}", "Its path is relative to the project."
        ) from None
    except yaml.YAMLError as error:
        raise UsageError(f"{shown} is not valid YAML", str(error)) from None
    entries = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise UsageError(f"{shown} has no list of `dependencies`")
    specs, requirements = [], []
    for entry in entries:
        lines = entry.get("pip") if isinstance(entry, dict) else None
        if isinstance(entry, str):
            specs.append(entry.rpartition("::")[2])
        elif isinstance(lines, list) and all(isinstance(line, str) for line in lines):
            requirements += read_pip_list(lines, file, shown)
        else:
            raise UsageError(
                f"{shown} has an entry that is neither a package nor a `pip` list of requirements: {entry}"
            )
    channels = [
        str(name)
        for name in document.get("channels") or ()
        if name not in ("conda-forge", "nodefaults")
    ]
    kept = [spec for spec in specs if not _THE_CELLS_OWN.fullmatch(re.split(r"[^\w.-]", spec)[0])]
    return EnvironmentFile(kept, requirements, channels)


def provision_packages(store: ToolStore, specs: Sequence[str], python: Python) -> Installed:
    specs = store.locked.get("conda") or sorted(set(specs))

    def install(folder: Path) -> list[str]:
        pins = install_packages(store, folder, specs)
        if not store.locked.get("conda") and any(pin.startswith("python=") for pin in pins):
            remove_tree(
                folder
            )  # some are Python packages, so they must be those for the cell's Python
            pins = install_packages(store, folder, [*specs, python_spec(python)])
        return pins

    return store.provide("conda packages", [specs, python], install)
