"""Linux on aarch64: its packages, and gpuwheel itself under QEMU with the real compilers for that machine."""

import json
import os
import shutil
import subprocess

import pytest
from support.files import write_files
from support.foreign import CUDA, PYTHON, install_conda, install_gpuwheel, install_wheels
from support.projects import member, output_of, tiny

from gpuwheel.core.cell import Platform
from gpuwheel.core.versions import Python, Release
from gpuwheel.toolchain.cuda.toolkit import conda_specs, cuda_in
from gpuwheel.toolchain.gcc import gcc_program, gcc_specs
from gpuwheel.toolchain.python.interpreter import python_spec
from gpuwheel.toolchain.store import Installed
from gpuwheel.toolchain.tools import BINUTILS

ARM = Platform.LINUX_AARCH64
QEMU = shutil.which("qemu-aarch64-static")
# From Linux 6.7, a user namespace has a table of interpreters to itself, so the machine's stays as it is.
OWN_TABLE = 'mount -t binfmt_misc none "$0/table"'
EMULATED = rf"""
{OWN_TABLE}
printf %s ':arm:M:16:\x02\x00\xb7\x00:\xfe\xff\xff\xff:{QEMU}:F' > "$0/table/register"
mount -t overlay overlay -o "lowerdir=$0/etc:/etc" /etc
exec "$@"
"""


def test_cuda_is_the_one_for_servers(tmp_path):
    specs = conda_specs(None, ARM, Release((12, 9)), ["cudart", "driver"])
    assert specs[-2:] == ["cuda-driver-dev_linux-aarch64", "arm-variant * sbsa"]
    write_files(tmp_path, {"targets/sbsa-linux/lib/libcudart.so": ""})
    assert cuda_in(Installed(tmp_path, ()), ARM, Release((12, 9))).lib == tmp_path / "targets/sbsa-linux/lib"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """gcc and Python, from the specs that gpuwheel would use."""
    root = tmp_path_factory.mktemp("aarch64")
    install_conda(ARM, root / "gcc", *gcc_specs(ARM, 13))
    install_conda(ARM, root / "python", python_spec(Python.parse(PYTHON)))
    yield root
    shutil.rmtree(root)


@pytest.mark.slow
@pytest.mark.network
def test_the_specs_give_the_programs_and_the_glibc_that_are_expected(tools):
    assert [name for name in ("gcc", "g++", *BINUTILS) if not (tools / "gcc" / gcc_program(ARM, name)).exists()] == []
    assert len(list(tools.glob("gcc/aarch64-conda-linux-gnu/sysroot/lib64/libc-2.28.so"))) == 1
    assert (tools / "python/bin" / f"python{PYTHON}").is_file()


@pytest.fixture
def emulated(tools):
    """Runs gpuwheel on glibc 2.28, with those tools and NVIDIA's wheels as the machine's own toolchain."""
    (tools / "table").mkdir()
    namespace = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]
    if not QEMU or subprocess.run([*namespace, OWN_TABLE, tools], check=False).returncode:
        pytest.skip("needs qemu-user-static, and binfmt_misc in a user namespace")
    system = tools / "etc/qemu-binfmt/aarch64"  # where QEMU looks for the loader and its libraries
    shutil.copytree(tools / "gcc/aarch64-conda-linux-gnu/sysroot", system, symlinks=True)
    for name in ("libgcc_s.so.1", "libstdc++.so.6"):
        shutil.copy(tools / "gcc/lib" / name, system / "lib64")
    for name in ("gcc", "g++", *BINUTILS):
        (tools / "python/bin" / name).symlink_to(tools / "gcc" / gcc_program(ARM, name))
    install_gpuwheel(ARM, site := tools / f"python/lib/python{PYTHON}/site-packages", tools)
    install_wheels(ARM, tools / "cuda", CUDA)
    (tools / "cuda/nvidia/cu13/lib/libcudart.so").symlink_to("libcudart.so.13")
    env = os.environ | {
        "PATH": f"{tools}/python/bin:{site}/bin:{os.defpath}",
        "CUDA_HOME": f"{tools}/cuda/nvidia/cu13",
        "GPUWHEEL_TOOLS_DIR": f"{tools}/tools",
        "GPUWHEEL_CACHE_DIR": f"{tools}/cache",
    }
    start = [*namespace, EMULATED, tools, f"python{PYTHON}", "-m", "gpuwheel"]
    return lambda *arguments, cwd: output_of(*start, *arguments, cwd=cwd, env=env)


@pytest.mark.slow
@pytest.mark.network
def test_a_wheel_is_built_reused_repaired_and_imported(emulated, gpuwheel, tmp_path):
    tiny(tmp_path, 'toolchain = "system"')
    first, second = (
        json.loads(emulated("build", f"--python={PYTHON}", "--json", cwd=tmp_path))["wheels"][0] for _ in range(2)
    )
    assert (first["steps"]["ran"], second["steps"]["ran"], second["sha256"]) == (6, 0, first["sha256"])
    wheel = tmp_path / first["path"]
    assert wheel.match("tiny-1.0+cu130-cp311-cp311-manylinux_2_2?_aarch64.whl")
    assert b"nvidia-cuda-runtime<14,>=13.0" in member(wheel, "METADATA")
    (binary,) = gpuwheel("inspect", wheel, "--json").json["binaries"]
    assert binary["sass"] == ["90"]
    assert "passed: native files imported: 1" in emulated("test", cwd=tmp_path)
