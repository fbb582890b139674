"""For each rule, a small real wheel that breaks it and nothing else; and sound wheels that come close."""

import io
import struct
import zipfile
from dataclasses import dataclass, field, replace

import pytest
from packaging.version import Version
from support.binaries import fatbin, hip_bundle, library, with_code
from support.files import write_wheel

from gpuwheel.checks.judge import RULES, judge
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.arch import Arch
from gpuwheel.wheels.torch_abi import TorchLibraries
from gpuwheel.wheels.wheel import read_wheel

pytestmark = pytest.mark.compiler

TAGS = "cp312-cp312-manylinux_2_28_x86_64"
OLD_ABI, NEW_ABI = "_ZN5torch3jit11parseSchemaERKSsb", "_ZN3c1011get_messageB5cxx11Ev"
FROM_2_8 = "_ZN3c104cuda9SetDeviceEab"
TORCH_2_8 = TorchLibraries(Version("2.8.0+cu128"), {"libc10.so": frozenset({NEW_ABI})}, 12)
CALLS_DRIVER = {"imports": ("cuInit",), "needed": ("libcuda.so.1",)}
COMPARES = "from importlib.metadata import version\nassert __version__ == version('m'){}"
H100, T4 = [Arch(number=90)], [Arch(number=75)]


@dataclass
class Case:
    """`module` describes pkg/m.so, and `edit` changes the finished zip's members, by name."""

    module: dict = field(default_factory=dict)
    code: tuple = ()
    files: object = dict
    version: str = "1.0"
    tags: str = TAGS
    requires: tuple = ()
    rename: str = ""
    edit: object = None
    size: int = 0
    expectations: dict = field(default_factory=dict)

    def findings(self, folder):
        module = with_code(*self.code, **self.module) if self.code else library(**self.module)
        path = write_wheel(
            folder, f"m-{self.version}-{self.tags}.whl", {"pkg/m.so": module} | self.files(), self.requires
        )
        if self.edit:
            with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
                for name, data in self.edit({name: old.read(name) for name in old.namelist()}).items():
                    new.writestr(name, data)
        wheel = read_wheel(path.rename(folder / self.rename) if self.rename else path)
        return judge(
            WheelUnderCheck(replace(wheel, size=self.size or wheel.size), Expectations(**self.expectations))
        ).findings


def uses(*symbols, needed=()):
    return {"imports": symbols, "needed": ("libc10.so", *needed)}


def misaligned():
    data = bytearray(library())
    struct.pack_into("<Q", data, 64 + 56 + 16, struct.unpack_from("<Q", data, 64 + 56 + 16)[0] + 8)
    return {"pkg/m.so": bytes(data)}


def half_renamed():
    """As an old patchelf left it: NEEDED names the bundled copy, and the version needs do not."""
    data = library(needed=("libz-0123abcd.so.1",), versions=(("libz.so.1", "ZLIB_1"),), rpath="$ORIGIN")
    entries = [data.index(struct.pack("<Q", 1), data.index(struct.pack("<Q", 29)) - 32 + 16 * n) for n in (0, 1)]
    data = data[: entries[1]] + data[entries[0] : entries[0] + 16] + data[entries[1] + 16 :]
    return {"pkg/m.so": data, "pkg/libz-0123abcd.so.1": library(exports=())}


def plain_library(**options):
    return library(exports=(), **options)


def needs_by_path():
    data = library(needed=("build-libown.so",), rpath="$ORIGIN").replace(b"build-lib", b"build/lib")
    return {"pkg/m.so": data, "pkg/libown.so": plain_library()}


def with_texts(*texts):
    """A module with the string literals that NumPy's or pybind11's headers would give it."""
    data = "".join(f"{text}\0" for text in texts).encode()
    return {"imports": ("PyImport_ImportModule",), "sections": ((".rodata", data),)}


NUMPY_1 = with_texts("numpy.core._multiarray_umath", "_ARRAY_API is not PyCapsule object")
NUMPY_2 = with_texts(
    "numpy._core._multiarray_umath",
    "_ARRAY_API is not PyCapsule object",
    "module was compiled against NumPy C-API version 0x%x (NumPy 2.0) but",
)
OLD_PYBIND11 = with_texts("pybind11 numpy support requires numpy >= 1.7.0")
ANSWER = {"imports": ("_Z6answerv",)}
CUBLAS_13 = {"needed": ("libcublas.so.13",)}
FAULTS = [
    ("broken-metadata", "lacks RECORD", Case(edit=lambda m: {n: d for n, d in m.items() if "RECORD" not in n})),
    ("broken-metadata", "Requires-Dist", Case(requires=["torch >= 2.*.1"])),
    ("name-mismatch", "m 1.0+g1, but METADATA m 1.0", Case(rename=f"m-1.0+g1-{TAGS}.whl")),
    ("false-record", "pkg/m.so: RECORD has another digest", Case(edit=lambda m: m | {"pkg/m.so": b""})),
    ("false-record", "extra.py: no digest", Case(edit=lambda m: m | {"extra.py": b""})),
    ("false-record", "not in the wheel", Case(edit=lambda m: {n: d for n, d in m.items() if n != "pkg/m.so"})),
    ("tag-mismatch", "WHEEL cp312-cp312-linux_x86_64", Case(tags="cp312-cp312-linux_x86_64", rename=f"m-1.0-{TAGS}.whl")),
    ("native-in-purelib", "pkg/m.so", Case({"exports": ()}, tags="py3-none-any")),
    ("false-label", "built with CUDA 12", Case(code=["sm_90 compute_90"], version="1.0+cu130")),
    ("false-label", "needs ROCm", Case({"needed": ("libamdhip64.so.7",)}, version="1.0+cpu")),
    ("false-label", "the old C++ ABI", Case(uses(OLD_ABI), version="1+torch2.3cxx11abitrue", requires=["torch"])),
    ("false-label", "requires torch==2.9.1", Case(uses(NEW_ABI), version="1+pt28", requires=["torch==2.9.1"])),
    ("false-label", "SetDevice(signed char, bool), which torch 2.7", Case(uses(FROM_2_8), version="1+torch2.7", requires=["torch==2.8.0"])),
    ("false-manylinux", "allows GLIBC 2.28, but pkg/m.so needs 2.32", Case({"versions": (("libc.so.6", "GLIBC_2.32"),)})),
    ("false-manylinux", "GLIBCXX 3.4.24", Case({"versions": (("libstdc++.so.6", "GLIBCXX_3.4.32"),)})),
    ("false-platform", "for x86_64", Case(tags="cp312-cp312-manylinux_2_28_aarch64")),
    ("false-abi3", "for one Python", Case(tags="cp39-abi3-linux_x86_64", files=lambda: {"n.cpython-39-x86_64-linux-gnu.so": library()})),
    ("unstable-python-api", "PyType_GetName", Case({"imports": ("PyType_GetName", "PyList_New")}, tags="cp39-abi3-linux_x86_64")),
    ("false-python-tag", "cpython-311", Case(files=lambda: {"n.cpython-311-x86_64-linux-gnu.so": library()})),
    ("executable-stack", "pkg/m.so", Case({"flags": ("-Wl,-z,execstack",)})),
    ("damaged-elf", "address and offset disagree", Case(files=misaligned)),
    ("damaged-elf", "symbol versions of libz.so.1", Case(files=half_renamed)),
    ("damaged-elf", "(0 bytes)", Case(files=lambda: {"n.abi3.so": b""})),
    ("absolute-rpath", "/opt/conda/lib", Case({"rpath": "$ORIGIN:/opt/conda/lib"})),
    ("empty-rpath", "the entry ''", Case({"rpath": "$ORIGIN:"})),
    ("newer-processor", "x86-64-v3", Case({"flags": ("-Wl,-z,x86-64-v3",)})),
    ("no-gpu-code", "the label says cu128", Case(version="1.0+cu128")),
    ("no-gpu-code", "holds no GPU code", Case(expectations={"gpus": H100})),
    ("no-gpu-code", "has kernels in src/k.cu", Case(CALLS_DRIVER, expectations={"kernel_sources": ["src/k.cu"]})),
    ("no-gpu-code", "holds no GPU code", Case({"imports": ("hipInit",)}, version="1+cu130", expectations={"gpus": H100})),
    ("no-gpu-code", "holds no GPU code", Case(files=lambda: {"m.libs/libmpi.so": plain_library(**CALLS_DRIVER)}, expectations={"gpus": H100})),
    ("compared-version", "pkg/a.py", Case(version="1.0+cpu", files=lambda: {"pkg/a.py": COMPARES.format("")})),
    ("missing-target", "sm_75 (T4); it has sm_80, PTX 80", Case(code=["sm_80 compute_80"], expectations={"gpus": T4})),
    ("missing-target", "gfx1151", Case({"sections": ((".hip_fatbin", hip_bundle("gfx1100")),)}, expectations={"gpus": [Arch("gfx1151")]})),
    ("ignored-failure", "compiling src/k.cu failed", Case(code=["sm_90 compute_90"], expectations={"failed_sources": ["src/k.cu"]})),
    ("partial-target", "sm_80 (A100) in 1 of 2", Case(code=["sm_80 compute_80", "sm_90a"])),
    ("no-ptx", "sm_100 (B200)", Case(code=["sm_80 sm_90"])),
    ("single-chip-target", "sm_103 (B300)", Case(code=["sm_100a sm_120"])),
    ("driver-too-old", "PTX of CUDA 12.8, which takes driver 570", Case(code=["sm_80 compute_80"], expectations={"gpus": H100, "driver": 550})),
    ("driver-too-old", "needs driver 525, not 470", Case(code=["sm_90 compute_90"], expectations={"driver": 470})),
    ("driver-too-old", "zstd", Case({"sections": ((".nv_fatbin", fatbin("sm_90", "compute_90", zstd=True)),)}, expectations={"driver": 535})),
    ("raised-driver-floor", "550, not 525", Case({"sections": ((".nv_fatbin", fatbin("sm_90", "compute_90", zstd=True)),)})),
    ("raised-driver-floor", "PTX is of CUDA 12.8", Case(code=["sm_90 compute_90"], version="1+cu124")),
    ("bundled-runtime", "libcuda-0123abcd.so.1", Case(files=lambda: {"m.libs/libcuda-0123abcd.so.1": plain_library()})),
    ("bundled-runtime", "libc10.so", Case(files=lambda: {"pkg/libc10.so": plain_library()})),
    ("bundled-runtime", "libamdhip64", Case(files=lambda: {"pkg/libamdhip64.so.7": plain_library()})),
    ("second-runtime", "pkg/m.so", Case(uses(NEW_ABI), requires=["torch==2.8.0"], files=lambda: {"libcudart-0123abcd.so.12": plain_library()})),
    ("missing-library", "does not require nvidia-cublas", Case(CUBLAS_13, requires=["nvidia-cublas-cu12"])),
    ("missing-library", "needs libmpi.so.40", Case({"needed": ("libmpi.so.40",)}, requires=["numpy", "ruff; extra == 'dev'"])),
    ("missing-library", "torch 2.11.0, which brings CUDA 13", Case(uses(NEW_ABI, needed=["libcudart.so.12"]), requires=["torch==2.11.*"])),
    ("missing-library", "nvidia-nvjpeg-cu12", Case(uses(NEW_ABI, needed=["libnvjpeg.so.12"]), requires=["torch==2.8.0"])),
    ("unreachable-library", "nvidia/cu13/lib", Case({**CUBLAS_13, "rpath": "$ORIGIN/../nvidia/cublas/lib"}, requires=["nvidia-cublas"], files=lambda: {"pkg/__init__.py": "ctypes.CDLL"})),
    ("unreachable-library", "m.libs/libown.so", Case({"needed": ("libown.so",), "rpath": "$ORIGIN/../../m.libs"}, files=lambda: {"m.libs/libown.so": plain_library()})),
    ("unproven-library", "plugin.so: may not find libcublas.so.13", Case(files=lambda: {"plugin.so": plain_library(**CUBLAS_13)})),
    ("unproven-library", "libarrow.so", Case({"needed": ("libarrow.so",)}, requires=["pyarrow"])),
    ("missing-library", "build/libown.so, a path of the build machine", Case(files=needs_by_path)),
    ("undefined-symbol", "the device link is missing", Case({"imports": ("__cudaRegisterLinkedBinary_1_k_cu",)}, requires=["tensorflow"])),
    ("undefined-symbol", "--hip-link", Case(uses(NEW_ABI, "__hip_fatbin_12ab"), requires=["torch==2.8.0"])),
    ("undefined-symbol", "undefined symbol: answer()", Case(ANSWER, requires=["numpy"])),
    ("undefined-symbol", "pkg/libown.so has that, but is not linked", Case(ANSWER, files=lambda: {"pkg/libown.so": library(exports=("_Z6answerv",))})),
    ("undefined-symbol", "link with -lcuda", Case({"imports": ("cuLaunchKernel",)})),
    ("undefined-symbol", "version OWN_2, which libown.so lacks", Case({"versions": (("libown.so", "OWN_2"),), "rpath": "$ORIGIN"}, files=lambda: {"pkg/libown.so": library(exports=("newer0",), flags=("-Wl,-soname,libown.so,--default-symver",))})),
    ("wrong-numpy", "needs numpy<2, but the wheel requires numpy>=1.20, which allows 2.0", Case(NUMPY_1, requires=["numpy>=1.20"])),
    ("wrong-numpy", "needs numpy>=2.0, but the wheel requires numpy, which allows 1.26", Case(NUMPY_2, requires=["numpy"])),
    ("wrong-numpy", "a pybind11 that supports only NumPy 1", Case(OLD_PYBIND11, requires=["numpy"])),
    ("unproven-numpy", "does not require numpy<2", Case(NUMPY_1)),
    ("unproven-numpy", "pkg/new.so: is built for NumPy 2.0", Case(NUMPY_1, requires=["numpy<2"], files=lambda: {"pkg/new.so": library(**NUMPY_2)})),
    ("missing-torch", "pkg/m.so", Case(uses(NEW_ABI), requires=["torch; sys_platform == 'win32'"])),
    ("missing-torch", "pkg/m.so", Case(uses(NEW_ABI), requires=["torch==2.8.0; extra == 'test'"])),
    ("loose-torch", "allows 2.40 to any later one", Case(uses(NEW_ABI), requires=["torch>=2.40"])),
    ("loose-torch", "allows 2.9 to 2.10", Case(uses(NEW_ABI), requires=["torch>=2.9,<2.11"])),
    ("tight-torch", "torch==2.10.0", Case(uses("aoti_torch_get_size"), requires=["torch==2.10.0"])),
    ("wrong-torch", "old C++ ABI, but torch 2.6.0", Case(uses(OLD_ABI, needed=["libcuda.so.1"]), version="1+cu126", requires=["torch==2.6.0"])),
    ("wrong-torch", "torch 2.7.0 is allowed and lacks it", Case(uses(FROM_2_8), requires=["torch==2.7.*"])),
    ("false-stable-abi", "c10::get_message", Case(uses(NEW_ABI), requires=["torch==2.8.0"], expectations={"stable_abi": True})),
    ("unresolved-symbols", "\nc10::cuda::SetDevice(", Case(uses(NEW_ABI, FROM_2_8), requires=["torch==2.8.0"], expectations={"torch": TORCH_2_8})),
    ("unresolved-symbols", "libc10_hip.so", Case(uses(NEW_ABI, needed=["libc10_hip.so"]), requires=["torch==2.8.0"], expectations={"torch": TORCH_2_8})),
    ("other-torch", "torch==2.9.1, not 2.8.0", Case(uses(NEW_ABI), requires=["torch==2.9.1"], expectations={"torch": TORCH_2_8})),
    ("other-torch", "needs CUDA 13", Case(uses(NEW_ABI, needed=["libcudart.so.13"]), version="1+cu130", requires=["torch==2.9.0"], expectations={"torch": replace(TORCH_2_8, version=Version("2.9.0+cu128"))})),
    ("pypi-size", "sm_120", Case(code=["sm_120"], size=101 << 20, expectations={"destinations": ["pypi"]})),
    ("pypi-label", "1+cpu", Case(version="1+cpu", expectations={"destinations": ["pypi"]})),
    ("pypi-refusal", "platform tag linux_x86_64", Case(tags="cp312-cp312-linux_x86_64", expectations={"destinations": ["pypi"]})),
    ("pypi-refusal", "by address: a", Case(requires=["a @ https://example.org/a.whl"], expectations={"destinations": ["pypi"]})),
    ("github-size", "2,147,483,648", Case(size=2 << 30, expectations={"destinations": ["github"]})),
    ("github-name", "'!'", Case(version="1!1.0", expectations={"destinations": ["github"]})),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "evidence", "case"), FAULTS, ids=[f"{rule}: {text}" for rule, text, _ in FAULTS])
def test_a_fault_is_found_with_its_evidence(tmp_path, rule, evidence, case):
    findings = case.findings(tmp_path)
    assert {finding.rule for finding in findings} == {rule}
    assert any(evidence in finding.message for finding in findings), findings


@pytest.mark.parametrize("code", ["sm_90a", "sm_80 sm_90a", "sm_90a compute_90a"])
def test_ptx_is_not_advised_for_code_that_is_tied_to_one_gpu(tmp_path, code):
    (finding,) = Case(code=[code]).findings(tmp_path)
    assert finding.rule == "no-ptx"
    assert "+PTX" not in finding.fix
    assert "`compute_90`" in finding.fix
    assert Case(code=[f"{code} compute_90"]).findings(tmp_path) == []


def test_a_library_near_2_gib(tmp_path):
    wheel = read_wheel(write_wheel(tmp_path, f"m-1-{TAGS}.whl", {"m.so": library()}))
    members = [replace(m, binary=m.binary and replace(m.binary, size=2_000_000_000)) for m in wheel.members]
    assert [finding.rule for finding in judge(WheelUnderCheck(replace(wheel, members=members))).findings] == [
        "large-library"
    ]


def test_every_rule_has_a_case():
    # The last two are in tests/build/test_symbols.py and tests/cli/test_check_beside_torch.py.
    elsewhere = {"large-library", "unproven-symbol", "clashing-requirements"}
    elsewhere |= {"false-builds", "missing-build"}  # These are in test_combined_wheels.py.
    assert RULES.keys() == {rule for rule, _, _ in FAULTS} | elsewhere


SOUND = {
    "for every destination": Case(code=["sm_90 compute_90"], expectations={"destinations": ["pypi", "github"], "gpus": H100, "driver": 525}),
    "torch brings and loads the runtime": Case(uses(NEW_ABI, needed=["libcudart.so.12"]), requires=["torch>=2.8.0,<2.9"]),
    "the label chooses torch's CUDA": Case(uses(NEW_ABI, needed=["libcudart.so.12"]), version="1+cu128torch2.11", requires=["torch==2.11.*"]),
    "one of the allowed torches has the label's CUDA": Case(uses("aoti_torch_get_size", needed=["libcudart.so.13"]), version="1+cu130", requires=["torch>=2.8"]),
    "a vendor's torch": Case(uses(NEW_ABI, needed=["libcudart.so.12"]), version="1+cu12torch2.3cxx11abitrue", requires=["torch"]),
    "a label without dots": Case(uses(NEW_ABI, needed=["libcudart.so.12"]), version="1+torch270cu128", requires=["torch==2.7.0"]),
    "the stable ABI": Case(uses("aoti_torch_get_size"), requires=["torch>=2.10"]),
    "a torch for each system": Case(uses(NEW_ABI), requires=["torch==2.8.0; os_name == 'posix'", "torch==2.9.0; os_name == 'nt'"]),
    "a library that a requirement's requirement brings": Case({**CUBLAS_13, "rpath": "${ORIGIN}/../nvidia/cu13/lib"}, requires=["nvidia-cusolver"]),
    "the toolkit's metapackage": Case({**CUBLAS_13, "rpath": "$ORIGIN/../nvidia/cu13/lib"}, requires=["cuda-toolkit[cublas]==13.*"]),
    "a bundled library that finds its own through an inherited RPATH": Case(
        {"needed": ("liba.so",), "flags": ("-Wl,--disable-new-dtags,-rpath=$ORIGIN/../libs",)},
        files=lambda: {"libs/liba.so": plain_library(needed=("libb.so",)), "libs/libb.so": plain_library()},
    ),
    "host code that calls the driver": Case(CALLS_DRIVER, version="1+cu130", expectations={"gpus": H100}),
    "host code that loads the driver": Case({"imports": ("dlopen",), "sections": ((".rodata", b"libcuda.so.1\0"),)}, version="1+cu130", expectations={"gpus": H100}),
    "host code that calls torch's CUDA": Case(uses(FROM_2_8), requires=["torch==2.8.0"], expectations={"gpus": H100}),
    "a version that is compared without its label": Case(version="1.0+cpu", files=lambda: {"pkg/a.py": COMPARES.format(".split('+')[0]")}),
    "a compared version that has no label": Case(files=lambda: {"pkg/a.py": COMPARES.format("")}),
    "the driver's stub": Case({"needed": ("libcuda.so.1",)}, files=lambda: {"lib/stubs/libcuda.so": plain_library()}),
    "symbols that glibc, libstdc++ or Python may have": Case({"imports": ("shm_open", "_Znwm", "_ZNSt6thread4joinEv", "_ZN9__gnu_cxx5stuffEv", "PyList_New")}),
    "a symbol that a requirement may load": Case(ANSWER, requires=["tensorflow"]),
    "a symbol that torch may have": Case(uses(NEW_ABI, "_ZN3fmt5printEv", "cublasCreate_v2"), requires=["torch==2.8.0"]),
    "a symbol that the package may load": Case(ANSWER, files=lambda: {"pkg/__init__.py": "CDLL(name, RTLD_GLOBAL)"}),
    "a plug-in with its host's symbols": Case(files=lambda: {"pkg/plugin.so": plain_library(**ANSWER)}),
    "a bound that fits NumPy 1": Case(NUMPY_1, requires=["numpy<2"]),
    "a Python without NumPy 2": Case(NUMPY_1, requires=["numpy"], tags="cp38-cp38-linux_x86_64"),
    "a Python without NumPy 1": Case(NUMPY_2, requires=["numpy"], tags="cp313-cp313-linux_x86_64"),
    "a module for each Python": Case(tags="py3-none-linux_x86_64", files=lambda: {f"n.cpython-3{n}-x86_64-linux-gnu.so": library() for n in (12, 13)}),
}  # fmt: skip


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_wheel_has_no_findings(tmp_path, case):
    assert SOUND[case].findings(tmp_path) == []
