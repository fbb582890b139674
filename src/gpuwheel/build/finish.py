"""Turns the backend's wheel into one that can be shipped: stripped, repaired, labelled and with true requirements."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from gpuwheel.build import dll_path, dlls, requirements, rpath
from gpuwheel.build.bench import Bench
from gpuwheel.core.cell import Platform
from gpuwheel.core.host import Command, run_checked
from gpuwheel.core.libraries import cuda_libraries, cuda_library_of, is_rocm_library
from gpuwheel.matrix.labels import render_build_number, render_label
from gpuwheel.sources.tree import remove_tree
from gpuwheel.wheels import archive, metadata
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary, read_binaries
from gpuwheel.wheels.elf import code_digest, is_loadable, read_elf
from gpuwheel.wheels.linkage import is_relative


def finish(bench: Bench, raw: Path, log: Path) -> Path:
    folder = bench.workspace.root / "wheel"
    name = WheelName.parse(raw.name)
    archive.unpack(raw, folder)
    binaries = list(read_binaries(folder))
    if bench.cell.platform is Platform.WIN_AMD64:
        binaries = _repair_for_windows(bench, folder, name, binaries, log)
    elif any(binary.elf for binary in binaries):
        # First: stripping what patchelf has touched can misalign it.
        _strip(bench, [folder / binary.path for binary in binaries if binary.elf], log)
        _set_rpaths(bench, folder, binaries, log)
        name = _repair(bench, folder, name, _prepare_bundling(bench, binaries, log), log)
        binaries = list(read_binaries(folder))  # with those that were bundled, which have needs of their own
        _set_rpaths(bench, folder, binaries, log)

    version = bench.run.version or name.version
    values = {**bench.values, "version": version.public}
    name = replace(
        name,
        version=labelled(version, render_label(bench.cell, bench.run.settings, values)),
        build=render_build_number(bench.cell, bench.run.settings, values) or name.build,
    )
    metadata.stamp(folder, name, _requirements(bench, folder, binaries, values))
    archive.pack(folder, wheel := bench.workspace.root / str(name), epoch=bench.run.epoch)
    remove_tree(folder)
    return wheel


def labelled(version: Version, label: str) -> Version:
    """Add `label`, keeping a local part that the project already has."""
    if not label or f".{label}." in f".{version.local}.":
        return version
    return Version(f"{version}{'.' if version.local else '+'}{label}")


def _tool(bench: Bench, what: str, argv: Sequence[str | Path], log: Path, **variables: str) -> None:
    """Run one of gpuwheel's own tools. Its dependencies' programs lie beside it, which need not be on PATH."""
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
        os.environ.get("PATH", ""),
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITWHEEL_")}
    env |= {"PATH": os.pathsep.join(folders), "TMPDIR": str(bench.workspace.temporary), **variables}
    run_checked(bench.run.host, Command(argv, bench.workspace.root, env, log=log), what)


def _strip(bench: Bench, paths: Sequence[Path], log: Path) -> None:
    """Only what this build linked: a vendor's library may be signed, or already patched."""
    if ours := [path for path in paths if code_digest(path) in bench.session.tally.linked]:
        _tool(
            bench,
            "stripping",
            [bench.kit.compiler.binutils.get("strip", "strip"), "--strip-unneeded", *ours],
            log,
        )


def _torch_libraries(bench: Bench) -> set[str]:
    """They include its libgomp, which an extension must share with it."""
    torch, files = bench.kit.torch, "*.dll" if bench.cell.platform is Platform.WIN_AMD64 else "*.so*"
    return {path.name for path in torch.site.glob(f"torch/lib/{files}")} if torch else set()


def _set_rpaths(bench: Bench, folder: Path, binaries: Sequence[Binary], log: Path) -> None:
    cuda_major = bench.cell.cuda.major if bench.cell.cuda else None
    for binary in binaries:
        entries, path = (
            rpath.wanted_rpath(binary, binaries, _torch_libraries(bench), cuda_major),
            folder / binary.path,
        )
        if binary.elf and entries != binary.elf.rpath and not rpath.overwrite_rpath(path, entries):
            change = ["--force-rpath", "--set-rpath", ":".join(entries)] if entries else ["--remove-rpath"]
            _tool(bench, "setting the RPATH", ["patchelf", *change, path], log)


def _prepare_bundling(bench: Bench, binaries: Sequence[Binary], log: Path) -> list[str]:
    """The folders in which the build's own RPATH entries say that its libraries are.

    A library there that this build linked is finished first, since auditwheel names its copy after its bytes.
    """

    def absolute(entries: Iterable[str]) -> list[str]:
        return [entry for entry in entries if entry.strip("/") and not is_relative(entry)]

    searched = absolute(entry for binary in binaries if binary.elf for entry in binary.elf.rpath)
    searched += absolute(bench.env.get("LD_LIBRARY_PATH", "").split(":"))
    needed, done = [name for binary in binaries for name in binary.needed], {binary.path.name for binary in binaries}
    for name in (name for name in needed if name not in done):
        done.add(name)
        path = next((path.resolve() for folder in searched if (path := Path(folder, name)).is_file()), None)
        is_ours = path and path.is_relative_to(bench.workspace.root) and is_loadable(path)
        if path and is_ours and code_digest(path) in bench.session.tally.linked:
            elf = read_elf(path)
            needed += elf.needed
            searched += absolute(elf.rpath)
            _strip(bench, [path], log)
            rpath.overwrite_rpath(path, list(filter(is_relative, elf.rpath)))
    return searched


def _rocm_libraries(bench: Bench, folder: Path) -> list[str]:
    """They must be those of the user's torch or driver: two copies of the runtime cannot share a process."""
    binaries = read_binaries(folder) if bench.kit.rocm else ()
    return sorted({name for binary in binaries for name in binary.needed if is_rocm_library(name)})


def _repair(bench: Bench, folder: Path, name: WheelName, searched: list[str], log: Path) -> WheelName:
    """Let auditwheel bundle what no requirement provides, and vouch for the platform tag."""
    root, compiler = bench.workspace.root, bench.kit.compiler
    archive.pack(folder, unrepaired := root / str(name), compress=False)
    kept_out = [f"{stem}.so*" for library in cuda_libraries().values() for stem in library.files]
    kept_out += [*_rocm_libraries(bench, folder), "libtorch*", "libc10*", *sorted(_torch_libraries(bench))]
    searched += [str(compiler.root / "lib")] if compiler.root else []
    searched += [str(bench.kit.packages.folder / "lib")] if bench.kit.packages else []
    argv: list[str | Path] = [
        sys.executable,
        "-P",
        "-m",
        "auditwheel",
        "repair",
        "-z0",
        "-w",
        root / "repaired",
    ]
    argv += ["--plat", compiler.manylinux, "--only-plat"] if compiler.manylinux else []
    argv += [f"--exclude={glob}" for glob in kept_out]
    _tool(bench, "repairing the wheel", [*argv, unrepaired], log, AUDITWHEEL_LD_LIBRARY_PATH=":".join(searched))
    (repaired,) = (root / "repaired").iterdir()
    remove_tree(folder)
    archive.unpack(repaired, folder)
    unrepaired.unlink()
    remove_tree(root / "repaired")
    return WheelName.parse(repaired.name)


def _repair_for_windows(bench: Bench, folder: Path, name: WheelName, binaries: list[Binary], log: Path) -> list[Binary]:
    """Returns the binaries that the wheel then has."""
    if not (loaded := [binary for binary in binaries if binary.linkage]):
        return binaries
    # MSVC's own folder has a copy of the C++ runtime too, but only this one is meant to be shipped.
    redistributable = bench.env.get("VCTOOLSREDISTDIR")
    searched = sorted(Path(redistributable).glob("x64/Microsoft.VC*")) if redistributable else []
    searched += [bench.project / entry for entry in bench.env["PATH"].split(os.pathsep)]
    dlls.bundle_dlls(bench.run.host, folder, name, searched, _torch_libraries(bench), log)
    binaries = list(read_binaries(folder))
    needed = {dll for binary in binaries for dll in binary.needed} - {binary.path.name for binary in binaries}
    needed -= _torch_libraries(bench)
    if (cuda := bench.kit.cuda) and (folders := dll_path.nvidia_folders(needed, cuda.version.major)):
        dll_path.add_dll_folders(folder, name.distribution, loaded, folders)
    return binaries


def _from_torch(bench: Bench, cuda_major: int) -> list[str]:
    """The packages that torch requires, and those whose libraries it has otherwise: on Windows, or as a vendor's."""
    own = [*filter(None, (cuda_library_of(name) for name in _torch_libraries(bench) if name.endswith(".dll")))]
    own += [library for library in cuda_libraries().values() if library.with_torch and bench.cell.vendor_torch]
    return [*bench.kit.torch.packages, *(library.package(cuda_major) for library in own)] if bench.kit.torch else []


def _requirements(bench: Bench, folder: Path, binaries: Sequence[Binary], values: dict[str, str]) -> list[Requirement]:
    torch, cuda = bench.kit.torch, bench.kit.cuda
    pin = requirements.torch_requirement(bench.cell, torch.version, binaries) if torch else None
    derived = [pin] if pin else []
    if cuda:
        derived += requirements.nvidia_requirements(cuda, binaries, _from_torch(bench, cuda.version.major))
    configured = [Requirement(template.render(values)) for template in bench.settings.requires]
    merged = requirements.merge(metadata.read_requirements(folder), derived, configured)
    if torch and pin and pin.specifier:
        requirements.check_torch_allowed(merged, torch.version)
    return merged
