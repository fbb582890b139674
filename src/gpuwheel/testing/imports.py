"""Imports all of a wheel's native code on the runner, to show that it loads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.checks.search import gaps
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.libraries import cuda_libraries, cuda_library_of
from gpuwheel.testing import rocm_stubs
from gpuwheel.testing.environment import SuiteEnvironment
from gpuwheel.testing.errors import NotRun
from gpuwheel.toolchain.conda.install import SUBDIRS, install_packages

# These are the driver's libraries that NVIDIA has stubs of, with their names in libraries.toml.
_STUBS = {"libcuda.so.1": "driver", "libnvidia-ml.so.1": "nvml"}
_WITHOUT_STUBS = {"nvcuda.dll", "nvml.dll"}
_REGISTERED_TWICE = re.compile(r"register an operator .* multiple times|single TORCH_LIBRARY")


@dataclass(frozen=True)
class Imported:
    """How many native files were imported, and which of ROCm's libraries were stubs."""

    count: int
    rocm_stubs: Sequence[str]

    def __str__(self) -> str:
        text = f"native files imported: {self.count}; no kernel ran"
        if self.rocm_stubs:
            text += f"; stubbed {', '.join(self.rocm_stubs)}"
        return text


def import_everything(environment: SuiteEnvironment, *, uses_gpu: bool) -> Imported:
    """Import each native file of the installed wheel in a process of its own."""
    wheel = WheelUnderCheck(environment.tested_wheel)
    contents = environment.recorded_wheel.contents
    groups = _import_groups(wheel, [contents.loader] if contents else [])
    _add_driver_stubs(environment)
    uses_torch = any(binary.uses_torch for binary in wheel.entries)
    count = len(groups)
    groups = groups or _packages_with_libraries(wheel)
    first = ["torch"] if uses_torch else []
    # torch brings its own ROCm, and a kernel needs the real one.
    may_stub = environment.cell.accelerator.kind == "rocm" and not (uses_torch or uses_gpu)
    libraries, stubbed = _load(environment, first, groups, may_stub_rocm=may_stub)
    if "missing-library" not in environment.recorded_wheel.waivers(environment.settings):
        _refuse_toolkit_libraries(libraries)
    return Imported(count or _own_libraries(wheel, libraries), stubbed)


def _packages_with_libraries(wheel: WheelUnderCheck) -> list[list[str]]:
    """Return a group for each package that has libraries, which it may load with ctypes.

    The libraries are left to the package, since some may be plug-ins for other machines.
    """
    packages = set()
    for binary in wheel.binaries:
        folders = binary.installed.parts[1:-1]
        if binary.linkage and folders and folders[0].isidentifier():
            packages.add(folders[0])
    return [[package] for package in sorted(packages)]


def _own_libraries(wheel: WheelUnderCheck, loaded: Sequence[str]) -> int:
    """Return how many of the loaded libraries are the wheel's."""
    endings = tuple("/" + "/".join(binary.installed.parts[1:]) for binary in wheel.binaries)
    return sum(path.endswith(endings) for path in loaded)


def _refuse_toolkit_libraries(loaded: Sequence[str]) -> None:
    """Raise an error if a CUDA library came from the machine, and not from a Python package.

    The loader's cache cannot be hidden from a test, so this is checked after the import.
    """
    for path in map(PurePosixPath, loaded):
        library = cuda_library_of(path.name)
        is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
        if library and library.pypi and not is_installed:
            raise GpuwheelError(
                f"the wheel loaded {path}, which a machine without a CUDA toolkit lacks",
                "Require its package and add its folder to the RPATH, "
                'or set waive = ["missing-library"].',
            )


def _load(
    environment: SuiteEnvironment, first: list[str], groups: list[list[str]], *, may_stub_rocm: bool
) -> tuple[list[str], list[str]]:
    """Return the libraries that were loaded, and the names of ROCm's that had to be stubbed.

    A stub is only made after the loader has missed the library, so it never hides a real one.
    """
    runner = environment.runner
    stubbed: list[str] = []
    while True:
        request = {"first": first, "groups": groups}
        try:
            answer = runner.ask(
                environment.python, "imports", request, environment.env, "importing"
            )
            return answer["libraries"], stubbed
        except CommandError as error:
            output = error.output
        apart = _with_alternative_apart(groups, output)
        if apart != groups:
            groups = apart
            continue
        missing = rocm_stubs.missing_library(environment.tested_wheel, output)
        if not may_stub_rocm or not missing or missing in stubbed:
            raise CommandError(f"importing {_last_import(output)} failed", output)
        rocm_stubs.add_stub(environment, missing)
        stubbed.append(missing)


def _with_alternative_apart(groups: list[list[str]], output: str) -> list[list[str]]:
    """Load a library without its package, if the package has registered the same operators.

    torch-scatter and its like have each operator in one library for the CPU and in another for
    CUDA. They load one of the two, and torch aborts if the other follows.
    """
    if not _REGISTERED_TWICE.search(output):
        return groups
    path = f"/{_last_import(output)}"
    changed = []
    for group in groups:
        package = group[0]
        if group[-1] == path and path.startswith(f"/{package}/"):
            changed += [[package], group[1:]]
        else:
            changed.append(group)
    return changed


def _last_import(output: str) -> str:
    """Return what agent.py was importing when it failed."""
    names: list[str] = re.findall(r"(?m)^importing ([^\r\n]*)", output)
    if not names:
        return "its modules"
    return names[-1].lstrip("/")


def _import_groups(wheel: WheelUnderCheck, loaders: Sequence[str]) -> list[list[str]]:
    """Return, for each native file, the names that one process must load.

    For an extension module, that is its dotted name. For a library that its package loads by hand,
    it is that package and then the library's path. That path works in a combined wheel only after
    its loader, which `loaders` names, and which a folder without an `__init__.py` does not import.
    """
    optional = {gap.binary for gap in gaps(wheel) if not gap.is_certain}
    groups = {}
    for binary in wheel.entries:
        if not binary.linkage:
            continue
        path = binary.installed
        folders = path.parts[1:-1]
        stem = path.name.partition(".")[0]
        parts = [*folders, stem]
        if not parts[0].isidentifier():
            continue  # It is a script, data, or a library that repair has bundled.
        init_functions = {f"PyInit_{stem}", f"PyModExport_{stem}"} & binary.linkage.exports
        if init_functions and all(part.isidentifier() for part in parts):
            # A module is imported once, even if it has files for several Pythons.
            module = ".".join(parts)
            groups[module] = [module]
        elif binary not in optional:
            groups[str(path)] = [*folders[:1], *loaders, str(path)]
    return list(groups.values())


def _add_driver_stubs(environment: SuiteEnvironment) -> None:
    """Add NVIDIA's stubs if there is no driver. They let a module load, and every call fails."""
    if environment.driver is not None:
        return
    libraries: set[str] = set()
    for binary in environment.tested_wheel.binaries:
        libraries.update(binary.needed)
    dlls = libraries & _WITHOUT_STUBS
    if dlls:
        raise NotRun(f"there is no driver, and NVIDIA has no stub of its {min(dlls)}")
    needed = libraries & _STUBS.keys()
    if not needed:
        return
    try:
        stubs = {name: _fetch_driver_stub(environment, name) for name in needed}
    except GpuwheelError as error:
        raise NotRun(f"there is no driver, and no stub of it: {error.message}") from None
    environment.add_libraries(stubs)


def _fetch_driver_stub(environment: SuiteEnvironment, name: str) -> Path:
    tools = environment.package_sources.tools
    cell = environment.cell
    package = cuda_libraries()[_STUBS[name]].conda.format(subdir=SUBDIRS[cell.platform])
    major = max(cell.cuda.major, 12) if cell.cuda else 13
    specs = [f"{package}={major}"]

    def install(folder: Path) -> Sequence[str]:
        return install_packages(tools, folder, specs, dependencies=False)

    tool = tools.provide("driver stub", specs, install, 0)
    return next(tool.folder.rglob(f"stubs/{name.removesuffix('.1')}"))
