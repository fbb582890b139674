"""Imports all of a wheel's native code in a child process."""

import re
from pathlib import Path, PurePosixPath

from gpuwheel.checks.search import gaps
from gpuwheel.checks.subject import Subject
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.libraries import cuda_libraries, cuda_library_of
from gpuwheel.testing.environment import Environment
from gpuwheel.testing.runner import NotRun
from gpuwheel.toolchain import conda

_STUBS = {"libcuda.so.1": "driver", "libnvidia-ml.so.1": "nvml"}
_WITHOUT_STUBS = {"nvcuda.dll", "nvml.dll"}


def import_everything(environment: Environment) -> int:
    """Returns how many files were loaded."""
    subject = Subject(environment.dossier.wheel)
    groups = _groups(subject)
    _supply_stubs(environment)
    try:
        request = {"first": ["torch"] * any(binary.uses_torch for binary in subject.entries), "groups": groups}
        answer = environment.runner.ask(environment.python, "imports", request, environment.env, "importing")
    except CommandError as error:
        last = ["its modules", *re.findall(r"(?m)^importing ([^\r\n]*)", error.output)][-1]
        raise CommandError(f"importing {last.lstrip('/')} failed", error.output) from None
    # The loader's cache cannot be taken out of reach, so what was found through it is looked at afterwards.
    for path in map(PurePosixPath, answer["libraries"]):
        library = cuda_library_of(path.name)
        is_installed = {"site-packages", "dist-packages"} & set(path.parts)
        if library and library.pypi and not is_installed and "missing-library" not in environment.settings.waive:
            raise GpuwheelError(
                f"the wheel loaded {path}, which a machine without a CUDA toolkit lacks",
                'Require its package and add its folder to the RPATH, or set waive = ["missing-library"].',
            )
    return len(groups)


def _groups(subject: Subject) -> list[list[str]]:
    """For each module its dotted name. For a library that its package loads by hand, that package and the path."""
    optional = {gap.binary for gap in gaps(subject) if not gap.is_certain}
    groups = {}
    for binary in (binary for binary in subject.entries if binary.linkage):
        path = binary.installed
        parts = (*path.parts[1:-1], stem := path.name.partition(".")[0])
        if not all(map(str.isidentifier, parts[:1])):  # scripts, data, and libraries that repair has bundled
            continue
        has_start = binary.linkage and {f"PyInit_{stem}", f"PyModExport_{stem}"} & binary.linkage.exports
        if has_start and all(map(str.isidentifier, parts)):
            groups[".".join(parts)] = [".".join(parts)]  # once, whichever Pythons it has a file for
        elif binary not in optional:
            groups[str(path)] = [*parts[:-1][:1], str(path)]
    return list(groups.values())


def _supply_stubs(environment: Environment) -> None:
    """Where there is no driver, NVIDIA's stubs of it let a module load. Every call into them fails."""
    libraries = {name for binary in environment.dossier.wheel.binaries for name in binary.needed}
    if environment.driver is None and (dlls := libraries & _WITHOUT_STUBS):
        raise NotRun(f"there is no driver, and NVIDIA has no stub of its {min(dlls)}")
    if environment.driver is not None or not (needed := libraries & _STUBS.keys()):
        return
    try:
        stubs = {name: _stub(environment, name) for name in needed}
    except GpuwheelError as error:
        raise NotRun(f"there is no driver, and no stub of it: {error.message}") from None
    environment.runner.put(stubs, folder := environment.folder / "stubs")
    searched = filter(None, (str(folder), environment.env.get("LD_LIBRARY_PATH")))
    environment.env["LD_LIBRARY_PATH"] = ":".join(searched)


def _stub(environment: Environment, name: str) -> Path:
    tools, cuda = environment.supply.tools, environment.cell.cuda
    package = cuda_libraries()[_STUBS[name]].conda.format(subdir=conda.SUBDIRS[environment.cell.platform])
    specs = [f"{package}={max(cuda.major, 12) if cuda else 13}"]
    tool = tools.provide(
        "driver stub", specs, lambda folder: conda.install(tools, folder, specs, dependencies=False), 0
    )
    return next(tool.folder.rglob(f"stubs/{name.removesuffix('.1')}"))
