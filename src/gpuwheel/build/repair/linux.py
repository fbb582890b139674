"""Repairs a wheel for Linux.

It strips the binaries, sets their RPATHs, and lets auditwheel bundle what nothing else provides.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.recorded_steps import MERGING, may_take
from gpuwheel.build.repair import rpath
from gpuwheel.build.repair.copies import find_copies
from gpuwheel.build.repair.purelib import leave_purelib
from gpuwheel.build.repair.tool import through_tool
from gpuwheel.core.host import Command, run_checked
from gpuwheel.core.libraries import cuda_libraries, is_rocm_library
from gpuwheel.core.system import path_to_own_programs
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary, read_binaries
from gpuwheel.wheels.elf import code_digest, is_loadable, read_elf
from gpuwheel.wheels.linkage import is_relative

_LIBRT = "librt.so.1"
_IN_LIBRT = re.compile(r"shm_(open|unlink)|timer_(create|delete|[gs]ettime)|(aio|mq)_[a-z]+(64)?")


def repair(
    build_env: BuildEnv, folder: Path, name: WheelName, log: Path
) -> tuple[WheelName, list[Binary]]:
    """Change the unpacked wheel in `folder`, and return its new name and its binaries."""
    _move_out_of_purelib(build_env, folder)
    binaries = list(read_binaries(folder))
    if _merge_copies(build_env, folder, binaries, log):
        binaries = list(read_binaries(folder))
    elf_files = [folder / binary.path for binary in binaries if binary.elf]
    if not elf_files:
        return name, binaries
    # Stripping comes first, since it can misalign a file that patchelf has changed.
    _strip(build_env, elf_files, log)
    _set_rpaths(build_env, folder, binaries, log)
    _link_librt(build_env, folder, binaries, log)
    searched = _prepare_bundling(build_env, binaries, log)
    name = _bundle(build_env, folder, name, searched, log)
    # The libraries that were bundled need RPATHs too.
    binaries = list(read_binaries(folder))
    _set_rpaths(build_env, folder, binaries, log)
    return name, binaries


def _run_tool(
    build_env: BuildEnv, what: str, argv: Sequence[str | Path], log: Path, **variables: str
) -> None:
    """Run a program that was installed with gpuwheel."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITWHEEL_")}
    env["PATH"] = path_to_own_programs()
    env["TMPDIR"] = str(build_env.workspace.temporary)
    command = Command(argv, build_env.workspace.root, env | variables, log=log)
    run_checked(build_env.run.machine.host, command, what)


def _move_out_of_purelib(build_env: BuildEnv, folder: Path) -> None:
    binaries = leave_purelib(folder)
    if binaries:
        text = f"moved the wheel's files out of purelib, since {binaries[0]} is a binary"
        build_env.session.notify_once(text)


def _merge_copies(build_env: BuildEnv, folder: Path, binaries: Sequence[Binary], log: Path) -> bool:
    """Leave one whole file of each library that has copies, and return whether any file changed."""
    session = build_env.session
    may_merge = may_take(build_env.cell_tools.store.locked, MERGING)
    for copies in find_copies(folder, binaries):
        target = copies.whole[0].name
        if copies.forwarding and may_merge:
            for path in copies.forwarding:
                path.unlink()
                _write_forwarder(build_env, path, target, log)
            build_env.steps_taken.add(MERGING)
            names = " and ".join(path.name for path in copies.forwarding)
            session.notify_once(f"replaced identical copies of {target} with stubs: {names}")
        if len(copies.whole) > 1:
            names = " and ".join(path.name for path in copies.whole)
            text = f"{names} are identical copies of one library, and the wheel needs each whole"
            session.notify_once(f"{text}. Without VERSION and SOVERSION it has one", warning=True)
    return MERGING in build_env.steps_taken


def _write_forwarder(build_env: BuildEnv, path: Path, target: str, log: Path) -> None:
    """Write a library that has nothing of its own, and loads `target` from its folder."""
    # The linker would name the real library by its SONAME, which may be the forwarder's own name.
    placeholder = build_env.workspace.temporary / "forwarded.so"
    link: list[str | Path] = [build_env.cell_tools.compiler.cc, "-shared", "-nostdlib"]
    link += ["-Wl,--no-as-needed,-z,noexecstack,--build-id=none", "-xc", os.devnull, "-xnone"]
    what = f"replacing {path.name}"
    _run_tool(build_env, what, [*link, f"-Wl,-soname,{target}", "-o", placeholder], log)
    _run_tool(build_env, what, [*link, placeholder, "-Wl,-rpath,$ORIGIN", "-o", path], log)


def _was_linked_here(build_env: BuildEnv, path: Path) -> bool:
    return code_digest(path) in build_env.session.tally.linked


def _strip(build_env: BuildEnv, paths: Sequence[Path], log: Path) -> None:
    """Strip the files that this build linked. A vendor's may be signed, or already patched."""
    ours = [path for path in paths if _was_linked_here(build_env, path)]
    if ours:
        strip = build_env.cell_tools.compiler.binutils.get("strip", "strip")
        _run_tool(build_env, "stripping", [strip, "--strip-unneeded", *ours], log)


def _set_rpaths(build_env: BuildEnv, folder: Path, binaries: Sequence[Binary], log: Path) -> None:
    cuda_major = build_env.cell.cuda.major if build_env.cell.cuda else None
    torch_libraries = build_env.cell_tools.torch_libraries
    for binary in binaries:
        entries = rpath.wanted_rpath(binary, binaries, torch_libraries, cuda_major)
        if not binary.elf or entries == binary.elf.rpath:
            continue
        path = folder / binary.path
        if rpath.overwrite_rpath(path, entries):
            continue
        if entries:
            flags = ["--force-rpath", "--set-rpath", ":".join(entries)]
        else:
            flags = ["--remove-rpath"]
        _run_tool(build_env, "setting the RPATH", ["patchelf", *flags, path], log)


def _link_librt(build_env: BuildEnv, folder: Path, binaries: Sequence[Binary], log: Path) -> None:
    """Add the librt that cudart_static needs. Projects forget it, since glibc 2.34 merged it."""
    for binary in binaries:
        if not binary.elf or _LIBRT in binary.needed:
            continue
        if binary.uses_torch:  # torch loads librt itself.
            continue
        imports = binary.elf.imports
        unlinked = [symbol.name for symbol in imports if not symbol.version and not symbol.is_weak]
        if any(map(_IN_LIBRT.fullmatch, unlinked)):
            path = folder / binary.path
            _run_tool(build_env, "linking librt", ["patchelf", "--add-needed", _LIBRT, path], log)


def _prepare_bundling(build_env: BuildEnv, binaries: Sequence[Binary], log: Path) -> list[str]:
    """Return the folders in which the build's RPATHs and LD_LIBRARY_PATH say its libraries are.

    A library there that this build linked is stripped and gets its final RPATH now, since
    auditwheel names the bundled copy after a hash of its bytes.
    """
    searched: list[str] = []
    pending: list[str] = []
    for binary in binaries:
        pending += binary.needed
        if binary.elf:
            searched += _absolute(binary.elf.rpath)
    searched += _absolute(build_env.env.get("LD_LIBRARY_PATH", "").split(":"))

    done = {binary.path.name for binary in binaries}
    while pending:
        name = pending.pop(0)
        if name in done:
            continue
        done.add(name)
        path = _find_library(name, searched)
        if path is None or not path.is_relative_to(build_env.workspace.root):
            continue
        if is_loadable(path) and _was_linked_here(build_env, path):
            elf = read_elf(path)
            pending += elf.needed
            searched += _absolute(elf.rpath)
            _strip(build_env, [path], log)
            rpath.overwrite_rpath(path, list(filter(is_relative, elf.rpath)))
    return searched


def _absolute(entries: Iterable[str]) -> list[str]:
    return [entry for entry in entries if entry.strip("/") and not is_relative(entry)]


def _find_library(name: str, folders: Iterable[str]) -> Path | None:
    for folder in folders:
        if Path(folder, name).is_file():
            return Path(folder, name).resolve()
    return None


def _never_bundled(build_env: BuildEnv, folder: Path) -> list[str]:
    """Return the globs of the libraries that must come from the user's CUDA, ROCm and torch."""
    globs = []
    for library in cuda_libraries().values():
        globs += [f"{stem}.so*" for stem in library.files]
    if build_env.cell_tools.rocm:
        # Two copies of ROCm's runtime cannot share a process.
        needed: set[str] = set()
        for binary in read_binaries(folder):
            needed.update(binary.needed)
        globs += sorted(filter(is_rocm_library, needed))
    return [*globs, "libtorch*", "libc10*", *sorted(build_env.cell_tools.torch_libraries)]


def _bundle(
    build_env: BuildEnv, folder: Path, name: WheelName, searched: Sequence[str], log: Path
) -> WheelName:
    """Let auditwheel bundle what no requirement provides, and verify the platform tag."""
    compiler, packages = build_env.cell_tools.compiler, build_env.cell_tools.packages
    library_path = list(searched)
    if compiler.root:
        library_path.append(str(compiler.root / "lib"))
    if packages:
        library_path.append(str(packages.folder / "lib"))
    variables = {"AUDITWHEEL_LD_LIBRARY_PATH": ":".join(library_path)}
    flags = []
    if compiler.manylinux:
        flags += ["--plat", compiler.manylinux, "--only-plat"]
    flags += [f"--exclude={glob}" for glob in _never_bundled(build_env, folder)]

    def auditwheel(wheel: Path, out: Path) -> None:
        argv: list[str | Path] = [sys.executable, "-P", "-m", "auditwheel", "repair"]
        argv += ["-z0", "-w", out, *flags, wheel]
        _run_tool(build_env, "repairing the wheel", argv, log, **variables)

    return through_tool(folder, name, auditwheel)
