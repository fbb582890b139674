"""Writes what lies at the paths of the stored files, and makes the package start its loader."""

import posixpath
import re
from pathlib import Path

from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.combine.storage import Copy, Storage
from gpuwheel.wheels.python_source import with_first_statement

_MODULE_FILE = re.compile(r"(?P<name>\w+)(\.py|(\.(abi3t?|cp[\w-]+))?\.(so|pyd))")
LOADS_BY_PATH = re.compile(
    rb"CDLL|PyDLL|LoadLibrary|load_library|ExtensionFileLoader|spec_from_file_location|load_dynamic"
)

_PLACEHOLDER = """\
This is a placeholder for {path}, which depends on the installed torch.
Each build's file is below {loader}/, and is used in its place once the package is imported.
"""
_PYTHON_SHIM = """\
# This file depends on the installed torch. Each build's own is below {loader}/.
__import__("{loader}.modules").modules.run({path!r}, globals())
"""
_EXTENSION_SHIM = """\
# This extension module depends on the installed torch. Each build's own is below {loader}/.
__import__("{loader}.modules").modules.import_extension({path!r}, __name__)
"""
_HOOK = "__import__({loader!r})  # This chooses the build for the installed torch.\n"


def module_path(path: str) -> str:
    """Return a module's path without its suffix, or an empty text if no import finds the file."""
    folder, name = posixpath.split(path)
    match = _MODULE_FILE.fullmatch(name)
    if not match or not all(part.isidentifier() for part in folder.split("/") if part):
        return ""
    return posixpath.join(folder, match["name"])


class Entries:
    """Fills in an unpacked combined wheel whose builds' files are already stored."""

    def __init__(self, folder: Path, storage: Storage, loader: str) -> None:
        self._folder = folder
        self._storage = storage
        self._loader = loader
        self.added: list[str] = []  # No build has a file at these paths.
        self.shims: dict[str, str] = {}  # Each of these Python files stands for an extension.
        self._every_path = {path for tree in storage.trees.values() for path in tree}

    def write(self, *, has_data: bool) -> None:
        """`has_data` says that files other than code differ, which any module may read."""
        newest: dict[str, Copy] = {}
        for build in self._storage.trees:
            newest |= {copy.path: copy for copy in self._storage.copies if build in copy.builds}
        starts_itself = False
        for path, copy in newest.items():
            binary = self._storage.file_of(copy).binary
            if path.endswith(".py"):
                self._write_python_shim(path, copy.stored)
                starts_itself = True
            elif binary and binary.is_module and module_path(path) and not self._package_of(path):
                self._write_extension_shim(path)
                starts_itself = True
            else:
                self._write(path, _PLACEHOLDER, path)
        hooked = self._files_to_hook(has_data=has_data)
        for path in hooked:
            self._hook(path)
        if newest and not (hooked or starts_itself):
            raise CannotCombine(
                "the wheel has no Python code that could choose a build before it is loaded",
                "Put the libraries into a package with an __init__.py.",
            )

    def _write(self, file: str, template: str, path: str) -> None:
        target = self._folder / file
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(template.format(loader=self._loader, path=path).encode())

    def _write_python_shim(self, path: str, stored: str) -> None:
        """Write the shim, and for editors a stub with the newest build's text."""
        self._write(path, _PYTHON_SHIM, path)
        self._write_stub(path, stored)

    def _write_stub(self, shim: str, source: str) -> None:
        stub = self._folder / f"{shim}i"
        if not stub.exists():
            note = f"\n# This is a copy of {source}, for editors and type checkers.\n"
            stub.write_bytes((self._folder / source).read_bytes() + note.encode())
            self.added.append(f"{shim}i")

    def _write_extension_shim(self, path: str) -> None:
        """Write Python code for an extension that no package's __init__.py runs before.

        An import takes a package before an extension, and an extension before a .py file.
        """
        module = module_path(path)
        if module.endswith("/__init__"):
            shim = f"{module}.py"  # The extension is the package, so its placeholder gives way.
        else:
            shim = f"{module}/__init__.py"
            self._write(path, _PLACEHOLDER, path)
        if shim in self._every_path:
            raise CannotCombine(f"both {path} and {shim} are the module {module}", "Remove one.")
        self._write(shim, _EXTENSION_SHIM, path)
        self.added.append(shim)
        self.shims[shim] = path
        if (self._folder / f"{module}.pyi").exists():  # The shim's package would hide it.
            self._write_stub(shim, f"{module}.pyi")

    def _package_of(self, path: str) -> str:
        """Return the first __init__.py that runs when the file's package is imported, if any."""
        parts = path.split("/")[:-1]
        for depth in range(1, len(parts) + 1):
            init_file = "/".join([*parts[:depth], "__init__.py"])
            if module_path(init_file) and self._is_in_every_build(init_file):
                return init_file
        return ""

    def _is_in_every_build(self, path: str) -> bool:
        return all(path in tree for tree in self._storage.trees.values())

    def _files_to_hook(self, *, has_data: bool) -> list[str]:
        """Return each outermost __init__.py, and each other module that may use a stored file."""
        first_files = set()
        for path in self._every_path - set(self._storage.paths):
            if not (path.endswith(".py") and module_path(path)):
                continue
            if self._package_of(path):
                first_files.add(self._package_of(path))
            elif has_data or LOADS_BY_PATH.search((self._folder / path).read_bytes()):
                first_files.add(path)
        return sorted(first_files - set(self._storage.paths))

    def _hook(self, path: str) -> None:
        file = self._folder / path
        source = with_first_statement(file.read_bytes(), _HOOK.format(loader=self._loader).encode())
        if source is None:
            raise CannotCombine(
                f"{path} must start the loader, but the Python that runs gpuwheel cannot parse it",
                "Run gpuwheel with a Python as new as the wheel's.",
            )
        file.write_bytes(source)
