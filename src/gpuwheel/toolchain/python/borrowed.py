"""The Python and torch of an existing environment, to build against where they are."""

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
    """None if its headers do not serve: all but conda's may reach into /usr/include, as Debian's pyconfig.h does.

    conda's is worth taking, since its torch finds its libraries through no other Python.
    """
    is_condas = any((folder / "conda-meta").is_dir() for folder in environment.include.parents[:2])
    if not ((is_condas or sees_system_headers) and (environment.include / "Python.h").is_file()):
        return None
    pins = [f"python {environment.python_version}"]
    return Interpreter(environment.python, environment.executable, environment.include, pins)


def borrow_torch(store: ToolStore, environment: Environment, torch: InstalledTorch) -> TorchInstall:
    """Links to torch and what it requires, so that a build sees nothing else of the environment."""
    packages = _closure(installed_packages(environment.path), ["torch", "numpy"])
    pins = sorted({f"torch=={torch.listed_version}", *(f"{p.name}=={p.version}" for p in packages)})
    links = {"torch": torch.site / "torch"}
    for package in packages:
        links |= {
            path.name: path for top in package.top_level for path in _named(package.site, top)
        }
        links |= {
            path.name: path for path in package.site.glob("*-info") if _is_info_of(package, path)
        }

    def install(folder: Path) -> list[str]:
        borrowed = TorchInstall(folder, pins)
        borrowed.site.mkdir()
        borrowed.include.mkdir()
        for name, target in links.items():
            SYSTEM.link(borrowed.site / name, target)
        for site in {package.site for package in packages}:
            slim.copy_headers(site, borrowed.include)
        # conda's torch leaves pybind11 and others to packages of their own.
        for path in environment.prefix.glob("include/*") if torch.is_condas else ():
            if not path.name.startswith("python") and not (borrowed.include / path.name).exists():
                SYSTEM.link(borrowed.include / path.name, path)
        return pins

    installed = store.provide("borrowed torch", [pins, links], install, size=0, is_local=True)
    return TorchInstall(installed.folder, installed.pins)


def _closure(packages: Mapping[str, InstalledPackage], names: list[str]) -> list[InstalledPackage]:
    """Extras count for cuda-toolkit alone, through which torch reaches NVIDIA's packages."""
    for name in names:
        lines = (packages[name].distribution.requires or ()) if name in packages else ()
        required = (
            requirement_name(line)
            for line in lines
            if name == "cuda-toolkit" or "extra" not in line
        )
        names += [other for other in dict.fromkeys(required) if other not in names]
    return [packages[name] for name in names if name in packages]


def _named(site: Path, top: str) -> list[Path]:
    return [
        path
        for path in (site / top, *site.glob(f"{top}.*"))
        if path.exists() and path.suffix != ".pth"
    ]


def _is_info_of(package: InstalledPackage, folder: Path) -> bool:
    return requirement_name(folder.stem.partition("-")[0]) == package.name
