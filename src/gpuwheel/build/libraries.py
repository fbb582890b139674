"""The libraries that a cell's wheel will be loaded with, read from the cell's own tools."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command
from gpuwheel.core.libraries import cuda_library_of, is_torch_library
from gpuwheel.wheels.elf import is_loadable, read_elf
from gpuwheel.wheels.installed import installed_packages
from gpuwheel.wheels.linkage import Linkage

_OFTEN_FORGOTTEN = (
    "libstdc++.so.6",
    "libgcc_s.so.1",
    "libgomp.so.1",
    "libatomic.so.1",
    "librt.so.1",
    "libresolv.so.2",
    "libz.so.1",
)


def site_folders(build_env: BuildEnv) -> list[Path]:
    """Return the folders from which the build imports packages, in the order of its sys.path."""
    cell_tools = build_env.cell_tools
    sites = [build_env.venv.site]
    if cell_tools.packages:
        sites += cell_tools.packages.site_folders(build_env.cell.python)
    if cell_tools.torch:
        sites.append(cell_tools.torch.site)
    return sites


class CellLibraries:
    """Finds libraries by name, for the checks. Each is read when it is first asked for.

    The stubs of a slim torch are left out: they have only those functions that torch itself calls.
    """

    def __init__(self, build_env: BuildEnv) -> None:
        self._build_env = build_env
        self._tools = build_env.cell_tools
        self._by_path: dict[Path, Linkage | None] = {}
        self._by_name: dict[str, Linkage | None] = {}
        self._by_packages: dict[frozenset[str], dict[str, Linkage]] = {}
        self._rpath_folders: list[Path] = []  # The libraries that were read so far name these.

    def find(self, name: str) -> Linkage | None:
        """Return the library that the loader would find under this name, if there is one."""
        if name not in self._by_name:
            self._by_name[name] = self._search(name)
        return self._by_name[name]

    @cached_property
    def interpreter(self) -> frozenset[str] | None:
        """The symbols that the cell's Python exports, or None if they cannot be read."""
        program = self._linkage(self._build_env.venv.python)
        if program is None:
            return None
        exports = program.exports
        for name in program.needed:
            if name.startswith("libpython") and (library := self.find(name)):
                exports |= library.exports
        if "Py_IsInitialized" not in exports:
            return None
        return exports

    @cached_property
    def linkable(self) -> list[str]:
        """The names of the libraries that a project may have forgotten to link."""
        cuda, rocm = self._tools.cuda, self._tools.rocm
        names = list(_OFTEN_FORGOTTEN)
        if cuda:
            names.append("libcuda.so.1")
            for name in sorted(path.name for path in cuda.lib.glob("*.so.*")):
                if re.search(r"\.so\.\d+$", name) and cuda_library_of(name):
                    names.append(name)
        if rocm:
            names += sorted(path.name for path in rocm.root.glob("lib/libamdhip64.so.?"))
        return names + sorted(filter(is_torch_library, self._tools.torch_libraries))

    def of_packages(self, names: Collection[str]) -> Mapping[str, Linkage]:
        """Return the libraries of those named Python packages that the build has, by file name."""
        key = frozenset(names)
        if key not in self._by_packages:
            self._by_packages[key] = self._read_packages(key)
        return self._by_packages[key]

    def _read_packages(self, names: frozenset[str]) -> dict[str, Linkage]:
        packages = installed_packages(site_folders(self._build_env))
        libraries = {}
        for name in names & packages.keys():
            for path in packages[name].libraries.values():
                library = self._linkage(path)
                if library:
                    libraries[path.name] = library
        return libraries

    def _search(self, name: str) -> Linkage | None:
        cuda_library = cuda_library_of(name)
        if cuda_library and not cuda_library.pypi:
            # It is part of the driver, and the toolkit has a complete stub of it.
            if not self._tools.cuda:
                return None
            return self._linkage(self._tools.cuda.lib / "stubs" / f"{cuda_library.files[0]}.so")
        folders = list(self._gpu_folders)
        if not cuda_library:  # The machine's copy of a CUDA library may be of another version.
            folders += [*self._system_folders, *self._rpath_folders]
        for folder in folders:
            library = self._linkage(folder / name)
            if library:
                return library
        return None

    def _linkage(self, path: Path) -> Linkage | None:
        if path not in self._by_path:
            self._by_path[path] = None
            with suppress(OSError, GpuwheelError):
                self._by_path[path] = self._read(path)
        return self._by_path[path]

    def _read(self, path: Path) -> Linkage | None:
        """Read a library that is for the cell's processor, and note the folders of its RPATH."""
        if not is_loadable(path):
            return None
        library = read_elf(path)
        if library.machine != self._build_env.cell.platform.machine:
            return None
        origin = str(path.resolve().parent)
        for entry in library.rpath:
            if entry:
                self._rpath_folders.append(Path(entry.replace("$ORIGIN", origin)))
        return library

    @cached_property
    def _gpu_folders(self) -> list[Path]:
        """The folders of torch and CUDA. torch's come first, since users will have only those."""
        torch, cuda = self._tools.torch, self._tools.cuda
        folders = []
        if torch:
            folders.append(torch.site / "torch/lib")
            folders += sorted(torch.site.glob("nvidia/*/lib"))
        if cuda:
            folders.append(cuda.lib)
        return folders

    @cached_property
    def _system_folders(self) -> list[Path]:
        """The other folders. The compiler's come first, with the glibc of the wheel's tag."""
        env = {**self._build_env.env, "LC_ALL": "C"}
        command = Command([self._tools.compiler.cxx, "-print-search-dirs"], env=env)
        printed = self._build_env.run.machine.host.run(command).output
        folders: list[Path] = []
        listing = re.search(r"(?m)^libraries: =?(.*)", printed)
        if listing:
            folders += map(Path, listing[1].split(":"))
        if self._tools.rocm:
            folders.append(self._tools.rocm.root / "lib")
        if self._tools.packages:
            folders.append(self._tools.packages.folder / "lib")
        return folders
