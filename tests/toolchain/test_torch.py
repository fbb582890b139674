"""Fetching torch, from an index on loopback. Its torch is a small one that needs a small cuBLAS."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.files import write_files, write_wheel
from support.projects import TOOLS, output_of
from support.servers import serving

from gpuwheel.build import cell_tools
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python, Torch
from gpuwheel.hosts.local import LocalHost
from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.python.venv import Venv
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.install import TorchSupplier
from gpuwheel.toolchain.torch.libraries import find_torch

pytestmark = pytest.mark.compiler

LOADS_CUBLAS = """
    import ctypes, os
    library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", "libtorch_cuda.so"))
"""


def write_index(folder, *, cuda="13.0", at_import="", requires=("nvidia-cublas",)):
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
        "torch/include/ATen/cuda/CUDAContext.h": "",
        "torch/include/twin_a.h": "#pragma once\nnamespace at {}\n",
        "torch/include/twin_b.h": "#pragma once\nnamespace at {}\n",
        "torch/lib/libtorch_cuda.so": (folder / "libtorch_cuda.so").read_bytes(),
    }
    for version in ("2.11.0", "2.11.1", "2.12.0"):
        write_wheel(folder / "torch", f"torch-{version}-py3-none-any.whl", torch, requires)
    write_wheel(folder / "helper", "helper-1-py3-none-any.whl", {"helper.py": ""}, ["torch==2.12.0"])
    write_wheel(folder / "triton", "triton-3-py3-none-any.whl")
    for project in filter(Path.is_dir, folder.iterdir()):
        write_page(project)
    return folder


def write_page(project):
    """Like PyTorch's nightly pages, it offers each wheel's metadata, and gives no hashes."""
    links = []
    for wheel in sorted(project.glob("*.whl")):
        with zipfile.ZipFile(wheel) as zipped:
            (metadata,) = [name for name in zipped.namelist() if name.endswith("/METADATA")]
            Path(f"{wheel}.metadata").write_bytes(zipped.read(metadata))
        links.append(f'<a href="{wheel.name}" data-core-metadata="true">{wheel.name}</a>')
    (project / "index.html").write_text("\n".join(links))


def whole_downloads(index):
    return [Path(path).name for path, part in index.requests if path.endswith(".whl") and not part]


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


def test_the_time_of_unpacking_does_not_change_the_preprocessed_text(tmp_path):
    def preprocessed(torch):
        argv = [TOOLS.host_compiler(13).cxx, "-E", "-xc++", "-I.", "-"]
        return output_of(*argv, cwd=torch.site / "torch/include", input="#include <twin_a.h>\n#include <twin_b.h>")

    with serving(write_index(tmp_path / "index")) as index:
        first, _, _ = provide(tmp_path, index.url)
        expected = preprocessed(first)
        shutil.rmtree(first.folder)
        for time, name in enumerate(["twin_a.h", "twin_b.h"]):
            (unpacked,) = (tmp_path / "tools" / "uv").glob(f"archive-*/*/torch/include/{name}")
            os.utime(unpacked, (time, time))
        second, _, _ = provide(tmp_path, index.url)
    assert preprocessed(second) == expected
    assert expected.count("namespace at") == 1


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

    # A build that has turned out to need it shows the GPUs to all of the project's own code.
    write_files(tmp_path, {"project/other.py": asks})
    env["GPUWHEEL_SHOW_GPUS_IN"] = str(tmp_path / "project")
    assert output_of(venv.python, tmp_path / "project" / "other.py", env=env) == "True [(8, 0), (12, 0)]"
    assert output_of(venv.python, "-c", asks, env=env) == "True [(8, 0), (12, 0)]"
    assert output_of(venv.python, tmp_path / "other.py", env=env) == "False []"


def test_the_garbage_collector_rests_only_while_torch_is_imported(tmp_path):
    with serving(write_index(tmp_path / "index", at_import="import gc; print(gc.isenabled())")) as index:
        _, venv, _ = provide(tmp_path, index.url)
    assert output_of(venv.python, "-c", "import gc, torch; print(gc.isenabled())").split() == ["False", "True"]
    script = "import gc; gc.disable(); import torch; print(gc.isenabled())"
    assert output_of(venv.python, "-c", script).split() == ["False", "False"]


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


def test_without_hashes_torch_is_downloaded_once_and_nothing_else_whole(tmp_path):
    with serving(write_index(tmp_path / "index", requires=["nvidia-cublas", "triton"])) as index:
        torch, _, warnings = provide(tmp_path, index.url)
    assert (torch.packages["triton"], warnings) == ("3", [])
    assert whole_downloads(index) == ["torch-2.11.1-py3-none-any.whl"]


def test_the_wheel_for_a_platform_is_found_without_a_download(tmp_path):
    tags = ["manylinux_2_28_aarch64", "manylinux_2_28_x86_64", "win_amd64"]
    for tag in tags:
        write_wheel(tmp_path / "torch", f"torch-2.11.0+cu126-py3-none-{tag}.whl")
    write_page(tmp_path / "torch")
    uv, build = ToolStore(tmp_path / "tools", LocalHost()).uv, Accelerator.parse("cu126")
    with serving(tmp_path) as index:
        found = {p: find_torch(uv, Torch.parse("2.11"), build, p, index.url).url for p in Platform}
    assert all(url.endswith(f"{platform.machine}.whl") for platform, url in found.items())
    assert whole_downloads(index) == []


def test_the_toolkit_supplies_the_headers_that_the_fetched_torch_lacks(tmp_path, monkeypatch):
    """Its index has cuBLAS alone, as torch 1.13 requires."""
    asked, python, gcc = [], TOOLS.python(Python(12)), TOOLS.host_compiler(13)
    monkeypatch.setattr(Provisioned, "cuda", lambda _self, _version, libraries: asked.extend(libraries))
    monkeypatch.setattr(Provisioned, "python", lambda *_: python)
    monkeypatch.setattr(Provisioned, "host_compiler", lambda *_: gcc)
    with serving(write_index(tmp_path / "index")) as index:
        flags = [("", "torch", "2.11"), ("", "python", "3.12"), ("", "torch-index", index.url)]
        settings = load_settings(None, None, flags)
        (cell,) = make_plan(settings, Project()).cells
        resources = SimpleNamespace(tools=tmp_path / "tools")
        machine = SimpleNamespace(resources=resources, host=LocalHost(), emit=print)
        run = SimpleNamespace(machine=machine, project=SimpleNamespace(settings=settings))
        torch = cell_tools.resolve_tools(run, cell, settings, {}).torch
    assert asked == ["cusolver", "cusparse"]
    (torch.include / "cublas_v2.h").unlink()
    assert torch.libraries_without_headers == ["cublas", "cusolver", "cusparse"]
