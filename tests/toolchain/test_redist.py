"""Toolkits from NVIDIA's redistributable archives, against mirrors in a folder and on loopback."""

import hashlib
import io
import json
import os
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

import pytest
from packaging.requirements import Requirement
from support.projects import TOOLS, install, output_of, tiny
from support.servers import serving

from gpuwheel.build.repair.rpath import wanted_rpath
from gpuwheel.build.requirements import nvidia_requirements
from gpuwheel.compiler.drivers.nvcc_recipe import cuda_recipe
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Release
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.http import download
from gpuwheel.toolchain.cuda import redist
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.linkage import Linkage


def library(stem, soname, version):
    """A text is a link's target."""
    return {
        f"lib/{stem}.so": f"{stem}.so.{soname}",
        f"lib/{stem}.so.{soname}": f"{stem}.so.{version}",
        f"lib/{stem}.so.{version}": b"",
    }


# The names and versions of CUDA 11.8.0.
COMPONENTS = {
    "cuda_nvcc": {"bin/nvcc": b"nvcc", "include/crt/host_config.h": b"", "LICENSE": b""},
    "cuda_cudart": {"lib/stubs/libcuda.so": b"", "LICENSE": b"", **library("libcudart", "11.0", "11.8.89")},
    "cuda_cccl": {"include/cub/cub.cuh": b""},
    "cuda_nvrtc": library("libnvrtc", "11.2", "11.8.89"),
    "cuda_cupti": library("libcupti", "11.8", "2022.3.0"),
    "cuda_nvprof": {"bin/nvprof": b""},
    "cuda_profiler_api": {"include/cuda_profiler_api.h": b"", "include/cudaProfiler.h": b""},
    "libcublas": library("libcublas", "11", "11.11.3.6"),
    "libcusparse": library("libcusparse", "11", "11.7.5.86"),
    "libcusolver": library("libcusolver", "11", "11.4.1.48"),
}


def pack(path, top, files):
    """Each of `files` is bytes, a link's target, or the Path of a real file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as zipped:
            for name, content in files.items():
                zipped.writestr(f"{top}/{name}", content)
        return
    with tarfile.open(path, "w:xz", preset=0) as tarred:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            if isinstance(content, Path):
                tarred.add(content, member.name)
            elif isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tarred.addfile(member)
            else:
                member.size, member.mode = len(content), 0o755
                tarred.addfile(member, io.BytesIO(content))


def publish(folder, release="11.8.0", components=COMPONENTS, system="linux-x86_64", **changes):
    """Write archives and a manifest as NVIDIA does. `changes` replace fields of every entry."""
    manifest = {"release_date": "2022-10-03"}
    if Release.parse(release) < Release((11, 8)):  # when these headers were still part of nvprof
        components = dict(components)
        components["cuda_nvprof"] = components["cuda_nvprof"] | components.pop("cuda_profiler_api")
    for name, files in components.items():
        top = f"{name}-{system}-{release}-archive"
        path = folder / name / system / (top + (".zip" if "windows" in system else ".tar.xz"))
        pack(path, top, files)
        sha256, size = hashlib.sha256(path.read_bytes()).hexdigest(), str(path.stat().st_size)
        entry = {"relative_path": str(path.relative_to(folder)), "sha256": sha256, "size": size, **changes}
        manifest[name] = {"name": name, "license": "CUDA Toolkit", "version": release, system: entry}
    (folder / f"redistrib_{release}.json").write_text(json.dumps(manifest))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (folder := tmp_path / "mirror").mkdir()
    with serving(folder) as server:
        server.folder = folder
        monkeypatch.setenv("GPUWHEEL_CUDA_MIRROR", server.url)
        yield server


@pytest.fixture
def fetch(tmp_path):
    def fetch(version="11.8", libraries=(), platform=Platform.LINUX_X86_64, locked=()):
        store = ToolStore(tmp_path / "tools", LocalHost(), locked={"cuda": locked} if locked else {})
        return Provisioned(store, platform).cuda(Release.parse(version), libraries)

    return fetch


def failure_of(fetch, tmp_path, *arguments, **options):
    before = set(tmp_path.glob("tools/cuda-*"))
    with pytest.raises(GpuwheelError) as caught:
        fetch(*arguments, **options)
    assert set(tmp_path.glob("tools/cuda-*")) == before
    return f"{caught.value.message}\n{caught.value.fix}"


def test_a_cuda_11_wheel_requires_and_finds_nvidias_cu11_packages(mirror, fetch):
    publish(mirror.folder)
    cuda = fetch("11.8", ["cusolver", "nvrtc", "cupti"])
    assert os.access(cuda.nvcc, os.X_OK)
    assert cuda.include == cuda.root / "targets/x86_64-linux/include"
    assert all((cuda.root / name).exists() for name in ("include/cub", "include/crt", "lib64/stubs/libcuda.so"))
    assert not list(cuda.root.glob("*.xz"))
    assert [pin.partition("=")[0] for pin in cuda.compiler_pins] == ["cuda_cudart", "cuda_nvcc"]

    needed = ("libcudart.so.11.0", "libcublas.so.11", "libnvrtc.so.11.2", "libcupti.so.11.8", "libcuda.so.1")
    binary = Binary(PurePosixPath("pkg/_C.so"), Linkage(needed, (), ()), ())
    assert nvidia_requirements(cuda, [binary], ()) == [
        Requirement("nvidia-cublas-cu11>=11.11,<12"),
        Requirement("nvidia-cuda-cupti-cu11>=11.8,<12"),
        Requirement("nvidia-cuda-nvrtc-cu11>=11.8,<12"),
        Requirement("nvidia-cuda-runtime-cu11>=11.8,<12"),
    ]
    folders = ("cuda_runtime", "cublas", "cuda_nvrtc", "cuda_cupti")
    assert wanted_rpath(binary, [binary], (), 11) == tuple(f"$ORIGIN/../nvidia/{name}/lib" for name in folders)


def test_a_series_takes_its_last_update_and_a_lock_the_one_that_it_had(mirror, fetch, tmp_path):
    publish(mirror.folder, "11.7.0")
    pins = fetch("11.7.0", ["cublas"]).pins
    publish(mirror.folder, "11.7.1")
    assert "redistrib=11.7.1" in fetch("11.7").pins
    assert not any("cublas" in path for path, _ in mirror.requests if "11.7.1" in path)
    assert fetch("11.7", locked=pins).pins == pins

    publish(mirror.folder, "11.7.0", COMPONENTS | {"cuda_nvcc": {"bin/nvcc": b"another"}})
    assert "cuda_nvcc is not the 11.7.0 whose sha256" in failure_of(fetch, tmp_path, "11.7.0", locked=pins)


@pytest.mark.parametrize("release", ["11.6.2", "11.7.1", "11.8.0"])
def test_the_profilers_headers_come_from_whichever_archive_has_them(mirror, fetch, release):
    publish(mirror.folder, release)
    assert (fetch(release, ["profiler"]).include / "cuda_profiler_api.h").is_file()


def test_a_folder_is_a_mirror_and_arm_servers_have_their_own_archives(tmp_path, monkeypatch, fetch):
    publish(folder := tmp_path / "a b#c", system="linux-sbsa")
    monkeypatch.setenv("GPUWHEEL_CUDA_MIRROR", str(folder))
    assert (fetch(platform=Platform.LINUX_AARCH64).root / "targets/sbsa-linux/lib/libcudart.so").exists()
    assert "no cuda_cudart and no cuda_nvcc for linux-x86_64" in failure_of(fetch, tmp_path)


def test_the_archives_for_windows_are_zip_files(mirror, fetch):
    components = {"cuda_nvcc": {"bin/nvcc.exe": b"", "include/crt/a.h": b""}, "cuda_cudart": {"lib/x64/cuda.lib": b""}}
    publish(mirror.folder, components=components, system="windows-x86_64")
    root = fetch(platform=Platform.WIN_AMD64).root
    assert all((root / name).is_file() for files in components.values() for name in files)


def test_the_variable_wins_over_the_setting(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUWHEEL_CUDA_MIRROR", "http://127.0.0.1/a/")
    assert redist.Mirror.chosen("http://127.0.0.1/b").url == "http://127.0.0.1/a"
    monkeypatch.delenv("GPUWHEEL_CUDA_MIRROR")
    assert redist.Mirror.chosen("http://127.0.0.1/b").url == "http://127.0.0.1/b"
    with pytest.raises(GpuwheelError, match="neither a folder nor"):
        redist.Mirror.chosen(str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("libraries", "message"),
    [(["cufft"], "lists no libcufft for linux-x86_64"), (["cufile"], "NVIDIA publishes no nvidia-cufile-cu11")],
)
def test_a_library_that_nvidia_lacks_is_named(mirror, fetch, tmp_path, libraries, message):
    publish(mirror.folder)
    assert message in failure_of(fetch, tmp_path, "11.8", libraries)


def test_a_mirror_without_the_release_is_named_without_its_password(mirror, fetch, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_CUDA_MIRROR", mirror.url.replace("//", "//me:secret@"))
    failure = failure_of(fetch, tmp_path)
    assert f"{mirror.url} has no manifest" in failure
    assert "secret" not in failure
    (mirror.folder / "redistrib_11.8.0.json").write_text("<html>Log in</html>")
    assert f"redistrib_11.8.0.json at {mirror.url} is not a manifest" in failure_of(fetch, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sha256": "0" * 64}, "archive.tar.xz has the sha256"),
        ({"sha256": ""}, "lacks a valid"),
        ({"relative_path": "../outside.tar.xz"}, "lacks a valid"),
        ({"relative_path": "absent.tar.xz"}, "cannot download absent.tar.xz: HTTP 404"),
        ({"size": str(10**18)}, "CUDA 11.8.0 needs about"),
    ],
)
def test_an_archive_that_is_not_as_listed_leaves_nothing(mirror, fetch, tmp_path, changes, message):
    publish(mirror.folder, **changes)
    assert message in failure_of(fetch, tmp_path)


@pytest.mark.parametrize("files", [{"../escaped": b""}, {"up": "..", "up/escaped": b""}, {"lib/link": "/etc"}])
def test_nothing_is_unpacked_outside_the_toolkit(mirror, fetch, tmp_path, files):
    publish(mirror.folder, components=COMPONENTS | {"cuda_nvcc": files})
    assert "cannot unpack cuda_nvcc-" in failure_of(fetch, tmp_path)
    assert not list(tmp_path.rglob("escaped"))


def test_a_download_that_breaks_off_leaves_no_file(tmp_path):
    with serving(tmp_path) as server:
        server.faults += ["cut"] * 4  # at every attempt
        with pytest.raises(GpuwheelError, match=r"cannot download a\.tar\.xz from 127\.0\.0\.1: .*complete message"):
            download(f"{server.url}/a.tar.xz", tmp_path / "a.tar.xz")
    assert not list(tmp_path.iterdir())


def test_the_steps_of_cuda_11s_nvcc_are_understood(tmp_path):
    """Unlike later ones, it preprocesses for the device first, finds cicc on PATH, and has cicc make the module id."""
    include = '"-I/cuda/bin/../targets/x86_64-linux/include"'
    common = f'-D__CUDA_ARCH_LIST__=800 -E -x c++ -D__CUDACC__ {include} -include "cuda_runtime.h" -m64 "k.cu"'
    source = '--c++17 --gnu_version=110400 --orig_src_file_name "k.cu" --orig_src_path_name "/src/k.cu" --allow_managed'
    listing = f"""
#$ NVVMIR_LIBRARY_DIR=/cuda/bin/../nvvm/libdevice
#$ PATH=/cuda/bin/../nvvm/bin:/cuda/bin
#$ gcc -D__CUDA_ARCH__=800 {common} -o "/keep/k.cpp1.ii"
#$ cicc {source} -arch compute_80 -m64 --no-version-ident --include_file_name "k.fatbin.c" -tused \
--gen_module_id_file --module_id_file_name "/keep/k.module_id" --gen_c_file_name "/keep/k.cudafe1.c" \
--stub_file_name "/keep/k.cudafe1.stub.c" --gen_device_file_name "/keep/k.cudafe1.gpu" \
"/keep/k.cpp1.ii" -o "/keep/k.ptx"
#$ ptxas -arch=sm_80 -m64 "/keep/k.ptx" -o "/keep/k.sm_80.cubin"
#$ fatbinary --create="/keep/k.fatbin" -64 --cicc-cmdline="-ftz=0 -fmad=1 " \
"--image3=kind=elf,sm=80,file=/keep/k.sm_80.cubin" --embedded-fatbin="/keep/k.fatbin.c"
#$ gcc {common} -o "/keep/k.cpp4.ii"
#$ cudafe++ {source} --m64 --parse_templates --gen_c_file_name "/keep/k.cudafe1.cpp" \
--stub_file_name "k.cudafe1.stub.c" --module_id_file_name "/keep/k.module_id" "/keep/k.cpp4.ii"
#$ gcc -D__CUDA_ARCH__=800 -D__CUDA_ARCH_LIST__=800 -c -x c++ {include} -m64 "/keep/k.cudafe1.cpp" -o "k.o"
"""
    recipe = cuda_recipe(listing, "/keep", tmp_path, Path("/cuda"), lambda path: path)
    assert {step.tool: (sorted(step.inputs), sorted(step.outputs)) for step in recipe.steps} == {
        "cicc": (["unit.cpp1.ii", "unit.module_id"], ["unit.cudafe1.stub.c", "unit.ptx"]),
        "ptxas": (["unit.ptx"], ["unit.cubin"]),
        "fatbinary": (["unit.cubin"], ["unit.fatbin.c"]),
        "cudafe++": (["unit.cpp4.ii", "unit.module_id"], ["unit.cudafe1.cpp"]),
        "host": (["unit.cudafe1.cpp", "unit.cudafe1.stub.c", "unit.fatbin.c"], ["unit.o"]),
    }
    assert recipe.env["PATH"].startswith("/cuda/bin/../nvvm/bin:")


@pytest.mark.slow
@pytest.mark.network
def test_nccl_comes_from_pypi(mirror, fetch):
    publish(mirror.folder)
    cuda = fetch("11.8", ["nccl"])
    assert (cuda.include / "nccl.h").is_file()
    assert (cuda.lib / "libnccl.so").is_file()
    binary = Binary(PurePosixPath("_C.so"), Linkage(("libnccl.so.2",), (), ()), ())
    assert nvidia_requirements(cuda, [binary], ()) == [Requirement("nvidia-nccl-cu11>=2.21,<3")]
    assert fetch("11.8", locked=cuda.pins).pins == cuda.pins


# Where NVIDIA's nvcc looks, which conda-forge changes.
PROFILE = b"""
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/$(_NVVM_BRANCH_)/libdevice
LD_LIBRARY_PATH += $(TOP)/lib:
PATH += $(TOP)/$(_NVVM_BRANCH_)/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/$(_TARGET_DIR_)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/$(_TARGET_DIR_)/lib$(_TARGET_SIZE_)/stubs" "-L$(TOP)/$(_TARGET_DIR_)/lib$(_TARGET_SIZE_)"
"""  # noqa: E501


@pytest.mark.slow
@pytest.mark.compiler
def test_a_real_toolkit_in_nvidias_layout_builds_a_wheel(mirror, gpuwheel, tmp_path):
    """conda-forge's oldest nvcc, as an update that conda-forge will never have."""
    real = TOOLS.cuda(Release((12, 1)), ())
    programs = {f"bin/{name}": real.root / "bin" / name for name in ("nvcc", "ptxas", "cudafe++", "fatbinary", "crt")}
    components = {
        "cuda_nvcc": {**programs, "bin/nvcc.profile": PROFILE, "nvvm": real.root / "nvvm"},
        "cuda_cudart": {"include": real.include, **{f"lib/{path.name}": path for path in real.lib.glob("*cuda*")}},
    }
    publish(mirror.folder, "12.1.9", components)
    (tools := tmp_path / "tools").mkdir()  # so that the user's own never hold this release
    for downloads in ("conda", "uv"):
        (tools / downloads).symlink_to(TOOLS.store.root / downloads)
    build = ("build", tiny(tmp_path / "tiny"), "--json")
    env = {"GPUWHEEL_TOOLS_DIR": str(tools)}

    (wheel,) = gpuwheel(*build, "--cuda", "12.1.9", env=env).json["wheels"]
    assert "redistrib=12.1.9" in json.loads(Path(wheel["record"]).read_text())["tools"]["cuda"]
    assert output_of(install(tmp_path / "venv", wheel["path"]), "-c", "import tiny; print('loads')") == "loads"
    (again,) = gpuwheel(*build, "--locked", wheel["record"], "--out", "again", env=env).json["wheels"]
    assert again["sha256"] == wheel["sha256"]
