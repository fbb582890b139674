"""Lets a cell build against the Python and torch of an existing environment, for `--match`."""

from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core.environment import Environment, InstalledTorch
from gpuwheel.core.system import SYSTEM
from gpuwheel.sources.project import requirement_name
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import Interpreter
from gpuwheel.toolchain.torch import slim
from gpuwheel.toolchain.torch.install import TorchInstall
from gpuwheel.wheels.installed import InstalledPackage, installed_packages


def borrow_python(environment: Environment, *, sees_system_headers: bool) -> Interpreter | None:
    """Return the environment's Python, or None if the cell's compiler cannot use its headers.

    Any Python's headers but conda's may include files in /usr/include, as Debian's pyconfig.h does.
    conda's Python is worth taking, since conda's torch finds its libraries through no other.
    """
    is_condas = any((folder / "conda-meta").is_dir() for folder in environment.include.parents[:2])
    if not (is_condas or sees_system_headers):
        return None
    if not (environment.include / "Python.h").is_file():
        return None
    pins = [f"python {environment.python_version}"]
    return Interpreter(environment.python, environment.executable, environment.include, pins)


def borrow_torch(store: ToolStore, environment: Environment, torch: InstalledTorch) -> TorchInstall:
    """Link to torch and its requirements, so that a build sees nothing else of the environment."""
    packages = _with_requirements(installed_packages(environment.path), ["torch", "numpy"])
    unique_pins = {f"torch=={torch.listed_version}"}
    links = {"torch": torch.site / "torch"}
    for package in packages:
        unique_pins.add(f"{package.name}=={package.version}")
        for path in _paths_of(package):
            links[path.name] = path
    pins = sorted(unique_pins)

    def install(folder: Path) -> list[str]:
        borrowed = TorchInstall(folder, pins)
        borrowed.site.mkdir()
        borrowed.include.mkdir()
        for name, target in links.items():
            SYSTEM.link(borrowed.site / name, target)
        for site in {package.site for package in packages}:
            slim.copy_headers(site, borrowed.include)
        if torch.is_condas:
            # conda's torch leaves the headers of pybind11 and others to packages of their own.
            for path in environment.prefix.glob("include/*"):
                link = borrowed.include / path.name
                if not path.name.startswith("python") and not link.exists():
                    SYSTEM.link(link, path)
        return pins

    installed = store.provide("borrowed torch", [pins, links], install, size=0, is_local=True)
    return TorchInstall(installed.folder, installed.pins)


def _with_requirements(
    packages: Mapping[str, InstalledPackage], names: list[str]
) -> list[InstalledPackage]:
    """Return the named packages and all that they require, as far as they are installed."""
    found: dict[str, InstalledPackage] = {}
    pending = list(names)
    while pending:
        name = pending.pop(0)
        if name in found or name not in packages:
            continue
        found[name] = packages[name]
        for line in packages[name].distribution.requires or ():
            # torch reaches NVIDIA's packages through the extras of cuda-toolkit. No others count.
            if name == "cuda-toolkit" or "extra" not in line:
                pending.append(requirement_name(line))
    return list(found.values())


def _paths_of(package: InstalledPackage) -> list[Path]:
    """Return the package's top-level modules and folders, and its folder of metadata."""
    paths = []
    for top in package.top_level:
        for path in (package.site / top, *package.site.glob(f"{top}.*")):
            if path.exists() and path.suffix != ".pth":
                paths.append(path)
    for folder in package.site.glob("*-info"):
        if requirement_name(folder.stem.partition("-")[0]) == package.name:
            paths.append(folder)
    return paths
