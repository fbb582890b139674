"""A ROCm that is put together from packages, for the releases in data/rocm.toml."""

import re
import shlex
import shutil
from pathlib import Path

from gpuwheel.core.compat import read_data
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import write_script
from gpuwheel.core.versions import Release
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.store import GB, ToolStore
from gpuwheel.toolchain.tools import HostCompiler, Rocm
from gpuwheel.toolchain.torch import slim
from gpuwheel.wheels.elf import read_elf

_FILES = Path(__file__).with_name("rocm_files")
_ANY_MACHINE = ["--no-deps", "--python-version=3.12", "--python-platform=x86_64-manylinux_2_28"]


def provision_rocm(store: ToolStore, version: Release, compiler: HostCompiler) -> Rocm:
    releases = read_data("rocm")["releases"]
    if (facts := releases.get(str(version.series))) is None:
        raise GpuwheelError(
            f"there are no packages of ROCm {version.series}; gpuwheel can fetch {', '.join(releases)}",
            'Name an `image` that has it, or install it and set toolchain = "system".',
        )
    llvm, (major, minor) = facts["llvm"], version.series.parts
    wanted = store.locked.get("rocm") or [
        f"hip-runtime-amd >={major},<{major}.{minor + 1}",
        f"rocm-device-libs {major}.*",
        *(
            f"{name} {llvm}.*"
            for name in (f"clang-{llvm}", "clang-tools", "libclang13", "lld", "llvm-tools")
        ),
        f"compiler-rt {llvm}.*",
        facts["headers"],
    ]

    def install(folder: Path) -> list[str]:
        pins = install_packages(
            store, packages := folder / "packages", [spec for spec in wanted if "==" not in spec]
        )
        (carrier,) = store.uv.resolve([spec for spec in wanted if "==" in spec], _ANY_MACHINE)
        slim.fetch_headers([carrier], folder / "headers")
        _lay_out(folder, packages, version)
        flags = _clang_flags(folder, packages, compiler)
        write_script(
            folder / "llvm/bin/clang++",
            f'exec {shlex.join([f"{packages}/bin/clang-{llvm}", *flags])} "$@"',
        )
        return [*pins, carrier.pin]

    scripts = sorted(path.read_text() for path in _FILES.rglob("*") if path.is_file())
    rocm = store.provide(
        f"ROCm {version.series}", [wanted, compiler.root, scripts], install, 2 * GB
    )
    root = rocm.folder
    return Rocm(
        root, root / "bin" / "hipcc", root / "llvm/bin/clang++", root / "packages", rocm.pins
    )


def _lay_out(root: Path, packages: Path, version: Release) -> None:
    """Show a build HIP alone, and not the headers and libraries of all that the packages depend on."""
    shutil.copytree(_FILES, root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for script in root.glob("bin/*"):
        script.chmod(0o755)
    (root / "include").mkdir()
    (root / "headers" / "hip").rename(root / "include" / "hip")
    shutil.rmtree(root / "headers")
    header = (root / "include/hip/hip_version.h").read_text()
    numbers = re.findall(r"#define (HIP_VERSION_(?:MAJOR|MINOR|PATCH)) (\d+)", header)
    texts = {"share/hip/version": "".join(f"{name}={number}\n" for name, number in numbers)}
    texts[".info/version"] = f"{version.series}.0\n"
    for file in packages.glob("lib/cmake/hip*/*.cmake"):
        texts[str(file.relative_to(packages))] = file.read_text().replace(str(packages), str(root))
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    names = [path.name for path in packages.glob("lib/lib*hip*.so*")]
    for name in names:  # which grows by what they need, so that a program can load them from here
        if (library := packages / "lib" / name).exists() and not (root / "lib" / name).exists():
            (root / "lib" / name).symlink_to(library)
            names += read_elf(library).needed


def _clang_flags(root: Path, packages: Path, compiler: HostCompiler) -> list[str]:
    """With gcc's sysroot and libstdc++, so that what it links is as portable."""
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
