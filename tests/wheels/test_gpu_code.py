import io
from pathlib import Path, PurePosixPath

import installer
import pytest
from support.binaries import fatbin, hip_bundle, library, with_code
from support.projects import TOOLS

from gpuwheel.core.arch import Arch
from gpuwheel.core.gpus import driver_for, parse_gpu
from gpuwheel.core.versions import Release
from gpuwheel.wheels.binary import read_binaries, read_binary
from gpuwheel.wheels.coverage import coverage, driver_floor
from gpuwheel.wheels.view import Damaged, View

pytestmark = pytest.mark.compiler


def read(data, name="m.so"):
    return read_binary(PurePosixPath(name), View(io.BytesIO(data)))


# What an H200 did with each of these.
MEASURED = {
    "-gencode arch=compute_80,code=sm_80": "none",
    "-gencode arch=compute_89,code=sm_89": "none",
    "-gencode arch=compute_80,code=compute_80": "jit",
    "-gencode arch=compute_90,code=sm_90": "native",
    "-gencode arch=compute_90a,code=sm_90a": "native",
    "-gencode arch=compute_90a,code=compute_90a": "jit",
    "-gencode arch=compute_100,code=compute_100": "none",
    "-rdc=true -gencode arch=compute_80,code=[sm_80,compute_80]": "jit",
}


def nvcc_makes(harness, flags, cuda="13.0", output="m.so"):
    """With the real nvcc, past the launcher, which would fit the targets to the cell's."""
    nvcc = TOOLS.cuda(Release.parse(cuda), ()).nvcc
    script = f"NVCC_APPEND_FLAGS= {nvcc} -ccbin {TOOLS.host_compiler(13).cxx} {flags} k.cu -o {output}"
    done = harness.run({"k.cu": "__global__ void k(int* x) { *x = 1; }"}, script)
    (binary,) = read_binaries(done.folder)
    return binary


@pytest.mark.parametrize("flags", MEASURED)
def test_coverage_agrees_with_a_real_gpu(harness, flags):
    binary = nvcc_makes(harness, f"-shared -Xcompiler=-fPIC {flags}")
    assert coverage(binary, parse_gpu("H200")).verdict == MEASURED[flags]
    assert driver_floor(binary)[0] == 580


@pytest.mark.parametrize("compression", ["", "-Xfatbin=-compress-all"])
def test_the_empty_code_that_a_link_by_nvcc_adds_serves_no_gpu(harness, compression):
    script = "nvcc -gencode arch=compute_80,code=sm_80 -Xcompiler=-fPIC -c k.cu; nvcc -shared {} k.o -o m.so; rm k.o"
    done = harness.run({"k.cu": "__global__ void k() {}"}, script.format(compression))
    (binary,) = read_binaries(done.folder)
    assert Arch(number=90) in {image.arch for image in binary.images}
    assert (binary.targets.archs, len(binary.kernels)) == ((Arch(number=80),), 1)


def test_suffixes_and_lto_are_read_from_nvccs_output(harness):
    flags = "-gencode arch=compute_100f,code=[sm_100,compute_100f] -gencode arch=compute_90,code=lto_90"
    binary = nvcc_makes(harness, f"-dc {flags}", output="m.o")
    assert {(image.kind, str(image.arch)) for image in binary.images} == {
        ("sass", "100f"),
        ("ptx", "100f"),
        ("lto", "90"),
    }


@pytest.mark.parametrize(
    ("flags", "output", "floor"),
    [("-c --compress-mode=size", "m.o", 550), ("-cubin", "m.cubin", 525), ("-ptx", "m.ptx", 525)],
)
def test_cuda_12_code_tells_its_toolkit_and_driver(harness, flags, output, floor):
    binary = nvcc_makes(harness, f"-arch=sm_86 {flags}", "12.8", output)
    assert binary.targets.every == (Arch(number=86),)
    assert (binary.cuda_major, driver_floor(binary)[0]) == (12, floor)


@pytest.mark.parametrize(
    ("containers", "gpu", "verdict"),
    [
        (["sm_80"], "RTX 4090", "native"),
        (["sm_86"], "A100", "none"),
        (["sm_100a"], "B300", "none"),
        (["sm_100f"], "B300", "native"),
        (["compute_100f"], "RTX 5090", "none"),
        (["compute_90a"], "B200", "none"),
        (["sm_80 sm_90", "sm_90a"], "A100", "partial"),
        (["sm_90", "sm_80 compute_80"], "H100", "jit"),
    ],
)
def test_each_container_is_judged_by_itself(containers, gpu, verdict):
    assert coverage(read(with_code(*containers)), parse_gpu(gpu)).verdict == verdict


def test_ptx_of_a_newer_toolkit_needs_its_driver():
    binary = read(library(sections=((".nv_fatbin", fatbin("compute_80", ptx_version=(9, 2))),)))
    assert driver_for(coverage(binary, parse_gpu("9.0")).jit_toolkit) > 580  # as the H200 with 580 found


def test_containers_are_found_behind_padding_and_outside_their_section():
    data = fatbin("sm_80")[:8] + b"not a container" * 5 + fatbin("sm_80") + bytes(248) + fatbin("sm_90")
    assert [str(container.targets) for container in read(library(sections=((".other", data),))).containers] == [
        "8.0",
        "9.0",
    ]


def test_a_container_that_points_outside_the_file_is_damage():
    with pytest.raises(Damaged, match="do not add up"):
        read(library(sections=((".nv_fatbin", fatbin("sm_80")[:8] + b"\xff" * 80),)))


@pytest.mark.parametrize("form", [{}, {"version": 1}, {"version": 2, "method": "zlib"}, {"version": 3}], ids=str)
def test_hip_bundles_in_every_form(form):
    bundles = hip_bundle("gfx90a:xnack-", "gfx11-generic", **form).ljust(4096, b"\0") + hip_bundle("gfx90a", **form)
    binary = read(library(sections=((".hip_fatbin", bundles),)))
    verdicts = [coverage(binary, parse_gpu(gpu)).verdict for gpu in ("MI250X", "RX 7900 XTX", "MI300X")]
    assert verdicts == ["native", "partial", "none"]
    assert coverage(binary, parse_gpu("H100")) is None


def test_code_in_kpack_files_is_not_taken_for_no_code():
    assert read(library(sections=((".hipFatBinSegment", b"HIPK" + bytes(20)),))).has_code_elsewhere


@pytest.mark.parametrize(
    ("symbol", "abi"),
    [
        ("_ZN5torch3jit11parseSchemaERKSsb", False),
        ("_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", True),
        ("_ZN2at4_ops9fusedSsim4callEv", None),
        ("_ZN5other1fERKSs", None),
        ("aoti_torch_get_size", None),
    ],
)
def test_the_torch_abi_is_read_from_torchs_symbols_alone(symbol, abi):
    assert read(library(imports=(symbol,))).torch_cxx11_abi is abi


def test_a_windows_program_with_cuda_code(tmp_path):
    launcher = Path(installer.__file__).parent / "_scripts" / "t64.exe"
    (tmp_path / "m.dll").write_bytes(launcher.read_bytes() + fatbin("sm_90a"))
    (binary,) = read_binaries(tmp_path)
    assert (binary.linkage.format, binary.linkage.machine, str(binary.targets)) == ("pe", "amd64", "9.0a")
    assert "KERNEL32.dll" in binary.needed
