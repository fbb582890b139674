"""Fetching torch, from an index on loopback. Its torch is a small one that needs a small cuBLAS."""

import os
import subprocess

import pytest
from support.files import write_files, write_wheel
from support.projects import TOOLS, output_of
from support.servers import serving

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python
from gpuwheel.hosts.local import LocalHost
from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch import TorchSupplier
from gpuwheel.toolchain.venv import Venv

pytestmark = pytest.mark.compiler

LOADS_CUBLAS = """
    import ctypes, os
    library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", "libtorch_cuda.so"))
"""


def write_index(folder, *, cuda="13.0", at_import=""):
    sources = {
        "cublas.c": "int cublasCreate(void) { return 0; }",
        "cublas.map": "libcublas.so.13 { cublasCreate; };",
        "torch.c": "int cublasCreate(void);\nint start(void) { return cublasCreate(); }",
    }
    script = """
        $CC -shared -fPIC cublas.c -o libcublas.so.13 -Wl,-soname,libcublas.so.13,--version-script=cublas.map
        $CC -shared -fPIC torch.c libcublas.so.13 -o libtorch_cuda.so '-Wl,-rpath,$ORIGIN/../../nvidia/cu13/lib'
    """
    env = {"CC": str(TOOLS.host_compiler(13).cc)}
    subprocess.run(["/bin/sh", "-ec", script], cwd=write_files(folder, sources), env=env, check=True)
    cublas = {"nvidia/cu13/lib/libcublas.so.13": (folder / "libcublas.so.13").read_bytes()}
    cublas["nvidia/cu13/include/cublas_v2.h"] = "int cublasCreate(void);"
    write_wheel(folder / "nvidia-cublas", "nvidia_cublas-13.0-py3-none-any.whl", cublas)
    torch = {
        "torch/__init__.py": f"{LOADS_CUBLAS}    {at_import}",
        "torch/version.py": f"__version__ = '2.11.1'\ncuda: str = '{cuda}'",
        "torch/lib/libtorch_cuda.so": (folder / "libtorch_cuda.so").read_bytes(),
    }
    for version in ("2.11.0", "2.11.1", "2.12.0"):
        write_wheel(folder / "torch", f"torch-{version}-py3-none-any.whl", torch, ["nvidia-cublas"])
    write_wheel(folder / "helper", "helper-1-py3-none-any.whl", {"helper.py": ""}, ["torch==2.12.0"])
    return folder


def provide(folder, url):
    (cell,) = make_plan(load_settings(None, None, [("", "torch", "2.11"), ("", "python", "3.12")]), Project()).cells
    store, python, warnings = ToolStore(folder / "tools", LocalHost()), TOOLS.python(Python(12)), []
    torch = TorchSupplier(store, python, TOOLS.host_compiler(13), warnings.append).provide(cell, url, full=False)
    return torch, Venv.create(store.uv, folder / "venv", python, torch.site, torch.stubs), warnings


START = ("-c", "import torch; print(torch.library.start())")


def test_the_slim_environment_has_headers_and_stubs_in_place_of_libraries(tmp_path):
    with serving(write_index(tmp_path / "index")) as index:
        torch, venv, warnings = provide(tmp_path, index.url)
    assert (torch.pins, warnings) == (("nvidia-cublas==13.0", "torch==2.11.1"), [])
    assert (torch.include / "cublas_v2.h").exists()
    assert not (torch.site / "nvidia").exists()
    assert output_of(venv.python, *START, env={}) == "1"  # a stub's functions fail


def test_setup_py_alone_sees_a_gpu_for_each_target(tmp_path):
    cuda = "import types; cuda = types.SimpleNamespace(is_available=bool, device_count=int, get_device_capability=None)"
    with serving(write_index(tmp_path / "index", at_import=cuda)) as index:
        _, venv, _ = provide(tmp_path, index.url)
    asks = """from torch import cuda
print(cuda.is_available(), [cuda.get_device_capability(number) for number in range(cuda.device_count())])"""
    write_files(tmp_path, {"setup.py": asks, "other.py": asks})
    env = {"TORCH_CUDA_ARCH_LIST": "8.0;12.0a+PTX"}
    assert output_of(venv.python, tmp_path / "setup.py", env=env) == "True [(8, 0), (12, 0)]"
    assert output_of(venv.python, tmp_path / "other.py", env=env) == "False []"
    assert output_of(venv.python, tmp_path / "setup.py", env={}) == "False []"


@pytest.mark.parametrize(
    ("at_import", "ranges", "cause"),
    [("assert library.start() == 0", True, "importing torch failed"), ("", False, "does not send parts")],
)
def test_where_slim_will_not_do_everything_is_fetched(tmp_path, at_import, ranges, cause):
    with serving(write_index(tmp_path / "index", at_import=at_import), ranges=ranges) as index:
        torch, venv, warnings = provide(tmp_path, index.url)
    assert cause in warnings[0]
    assert (torch.stubs, (torch.include / "cublas_v2.h").exists()) == ([], True)
    assert output_of(venv.python, *START, env={}) == "0"


def test_no_build_requirement_brings_another_torch(tmp_path):
    with serving(write_index(tmp_path / "index")) as index:
        _, venv, _ = provide(tmp_path, index.url)
        venv.install(["helper"], [], {**os.environ, "UV_INDEX": index.url})
    script = "import helper, importlib.metadata as m; print(m.version('torch'))"
    assert output_of(venv.python, "-c", script) == "2.11.1"


def test_a_torch_for_another_cuda_is_refused(tmp_path):
    with serving(write_index(tmp_path / "index", cuda="12.8")) as index, pytest.raises(GpuwheelError) as caught:
        provide(tmp_path, index.url)
    assert caught.value.message == "the torch that was fetched is built for CUDA 12.8, not for CUDA 13.0"
