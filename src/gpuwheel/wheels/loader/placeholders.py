"""Finds the chosen build's file for a placeholder, and makes import and ctypes load that."""

import os
from importlib import machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .choosing import Table

_SITE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_wheel: "Table" = {}
_build: "Table" = {}
_paths_by_file_name: "dict[str, list[str]]" = {}


def redirect(wheel: "Table", build: "Table") -> None:
    _wheel.update(wheel)
    _build.update(build)
    for path in (*build["files"], *wheel["shims"]):
        _paths_by_file_name.setdefault(os.path.normcase(os.path.basename(path)), []).append(path)
    _redirect_extensions()
    _redirect_ctypes()


def full_path(path: str) -> str:
    return os.path.join(_SITE, *path.split("/"))


def _real(file: str) -> str:
    return os.path.normcase(os.path.realpath(file))


def path_of(file: object) -> str:
    """Return the path in the wheel that `file` is a placeholder for, or else an empty text."""
    if not isinstance(file, (str, bytes, os.PathLike)):
        return ""
    name = os.fsdecode(file)
    for path in _paths_by_file_name.get(os.path.normcase(os.path.basename(name)), ()):
        if _real(name) == _real(full_path(path)):
            return str(_wheel["shims"].get(path, path))
    return ""


def is_absent(path: str) -> bool:
    """Whether only other builds have a file at this path."""
    return _build["files"][path] is None


def absence(path: str) -> str:
    return f"the build {_build['name']} of {_wheel['name']} has no {path}"


def stored_file(path: str) -> str:
    """Return the chosen build's file for a placeholder."""
    if is_absent(path):
        raise FileNotFoundError(2, absence(path), full_path(path))
    return full_path(_build["files"][path])


def _load(path: str, load: "Callable[[str], Any]") -> "Any":
    """Call `load` on the stored file, after loading the libraries that its RPATH cannot name."""
    import ctypes

    try:
        for library in _build["preload"].get(path, ()):
            ctypes.CDLL(full_path(library))
        return load(stored_file(path))
    except (ImportError, OSError) as error:
        if not _build["extra"] or "No such file" not in str(error):
            raise
        needed = f"{_wheel['name']}[{_build['extra']}]"
        advice = f"Its build {_build['name']} needs the packages of {needed}."
        raise type(error)(f"{error}\n{advice}") from None


def _redirect_extensions() -> None:
    create_module = machinery.ExtensionFileLoader.create_module

    def create_chosen_module(loader: "Any", spec: "Any") -> "Any":
        path = path_of(spec.origin)
        if not path:
            return create_module(loader, spec)

        def create(stored: str) -> "Any":
            return create_module(loader, machinery.ModuleSpec(spec.name, loader, origin=stored))

        try:
            module = _load(path, create)
        except OSError as error:
            raise ImportError(str(error), name=spec.name, path=spec.origin) from None
        module.__file__ = spec.origin
        return module

    machinery.ExtensionFileLoader.create_module = create_chosen_module  # type: ignore


def _redirect_ctypes() -> None:
    """Redirect ctypes, and with it torch.ops.load_library."""
    import ctypes

    initialise = ctypes.CDLL.__init__

    def initialise_chosen(library: "Any", name: "Any", *arguments: "Any", **options: "Any") -> None:
        path = path_of(name)
        # The system looks for a name without a folder on its own search path.
        if path and os.path.dirname(name):
            _load(path, lambda stored: initialise(library, stored, *arguments, **options))
        else:
            initialise(library, name, *arguments, **options)

    ctypes.CDLL.__init__ = initialise_chosen  # type: ignore
