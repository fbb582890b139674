"""Makes `open` and pkgutil read the chosen build's data file in place of a placeholder."""

import builtins
import io
import os
import sys
from importlib import machinery

from . import placeholders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _for_reading(file: "Any") -> "Any":
    """Return the file to open in place of `file`. A Python shim runs the right file itself."""
    path = placeholders.path_of(file)
    if path and not os.fsdecode(file).endswith(".py"):
        return placeholders.stored_file(path)
    return file


class _Open:
    """Stands for `open`. A function would become a method where a class holds it."""

    def __init__(self, original: "Callable[..., Any]") -> None:
        self.__wrapped__ = original
        self.__name__ = self.__qualname__ = "open"
        self.__module__ = "builtins"
        self.__doc__ = original.__doc__

    def __call__(self, file: "Any", *arguments: "Any", **options: "Any") -> "Any":
        chosen = _for_reading(file)
        if chosen is not file:
            options.pop("opener", None)  # That of Python 3.9's pathlib opens the placeholder.
        return self.__wrapped__(chosen, *arguments, **options)

    def __reduce__(self) -> str:
        return "open"


def redirect() -> None:
    if builtins.open.__module__ == "io":
        builtins.open.__module__ = "_io"  # pickle must still find the original by its name.
    builtins.open = io.open = _Open(builtins.open)
    # Python 3.10's pathlib keeps the `open` that it saw first.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if accessor and sys.version_info[:2] == (3, 10):
        accessor.open = io.open

    get_data = machinery.SourceFileLoader.get_data  # pkgutil.get_data calls this.

    def get_chosen_data(loader: "Any", file: str) -> bytes:
        return get_data(loader, _for_reading(file))

    machinery.SourceFileLoader.get_data = get_chosen_data  # type: ignore
