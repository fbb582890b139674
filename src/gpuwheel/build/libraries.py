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
    cell_tools, sites = build_env.cell_tools, [build_env.venv.site]
    if cell_tools.packages:
        sites += cell_tools.packages.folder.glob(f"lib/python{build_env.cell.python}/site-packages")
        sites += cell_tools.packages.folder.glob("Lib/site-packages")
    if cell_tools.torch:
        sites.append(cell_tools.torch.site)
    return sites


class CellLibraries:
    """Finds libraries by name, for the rules. Each is read when it is first asked for.

    The stubs of a slim torch are left out: they have only those functions that torch itself calls.
    """

    def __init__(self, build_env: BuildEnv) -> None:
        self._build_env = build_env
        self._read: dict[Path, Linkage | None] = {}
        self._found: dict[str, Linkage | None] = {}
        self._of_packages: dict[frozenset[str], dict[str, Linkage]] = {}
        self._beside_found: list[Path] = []  # where the RPATHs of those found so far lead

    def find(self, name: str) -> Linkage | None:
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    @cached_property
    def interpreter(self) -> frozenset[str] | None:
        program = self._linkage(self._build_env.venv.python)
        if program is None:
            return None
        exports = program.exports
        for name in program.needed:
            if name.startswith("libpython") and (library := self.find(name)):
                exports |= library.exports
        return exports if "Py_IsInitialized" in exports else None

    @cached_property
    def linkable(self) -> list[str]:
        cell_tools, names = self._build_env.cell_tools, list(_OFTEN_FORGOTTEN)
        if cell_tools.cuda:
            files = sorted(path.name for path in cell_tools.cuda.lib.glob("*.so.*"))
            sonames = (name for name in files if re.search(r"\.so\.\d+$", name))
            names += ["libcuda.so.1", *filter(cuda_library_of, sonames)]
        if cell_tools.rocm:
            names += sorted(path.name for path in cell_tools.rocm.root.glob("lib/libamdhip64.so.?"))
        return names + sorted(filter(is_torch_library, cell_tools.torch_libraries))

    def of_packages(self, names: Collection[str]) -> Mapping[str, Linkage]:
        key = frozenset(names)
        if key not in self._of_packages:
            packages = installed_packages(site_folders(self._build_env))
            paths = [p for name in key & packages.keys() for p in packages[name].libraries.values()]
            self._of_packages[key] = {p.name: found for p in paths if (found := self._linkage(p))}
        return self._of_packages[key]

    def _search(self, name: str) -> Linkage | None:
        cuda, nvidias = self._build_env.cell_tools.cuda, cuda_library_of(name)
        if nvidias and not nvidias.pypi:  # the driver's, which the toolkit has a complete stub of
            return self._linkage(cuda.lib / "stubs" / f"{nvidias.files[0]}.so") if cuda else None
        folders = [*self._gpu_folders]
        if not nvidias:  # the machine's own may be of another version
            folders += [*self._system_folders, *self._beside_found]
        for folder in folders:
            if library := self._linkage(folder / name):
                return library
        return None

    def _linkage(self, path: Path) -> Linkage | None:
        if path not in self._read:
            self._read[path] = None
            with suppress(OSError, GpuwheelError):
                library = read_elf(path) if is_loadable(path) else None
                if library and library.machine == self._build_env.cell.platform.machine:
                    self._read[path] = library
                    origin = str(path.resolve().parent)
                    for entry in filter(None, library.rpath):
                        self._beside_found.append(Path(entry.replace("$ORIGIN", origin)))
        return self._read[path]

    @cached_property
    def _gpu_folders(self) -> list[Path]:
        """torch's come first, since users will have its CUDA libraries and not the toolkit's."""
        cell_tools, folders = self._build_env.cell_tools, []
        if cell_tools.torch:
            folders += [
                cell_tools.torch.site / "torch/lib",
                *sorted(cell_tools.torch.site.glob("nvidia/*/lib")),
            ]
        if cell_tools.cuda:
            folders.append(cell_tools.cuda.lib)
        return folders

    @cached_property
    def _system_folders(self) -> list[Path]:
        """The compiler's come first, with the glibc that the wheel's tag promises."""
        cell_tools = self._build_env.cell_tools
        env = {**self._build_env.env, "LC_ALL": "C"}
        command = Command([cell_tools.compiler.cxx, "-print-search-dirs"], env=env)
        listing = re.search(
            r"(?m)^libraries: =?(.*)", self._build_env.run.machine.host.run(command).output
        )
        folders = list(map(Path, listing[1].split(":"))) if listing else []
        if cell_tools.rocm:
            folders.append(cell_tools.rocm.root / "lib")
        if cell_tools.packages:
            folders.append(cell_tools.packages.folder / "lib")
        return folders
