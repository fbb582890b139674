"""Repairs a wheel for Linux: strips it, sets its RPATHs, and lets auditwheel bundle what nothing else provides."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.repair import rpath
from gpuwheel.build.repair.tool import through_tool
from gpuwheel.core.host import Command, run_checked
from gpuwheel.core.libraries import cuda_libraries, is_rocm_library
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary, read_binaries
from gpuwheel.wheels.elf import code_digest, is_loadable, read_elf
from gpuwheel.wheels.linkage import is_relative

_LIBRT = "librt.so.1"
_IN_LIBRT = re.compile(r"shm_(open|unlink)|timer_(create|delete|[gs]ettime)|(aio|mq)_[a-z]+(64)?")


def repair(
    build_env: BuildEnv, folder: Path, name: WheelName, log: Path
) -> tuple[WheelName, list[Binary]]:
    """Change the unpacked wheel in `folder`. Returns the name and the binaries that it then has."""
    binaries = list(read_binaries(folder))
    if any(binary.elf for binary in binaries):
        # First: stripping what patchelf has touched can misalign it.
        _strip(build_env, [folder / binary.path for binary in binaries if binary.elf], log)
        _set_rpaths(build_env, folder, binaries, log)
        _link_librt(build_env, folder, binaries, log)
        name = _bundle(build_env, folder, name, _prepare_bundling(build_env, binaries, log), log)
        binaries = list(
            read_binaries(folder)
        )  # with those that were bundled, which have needs of their own
        _set_rpaths(build_env, folder, binaries, log)
    return name, binaries


def _tool(
    build_env: BuildEnv, what: str, argv: Sequence[str | Path], log: Path, **variables: str
) -> None:
    """Run one of gpuwheel's own tools. Its dependencies' programs lie beside it, which need not be on PATH."""
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
        os.environ.get("PATH", ""),
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITWHEEL_")}
    env |= {
        "PATH": os.pathsep.join(folders),
        "TMPDIR": str(build_env.workspace.temporary),
        **variables,
    }
    run_checked(
        build_env.run.machine.host, Command(argv, build_env.workspace.root, env, log=log), what
    )


def _strip(build_env: BuildEnv, paths: Sequence[Path], log: Path) -> None:
    """Only what this build linked: a vendor's library may be signed, or already patched."""
    if ours := [path for path in paths if code_digest(path) in build_env.session.tally.linked]:
        _tool(
            build_env,
            "stripping",
            [
                build_env.cell_tools.compiler.binutils.get("strip", "strip"),
                "--strip-unneeded",
                *ours,
            ],
            log,
        )


def _set_rpaths(build_env: BuildEnv, folder: Path, binaries: Sequence[Binary], log: Path) -> None:
    cuda_major = build_env.cell.cuda.major if build_env.cell.cuda else None
    for binary in binaries:
        entries = rpath.wanted_rpath(
            binary, binaries, build_env.cell_tools.torch_libraries, cuda_major
        )
        path = folder / binary.path
        if binary.elf and entries != binary.elf.rpath and not rpath.overwrite_rpath(path, entries):
            change = (
                ["--force-rpath", "--set-rpath", ":".join(entries)]
                if entries
                else ["--remove-rpath"]
            )
            _tool(build_env, "setting the RPATH", ["patchelf", *change, path], log)


def _link_librt(build_env: BuildEnv, folder: Path, binaries: Sequence[Binary], log: Path) -> None:
    """Add the librt that cudart_static needs, and that projects forget since glibc 2.34 merged it."""
    for binary in binaries:
        if not binary.elf or binary.uses_torch or _LIBRT in binary.needed:  # torch loads it
            continue
        unlinked = (s.name for s in binary.elf.imports if not s.version and not s.is_weak)
        if any(map(_IN_LIBRT.fullmatch, unlinked)):
            _tool(
                build_env,
                "linking librt",
                ["patchelf", "--add-needed", _LIBRT, folder / binary.path],
                log,
            )


def _prepare_bundling(build_env: BuildEnv, binaries: Sequence[Binary], log: Path) -> list[str]:
    """The folders in which the build's own RPATH entries say that its libraries are.

    A library there that this build linked is finished first, since auditwheel names its copy after its bytes.
    """

    def absolute(entries: Iterable[str]) -> list[str]:
        return [entry for entry in entries if entry.strip("/") and not is_relative(entry)]

    searched = absolute(entry for binary in binaries if binary.elf for entry in binary.elf.rpath)
    searched += absolute(build_env.env.get("LD_LIBRARY_PATH", "").split(":"))
    needed, done = (
        [name for binary in binaries for name in binary.needed],
        {binary.path.name for binary in binaries},
    )
    for name in (name for name in needed if name not in done):
        done.add(name)
        path = next(
            (path.resolve() for folder in searched if (path := Path(folder, name)).is_file()), None
        )
        is_ours = path and path.is_relative_to(build_env.workspace.root) and is_loadable(path)
        if path and is_ours and code_digest(path) in build_env.session.tally.linked:
            elf = read_elf(path)
            needed += elf.needed
            searched += absolute(elf.rpath)
            _strip(build_env, [path], log)
            rpath.overwrite_rpath(path, list(filter(is_relative, elf.rpath)))
    return searched


def _rocm_libraries(build_env: BuildEnv, folder: Path) -> list[str]:
    """They must be those of the user's torch or driver: two copies of the runtime cannot share a process."""
    binaries = read_binaries(folder) if build_env.cell_tools.rocm else ()
    return sorted({name for binary in binaries for name in binary.needed if is_rocm_library(name)})


def _bundle(
    build_env: BuildEnv, folder: Path, name: WheelName, searched: list[str], log: Path
) -> WheelName:
    """Let auditwheel bundle what no requirement provides, and vouch for the platform tag."""
    compiler = build_env.cell_tools.compiler
    kept_out = [f"{stem}.so*" for library in cuda_libraries().values() for stem in library.files]
    kept_out += [
        *_rocm_libraries(build_env, folder),
        "libtorch*",
        "libc10*",
        *sorted(build_env.cell_tools.torch_libraries),
    ]
    searched += [str(compiler.root / "lib")] if compiler.root else []
    searched += (
        [str(build_env.cell_tools.packages.folder / "lib")] if build_env.cell_tools.packages else []
    )
    flags = ["--plat", compiler.manylinux, "--only-plat"] if compiler.manylinux else []
    flags += [f"--exclude={glob}" for glob in kept_out]

    def auditwheel(wheel: Path, out: Path) -> None:
        argv: list[str | Path] = [
            sys.executable,
            "-P",
            "-m",
            "auditwheel",
            "repair",
            "-z0",
            "-w",
            out,
            *flags,
            wheel,
        ]
        _tool(
            build_env,
            "repairing the wheel",
            argv,
            log,
            AUDITWHEEL_LD_LIBRARY_PATH=":".join(searched),
        )

    return through_tool(folder, name, auditwheel)
