"""Runs the module that a shim stands for, and hides the modules that only other builds have."""

import sys
from importlib import machinery

from . import placeholders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .choosing import Table


def run(path: str, namespace: "Table") -> None:
    """Run the chosen build's Python file in the namespace of its placeholder."""
    name = namespace.get("__name__", "")
    if placeholders.is_absent(path):
        raise ModuleNotFoundError(placeholders.absence(path), name=name)
    loader = machinery.SourceFileLoader(name, placeholders.stored_file(path))
    if b"class " in loader.get_data(loader.path):
        # `inspect` and TorchScript look for the source of a class in its module's file.
        import linecache

        lines = linecache.getlines(loader.path)
        file = namespace.get("__file__", placeholders.full_path(path))
        linecache.cache[file] = (len(lines), None, lines, file)
    exec(loader.get_code(name) or "", namespace)


def import_extension(path: str, name: str) -> None:
    """Put an extension module that lies outside any package in the place of its shim."""
    from importlib.util import module_from_spec, spec_from_file_location

    if placeholders.is_absent(path):
        raise ModuleNotFoundError(placeholders.absence(path), name=name)
    origin = placeholders.full_path(path)
    loader = machinery.ExtensionFileLoader(name, origin)
    spec = spec_from_file_location(name, origin, loader=loader)
    assert spec
    shim = sys.modules[name]
    sys.modules[name] = module = module_from_spec(spec)
    loader.exec_module(module)
    # Other threads that are waiting for this import already hold the shim.
    vars(shim).update(vars(module), __spec__=shim.__spec__)


def hide_absent() -> None:
    """Keep importlib from finding the placeholder of a module that only other builds have."""
    find_spec = machinery.FileFinder.find_spec

    def find_present_spec(finder: "Any", name: str, target: "Any" = None) -> "Any":
        spec = find_spec(finder, name, target)
        path = placeholders.path_of(spec and spec.origin)
        if path and placeholders.is_absent(path):
            return None
        return spec

    machinery.FileFinder.find_spec = find_present_spec  # type: ignore
