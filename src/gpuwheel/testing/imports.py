"""Imports all of a wheel's native code in a child process."""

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
from gpuwheel.testing.runner import NotRun
from gpuwheel.toolchain.conda.install import SUBDIRS, install_packages

_STUBS = {"libcuda.so.1": "driver", "libnvidia-ml.so.1": "nvml"}
_WITHOUT_STUBS = {"nvcuda.dll", "nvml.dll"}


@dataclass(frozen=True)
class Imported:
    count: int  # of native files
    rocm_stubs: Sequence[str]

    def __str__(self) -> str:
        text = f"native files imported: {self.count}; no kernel ran"
        if self.rocm_stubs:
            text += f"; stubbed {', '.join(self.rocm_stubs)}"
        return text


def import_everything(environment: SuiteEnvironment, *, uses_gpu: bool) -> Imported:
    subject = WheelUnderCheck(environment.recorded_wheel.wheel)
    groups = _groups(subject)
    _add_driver_stubs(environment)
    uses_torch = any(binary.uses_torch for binary in subject.entries)
    request = {"first": ["torch"] if uses_torch else [], "groups": groups}
    # torch brings its own ROCm, and a kernel needs the real one.
    may_stub = environment.cell.accelerator.kind == "rocm" and not (uses_torch or uses_gpu)
    libraries, stubbed = _load(environment, request, may_stub_rocm=may_stub)
    # The loader's cache cannot be taken out of reach, so what was found through it is looked at afterwards.
    for path in map(PurePosixPath, libraries):
        library = cuda_library_of(path.name)
        is_installed = {"site-packages", "dist-packages"} & set(path.parts)
        if (
            library
            and library.pypi
            and not is_installed
            and "missing-library" not in environment.settings.waive
        ):
            raise GpuwheelError(
                f"the wheel loaded {path}, which a machine without a CUDA toolkit lacks",
                'Require its package and add its folder to the RPATH, or set waive = ["missing-library"].',
            )
    return Imported(len(groups), stubbed)


def _load(
    environment: SuiteEnvironment, request: object, *, may_stub_rocm: bool
) -> tuple[list[str], list[str]]:
    """Return the libraries that were loaded, and the names of ROCm's that had to be stubbed.

    A stub is only made after the loader has missed the library, so it never hides a real one.
    """
    runner = environment.runner
    stubbed: list[str] = []
    while True:
        try:
            answer = runner.ask(
                environment.python, "imports", request, environment.env, "importing"
            )
            return answer["libraries"], stubbed
        except CommandError as error:
            output = error.output
        missing = rocm_stubs.missing_library(environment.recorded_wheel.wheel, output)
        if not may_stub_rocm or not missing or missing in stubbed:
            last = ["its modules", *re.findall(r"(?m)^importing ([^\r\n]*)", output)][-1]
            raise CommandError(f"importing {last.lstrip('/')} failed", output)
        rocm_stubs.add_stub(environment, missing)
        stubbed.append(missing)


def _groups(subject: WheelUnderCheck) -> list[list[str]]:
    """For each module its dotted name. For a library that its package loads by hand, that package and the path."""
    optional = {gap.binary for gap in gaps(subject) if not gap.is_certain}
    groups = {}
    for binary in (binary for binary in subject.entries if binary.linkage):
        path = binary.installed
        parts = (*path.parts[1:-1], stem := path.name.partition(".")[0])
        if not all(
            map(str.isidentifier, parts[:1])
        ):  # scripts, data, and libraries that repair has bundled
            continue
        has_start = (
            binary.linkage and {f"PyInit_{stem}", f"PyModExport_{stem}"} & binary.linkage.exports
        )
        if has_start and all(map(str.isidentifier, parts)):
            groups[".".join(parts)] = [".".join(parts)]  # once, whichever Pythons it has a file for
        elif binary not in optional:
            groups[str(path)] = [*parts[:-1][:1], str(path)]
    return list(groups.values())


def _add_driver_stubs(environment: SuiteEnvironment) -> None:
    """Where there is no driver, NVIDIA's stubs of it let a module load. Every call into them fails."""
    libraries = {
        name for binary in environment.recorded_wheel.wheel.binaries for name in binary.needed
    }
    if environment.driver is None and (dlls := libraries & _WITHOUT_STUBS):
        raise NotRun(f"there is no driver, and NVIDIA has no stub of its {min(dlls)}")
    if environment.driver is not None or not (needed := libraries & _STUBS.keys()):
        return
    try:
        stubs = {name: _stub(environment, name) for name in needed}
    except GpuwheelError as error:
        raise NotRun(f"there is no driver, and no stub of it: {error.message}") from None
    environment.add_libraries(stubs)


def _stub(environment: SuiteEnvironment, name: str) -> Path:
    tools, cuda = environment.package_sources.tools, environment.cell.cuda
    package = cuda_libraries()[_STUBS[name]].conda.format(subdir=SUBDIRS[environment.cell.platform])
    specs = [f"{package}={max(cuda.major, 12) if cuda else 13}"]
    tool = tools.provide(
        "driver stub",
        specs,
        lambda folder: install_packages(tools, folder, specs, dependencies=False),
        0,
    )
    return next(tool.folder.rglob(f"stubs/{name.removesuffix('.1')}"))
