"""The environment that a wheel is tested in."""

import textwrap

import pytest
from support.binaries import compiled
from support.files import write_files, write_wheel
from support.projects import TOOLS, install, member
from support.servers import serving

from gpuwheel.core.files import sha256_of
from gpuwheel.core.versions import Python, Release
from gpuwheel.ledger.files import find
from gpuwheel.ledger.runs import read_run

pytestmark = pytest.mark.compiler


def test_without_suites_each_python_of_an_abi3_wheel_imports_it(suite_harness):
    wheel = suite_harness.wheel(tags="cp312-abi3")
    ran = suite_harness.test('python = ["3.11", "3.12", "3.13", "3.14t"]')
    assert [(r["python"], r["status"]) for r in ran.json["results"]] == [("3.12", "passed"), ("3.13", "passed")]
    assert "native files imported: 1; no kernel ran" in ran.stderr
    assert {read_run(path).sha256 for path in find(wheel.parent, "test")} == {sha256_of(wheel)}


def test_a_crash_is_pinned_on_its_module(suite_harness):
    suite_harness.wheel(start="abort()")
    assert suite_harness.test("", status=1).json["results"][0]["message"] == "importing pkg._C failed"


@pytest.mark.parametrize(
    ("message", "status"),
    [("Tried to register an operator (pkg::f) with the same name and overload name multiple times.", 0), ("Other", 1)],
)
def test_a_library_that_the_package_has_an_alternative_for_is_loaded_alone(suite_harness, message, status):
    """As torch does, each library aborts if the other has registered itself in the process."""
    source = f"""
        #include <stdio.h>
        #include <stdlib.h>
        int PyInit_other(void) {{ return 0; }}
        __attribute__((constructor)) static void start(void) {{
            if (getenv("REGISTERED")) {{ fputs("{message}\\n", stderr); abort(); }}
            setenv("REGISTERED", "1", 1);
        }}
    """
    wheel = suite_harness.wheel()
    start = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/_cuda.so')"
    files = {"pkg/__init__.py": start, "pkg/_cpu.so": compiled(source), "pkg/_cuda.so": compiled(source)}
    write_wheel(wheel.parent, wheel.name, files)
    (result,) = suite_harness.test("", status=status).json["results"]
    assert result["status"] == ("failed" if status else "passed")


def test_a_module_that_its_package_loads_under_another_name_is_not_started_twice(suite_harness):
    wheel = suite_harness.wheel(start="static int starts; if (starts++) abort()")
    start = """
        import importlib.util, sys
        spec = importlib.util.spec_from_file_location("_C", __path__[0] + "/lib/_C.so")
        sys.modules["_C"] = importlib.util.module_from_spec(spec)
    """
    files = {"pkg/__init__.py": textwrap.dedent(start), "pkg/lib/_C.so": member(wheel, ".so")}
    write_wheel(wheel.parent, wheel.name, files)
    assert suite_harness.test("").json["results"][0]["status"] == "passed"


def test_a_package_that_has_only_libraries_for_ctypes_is_imported(suite_harness):
    wheel = suite_harness.wheel()
    start = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/ops/libk.so')"
    aborts = compiled("#include <stdlib.h>\n__attribute__((constructor)) static void start(void) { abort(); }")
    files = {"pkg/__init__.py": start, "pkg/ops/libk.so": compiled("void k(void) {}"), "pkg/libplugin.so": aborts}
    write_wheel(wheel.parent, wheel.name, files)
    assert "native files imported: 1; no kernel ran" in suite_harness.test("").stderr
    write_wheel(wheel.parent, wheel.name, files | {"pkg/ops/libk.so": aborts})
    assert suite_harness.test("", status=1).json["results"][0]["message"] == "importing pkg failed"


def test_the_drivers_stub_lets_a_module_load_without_a_gpu(suite_harness):
    stub = TOOLS.cuda(Release.parse("13.0"), ()).lib / "stubs" / "libcuda.so"
    suite_harness.wheel(start="int cuInit(int); cuInit(0)", flags=(str(stub), "-Wl,-z,now"))
    assert suite_harness.test("").json["results"][0]["status"] == "passed"


def test_a_toolkit_on_the_machine_cannot_make_up_for_a_missing_requirement(suite_harness):
    cublas = suite_harness.library("libcublas.so.13", "int cublasCreate(void) { return 0; }")
    suite_harness.wheel(start="int cublasCreate(void); cublasCreate()", flags=(str(cublas),))
    assert (
        "libcublas.so.13: cannot open shared object"
        in suite_harness.test("", status=1, env=suite_harness.with_gpus).stderr
    )
    suite_harness.wheel(
        start="int cublasCreate(void); cublasCreate()", flags=(str(cublas), f"-Wl,-rpath={cublas.parent}")
    )
    assert f"the wheel loaded {cublas}, which a machine without" in suite_harness.test("", status=1).stderr


def test_each_module_has_to_load_by_itself_and_without_the_shells_libraries(suite_harness):
    own = suite_harness.library("libown.so", "void own(void) {}")
    plain = member(suite_harness.wheel(start="void own(void); own()", flags=(str(own),)), ".so")
    with_rpath = member(
        wheel := suite_harness.wheel(start="void own(void); own()", flags=(str(own), "-Wl,-rpath=$ORIGIN")), ".so"
    )
    write_wheel(wheel.parent, wheel.name, {"a/_C.so": with_rpath, "a/libown.so": own.read_bytes(), "b/_C.so": plain})
    assert (
        suite_harness.test("", status=1, env=suite_harness.with_gpus).json["results"][0]["message"]
        == "importing b._C failed"
    )


def test_a_module_with_no_file_for_this_python_fails(suite_harness):
    wheel = suite_harness.wheel()
    write_wheel(wheel.parent, wheel.name, {"pkg/_C.cpython-310-x86_64-linux-gnu.so": member(wheel, ".so")})
    assert "No module named 'pkg._C'" in suite_harness.test("", status=1).stderr


SUITE = """
    [[suites]]
    name = "s"
    gpu = false
    requires = "tool"
    command = "tool; python -c 'import helper, nvidia.wanted'; ! python -c 'import nvidia.other'"
"""


@pytest.fixture
def packages(suite_harness):
    folder = suite_harness.folder / "links"
    write_wheel(
        folder, "helper-2-py3-none-any.whl", {"helper/__init__.py": ""}, ["nvidia-wanted", "absent; extra == 'a'"]
    )
    for name in ("wanted", "other"):
        write_wheel(
            folder, f"nvidia_{name}-1-py3-none-any.whl", {f"nvidia/{name}/__init__.py": "", "nvidia/__init__.py": ""}
        )
    entry_points = {"tool-1.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main"}
    write_wheel(folder, "tool-1-py3-none-any.whl", {"tool.py": "def main(): pass"} | entry_points)
    suite_harness.wheel(requires=["helper>=2"])
    return folder


def test_without_a_network_requirements_come_from_a_folder(suite_harness, packages):
    assert suite_harness.test(SUITE, "--offline", status=1).json["results"][0]["status"] == "not-run"
    assert suite_harness.test(SUITE, "--offline", f"--find-links={packages}").json["results"][0]["status"] == "passed"


def test_or_only_the_declared_ones_are_linked_from_the_machines_python(suite_harness, packages, tmp_path_factory):
    python = install(machine := tmp_path_factory.mktemp("machine"), "--no-index", *packages.iterdir())
    before = set(machine.rglob("*.py"))
    assert suite_harness.test(SUITE, "--offline", f"--link-from={python}").json["results"][0]["status"] == "passed"
    assert suite_harness.test(SUITE, "--offline", f"--link-from={machine}").json["results"][0]["status"] == "passed"
    assert set(machine.rglob("*.py")) == before
    suite_harness.wheel(tags="cp313-cp313").with_name("pkg-1.0+cu130-cp312-cp312-manylinux_2_28_x86_64.whl").unlink()
    assert "is Python 3.12, not 3.13" in suite_harness.test(SUITE, f"--link-from={python}", status=1).stderr


def test_a_stable_abi_wheel_meets_each_torch(suite_harness):
    library = suite_harness.library("libtorch_cpu.so", "void aoti_torch_f(void) {}")
    for version in ("2.9.1", "2.10.0", "2.11.0"):
        files = {"torch.py": f"import ctypes; ctypes.CDLL({str(library)!r}); v = {version!r}"}
        write_wheel(suite_harness.folder / "index" / "torch", f"torch-{version}-py3-none-any.whl", files)
    suite_harness.wheel(
        start="void aoti_torch_f(void); aoti_torch_f()", flags=(str(library),), requires=["torch>=2.10"]
    )
    settings = f"""
        torch = ["2.9", "2.10", "2.11"]
        torch-index = "INDEX"
        [[suites]]
        name = "s"
        gpu = false
        command = "python -c 'import torch; print(torch.v)' >> {suite_harness.folder}/seen"
    """
    with serving(suite_harness.folder / "index") as index:
        suite_harness.test(settings.replace("INDEX", index.url))
    assert (suite_harness.folder / "seen").read_text().split() == ["2.10.0", "2.11.0"]


@pytest.fixture
def with_two_indexes(suite_harness):
    """Test beside an index that, like PyTorch's, lists an old release of another package."""
    releases = {
        "pytorch": ["torch-2.11.0+cu130", "helper-1", "vision-1+cu130"],
        "default": ["torch-2.11.1", "helper-2", "vision-2"],
    }
    for index, stems in releases.items():
        for stem in stems:
            name = stem.partition("-")[0]
            files = {f"{name}.py": f"print({stem!r})"}
            write_wheel(suite_harness.folder / "served" / index / name, f"{stem}-py3-none-any.whl", files)

    def test(requires, env=None, status=0):
        suite_harness.wheel(version="1.0+cu130torch2.11", requires=requires)
        settings = f"""
            torch-index = "{server.url}/pytorch"
            [[suites]]
            name = "s"
            gpu = false
            requires = "vision"
            command = "python -c 'import torch, helper, vision' > {suite_harness.folder}/seen"
        """
        env = {"UV_DEFAULT_INDEX": f"{server.url}/default", **(env or {})}
        return suite_harness.test(settings, env=env, status=status)

    with serving(suite_harness.folder / "served") as server:
        yield test


def test_torchs_index_does_not_hide_newer_releases_of_other_packages(suite_harness, with_two_indexes):
    # uv refuses this value, whereas a real one would send it to PyTorch's own servers.
    with_two_indexes(["torch", "helper>=2", "torch<2; extra == 'old'"], {"UV_TORCH_BACKEND": "other"})
    seen = (suite_harness.folder / "seen").read_text().split()
    assert seen == ["torch-2.11.0+cu130", "helper-2", "vision-1+cu130"]


def test_torch_itself_never_comes_from_another_index(suite_harness, with_two_indexes):
    assert "torch>=2.11.1" in with_two_indexes(["torch>=2.11.1", "helper"], status=1).stderr
    assert not (suite_harness.folder / "seen").exists()


HIP = """
int hipGetDeviceCount(int* count) { *count = 1; return 0; }
const char* hipGetErrorString(int status) { return "no error"; }
"""
ASKS_FOR_A_GPU = """
int hipGetDeviceCount(int*), hipblasCreate(void), count = 7; const char* hipGetErrorString(int);
int status = hipGetDeviceCount(&count);
if (!status || count || !strlen(hipGetErrorString(status)) || !hipblasCreate()) abort()
"""


@pytest.fixture
def rocm(suite_harness):
    """The files of a ROCm 7 to link against. Like AMD's, only its runtime has symbol versions."""
    (suite_harness.folder / "versions").write_text("hip_4.2 { hip*; };")
    flags = ("-Wl,-soname,libamdhip64.so.7", f"-Wl,--version-script={suite_harness.folder}/versions")
    runtime = write_files(suite_harness.folder / "driver", {"libamdhip64.so.7": compiled(HIP, *flags)})
    blas = suite_harness.library("libhipblas.so.3", "int hipblasCreate(void) { return 0; }")
    return (str(runtime / "libamdhip64.so.7"), str(blas), "-Wl,-z,now")


def test_a_rocm_wheel_loads_on_a_machine_without_rocm(suite_harness, rocm):
    suite_harness.wheel(start=ASKS_FOR_A_GPU, flags=rocm, version="1.0+rocm7.1")
    suite = """suites = [{ name = "s", gpu = false, command = "python -c 'import pkg._C'" }]"""
    results = {result["suite"]: result for result in suite_harness.test(suite, "--suite=s,import").json["results"]}
    assert results["s"]["status"] == "passed"
    assert results["import"]["message"].endswith("stubbed libamdhip64.so.7, libhipblas.so.3")


def test_the_machines_own_rocm_is_never_stubbed(suite_harness, rocm):
    start = "int hipGetDeviceCount(int*), count; if (hipGetDeviceCount(&count)) abort()"
    suite_harness.wheel(start=start, flags=rocm, version="1.0+rocm7.1")
    (result,) = suite_harness.test("", env={"LD_LIBRARY_PATH": str(suite_harness.folder / "driver")}).json["results"]
    assert result["message"] == "native files imported: 1; no kernel ran"


@pytest.mark.parametrize(
    ("label", "call", "error"),
    [
        ("rocm7.1", "hipMisspelt", "undefined symbol: hipMisspelt"),
        ("rocm7.1", "forgotten", "undefined symbol: forgotten"),
        ("cu130", "hipblasCreate", "libamdhip64.so.7: cannot open shared object"),
    ],
)
def test_stubs_of_rocm_do_not_hide_a_broken_wheel(suite_harness, rocm, label, call, error):
    suite_harness.wheel(start=f"{ASKS_FOR_A_GPU}; int {call}(void); {call}()", flags=rocm, version=f"1.0+{label}")
    assert error in suite_harness.test("", status=1).stderr


def test_suites_take_turns_with_each_torch_which_is_then_dropped(suite_harness, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    env = {"GPUWHEEL_TOOLS_DIR": str(tools), "GPUWHEEL_DROP_TORCHES": "1"}
    env["PATH"] = f"{TOOLS.python(Python(12)).executable.parent}:/usr/bin:/bin"
    seen = suite_harness.test_two_torches(tools / "uv", "", env)
    assert seen == [f"{suite} {torch} cached: {torch} pkg" for torch in ("2.10.0", "2.11.0") for suite in "ab"]
    assert list(tools.glob("uv/archive-*/*")) == []
