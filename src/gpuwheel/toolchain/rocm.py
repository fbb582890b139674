"""Assembles a ROCm from packages, for the releases in data/rocm.toml."""

import re
import shlex
import shutil
from pathlib import Path

from gpuwheel.core.compat import read_data
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import write_script
from gpuwheel.core.versions import Release
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.pins import Pins
from gpuwheel.toolchain.store import GB, ToolStore
from gpuwheel.toolchain.tools import HostCompiler, Rocm
from gpuwheel.toolchain.torch import slim
from gpuwheel.wheels.elf import read_elf

_FILES = Path(__file__).with_name("rocm_files")
_ANY_MACHINE = ["--no-deps", "--python-version=3.12", "--python-platform=x86_64-manylinux_2_28"]


def provision_rocm(store: ToolStore, version: Release, compiler: HostCompiler) -> Rocm:
    releases = read_data("rocm")["releases"]
    facts = releases.get(str(version.series))
    if facts is None:
        raise GpuwheelError(
            f"there are no packages of ROCm {version.series}; "
            f"gpuwheel can fetch {', '.join(releases)}",
            'Name an `image` that has it, or install it and set toolchain = "system".',
        )
    llvm = facts["llvm"]
    wanted = store.locked.get("rocm") or [*_conda_specs(version, llvm), facts["headers"]]

    def install(folder: Path) -> list[str]:
        packages = folder / "packages"
        sources = Pins.parse(wanted)
        pins = install_packages(store, packages, sources.conda)
        # HIP's headers come out of a wheel on PyPI.
        (headers_wheel,) = store.uv.resolve(sources.pypi, _ANY_MACHINE)
        slim.fetch_headers([headers_wheel], folder / "headers")
        _lay_out(folder, packages, version)
        flags = _clang_flags(folder, packages, compiler)
        clang = shlex.join([f"{packages}/bin/clang-{llvm}", *flags])
        write_script(folder / "llvm/bin/clang++", f'exec {clang} "$@"')
        return [*pins, headers_wheel.pin]

    scripts = sorted(path.read_text() for path in _FILES.rglob("*") if path.is_file())
    request = [wanted, compiler.root, scripts]
    rocm = store.provide(f"ROCm {version.series}", request, install, 2 * GB)
    return Rocm(
        root=rocm.folder,
        hipcc=rocm.folder / "bin" / "hipcc",
        clang=rocm.folder / "llvm/bin/clang++",
        llvm=rocm.folder / "packages",
        pins=rocm.pins,
    )


def _conda_specs(version: Release, llvm: object) -> list[str]:
    major, minor = version.series.parts
    specs = [f"hip-runtime-amd >={major},<{major}.{minor + 1}", f"rocm-device-libs {major}.*"]
    for name in (f"clang-{llvm}", "clang-tools", "libclang13", "lld", "llvm-tools", "compiler-rt"):
        specs.append(f"{name} {llvm}.*")
    return specs


def _lay_out(root: Path, packages: Path, version: Release) -> None:
    """Make `root` look like /opt/rocm.

    It shows a build only HIP, and not the headers and libraries of all the packages' dependencies.
    """
    shutil.copytree(_FILES, root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for script in root.glob("bin/*"):
        script.chmod(0o755)
    (root / "include").mkdir()
    (root / "headers" / "hip").rename(root / "include" / "hip")
    shutil.rmtree(root / "headers")

    header = (root / "include/hip/hip_version.h").read_text()
    numbers = re.findall(r"#define (HIP_VERSION_(?:MAJOR|MINOR|PATCH)) (\d+)", header)
    texts = {
        "share/hip/version": "".join(f"{name}={number}\n" for name, number in numbers),
        ".info/version": f"{version.series}.0\n",
    }
    for file in packages.glob("lib/cmake/hip*/*.cmake"):
        texts[str(file.relative_to(packages))] = file.read_text().replace(str(packages), str(root))
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    _link_libraries(root / "lib", packages / "lib")


def _link_libraries(folder: Path, source: Path) -> None:
    """Link HIP's libraries and all that they need, so that programs can load them from `folder`."""
    pending = [path.name for path in source.glob("lib*hip*.so*")]
    while pending:
        name = pending.pop()
        if (source / name).exists() and not (folder / name).exists():
            (folder / name).symlink_to(source / name)
            pending += read_elf(source / name).needed


def _clang_flags(root: Path, packages: Path, compiler: HostCompiler) -> list[str]:
    """Return the flags that give clang gcc's sysroot and libstdc++, so its output is portable."""
    assert compiler.root is not None
    target = "x86_64-conda-linux-gnu"
    return [
        "--driver-mode=g++",
        "--no-default-config",
        "--start-no-unused-arguments",
        f"--target={target}",
        f"--gcc-toolchain={compiler.root}",
        f"--sysroot={compiler.root / target / 'sysroot'}",
        f"--rocm-path={root}",
        f"--rocm-device-lib-path={packages / 'lib/amdgcn/bitcode'}",
        f"-L{compiler.root / 'hybrid'}",
        "-Wl,--exclude-libs,libstdc++.a,-z,noexecstack",
        "--end-no-unused-arguments",
    ]
