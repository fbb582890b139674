"""A module that cannot load fails its cell, and one that can does not. Each test is one real build."""

import pytest
from support.binaries import library
from support.files import write_files, write_wheel
from support.projects import install, output_of

pytestmark = pytest.mark.compiler

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "demo"
version = "1.0"
dependencies = {requires}

[tool.setuptools]
packages = ["demo"]
package-data.demo = ["*.so", "*.bin"]

[tool.gpuwheel]
python = "3.12"
archs = "9.0"
before-build = "cd demo && sh -ex ../make.sh"
{settings}
"""
SETUP = """
from setuptools import Distribution, setup
setup(distclass=type("Native", (Distribution,), {"has_ext_modules": lambda self: True}))
"""
# `module NAME DECLARATIONS EXPRESSION FLAGS` links a module whose `value` is the expression.
PRELUDE = r"""
INCLUDE=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
lib() { out=$1 code=$2; shift 2; echo "$code" > ../unit.cpp; ${DRIVER:-g++} -shared -fPIC -I"$INCLUDE" ../unit.cpp -o "$out" -L. "$@"; }
module() {
  name=$1 head=$2 value=$3; shift 3
  lib "$name.abi3.so" "#include <Python.h>
    $head
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, \"$name\"};
    PyMODINIT_FUNC PyInit_$name() {
      PyObject* module = PyModule_Create(&definition);
      PyModule_AddIntConstant(module, \"value\", $value);
      return module;
    }" "$@"
}
echo '__global__ void kernel() {}' > ../kernel.cu
nvcc -Xcompiler=-fPIC -c ../kernel.cu -o ../kernel.o
module kernels '' 42 ../kernel.o -lcudart_static
"""  # noqa: E501


def build(gpuwheel, script, *, status, start="", requires=(), settings='cuda = "13.0"'):
    files = {
        "pyproject.toml": PYPROJECT.format(requires=list(requires), settings=settings),
        "setup.py": SETUP,
        "make.sh": (PRELUDE + script).encode(),
        "demo/__init__.py": start,
    }
    project = write_files(gpuwheel.folder / "project", files)
    return gpuwheel("build", project, "--json", status=status).json


def faults_by_file(failed):
    *messages, rest = failed["error"].split(" [undefined-symbol]")
    assert not rest
    return {text.strip().partition(".")[0].removeprefix("demo/"): text for text in messages}


BROKEN = r"""
nvcc -Xcompiler=-fPIC -rdc=true -c ../kernel.cu -o ../relocatable.o
module rdc '' 1 ../relocatable.o -lcudart
module source 'extern "C" int answer();' 'answer()'
module templ 'template <class T> int twice(T);' 'twice(1.f)'
module driver 'extern "C" int cuInit(int);' 'cuInit(0)'
module blas 'extern "C" int cublasCreate_v2(int);' 'cublasCreate_v2(0)' -lcudart
module python 'extern "C" int PyList_Clear(void*);' 'PyList_Clear(0)'
module openmp 'extern "C" int omp_get_max_threads();' 'omp_get_max_threads()'
DRIVER=gcc module cxx '' '*new int(1)'
lib libc_side.so 'extern "C" int plain() { return 1; } int mangled() { return 2; }'
module mismatch 'int plain();' 'plain()' -lc_side
module unlinked 'int mangled();' 'mangled()'
lib libhelper.so 'int absent(); int help() { return absent(); }'
module helped 'int help();' 'help()' -lhelper
module old_name '' 1 && mv old_name.abi3.so new_name.abi3.so
echo '{ local: *; };' > ../nothing.map
module hidden '' 1 -Wl,--version-script=../nothing.map
module prefixed '' 1 && mv prefixed.abi3.so libprefixed.so
lib libshared.so 'int of_one_user(); int share() { return of_one_user(); }'
module one 'int share(); int of_one_user() { return 1; }' 'share()' -lshared
module other 'int share();' 'share()' -lshared
lib no_binding.so 'int work() { return 1; }'
"""


def test_each_way_to_leave_a_symbol_undefined_is_named(gpuwheel):
    start = "from .no_binding import work"
    (failed,) = build(gpuwheel, BROKEN, status=1, start=start, requires=["tqdm"])["failed"]
    expected = {
        "rdc": "the device link is missing",
        "source": "answer\nNothing that it links defines that",
        "templ": "int twice<float>(float)",
        "driver": "libcuda.so.1 (-lcuda) has that, but is not linked",
        "blas": "link with -lcublas",
        "python": "PyList_Clear\nPython 3.12 does not have that",
        "openmp": "(-lgomp)",
        "cxx": "(-lstdc++)",
        "mismatch": 'only one of the two is `extern "C"`',
        "unlinked": "demo/libc_side.so has that, but is not linked",
        "libhelper": "absent()",
        "new_name": "PyInit_new_name to import it, but it defines PyInit_old_name",
        "hidden": "PyInit_hidden to import it, but its source file is left out",
        "libprefixed": "set its PREFIX",
        "libshared": "of_one_user()\ndemo/one.abi3.so has that",
        "no_binding": "PyInit_no_binding to import it",
    }
    found = faults_by_file(failed)
    assert found.keys() == expected.keys()
    for name, text in expected.items():
        assert text in found[name]
    assert list(gpuwheel.folder.rglob("*.whl")) == []


SOUND = r"""
module weak '__attribute__((weak)) int optional();' 'optional ? 0 : 42'
module unused '' 42 -Wl,--undefined=never_called
module libm 'volatile double x = 1764;' 'sqrt(x)' -nodefaultlibs
lib libcallback.so 'int of_the_module(); int help() { return of_the_module(); }'
module host 'int help(); int of_the_module() { return 42; }' 'help()' -lcallback
module guest 'int help();' 'help()' -lcallback
module shim '' 42 && mv shim.abi3.so libshim.so && lib shim.abi3.so '' -Wl,--no-as-needed -lshim
lib libinner.so 'int inner() { return 42; }'
lib libouter.so '' -Wl,--no-as-needed -linner
module indirect 'int inner();' 'inner()' -Wl,--no-as-needed -louter
lib libfirst.so 'int loaded_first() { return 42; }'
module later 'int loaded_first();' 'loaded_first()'
module borrower 'extern "C" int of_a_requirement();' '(of_a_requirement(), 42)'
lib for_ctypes.abi3.so 'extern "C" int Py_IsInitialized(); int run() { return Py_IsInitialized(); }'
lib libplugin.so 'int of_a_host(); int plug() { return of_a_host(); }'
echo 'int main() {}' > ../main.c && gcc -static ../main.c -o static.bin
"""
LOADS_FIRST = """
import ctypes, os, supplier
ctypes.CDLL(os.path.dirname(__file__) + "/libfirst.so", ctypes.RTLD_GLOBAL)
for_ctypes = ctypes.CDLL(os.path.dirname(__file__) + "/for_ctypes.abi3.so")
from . import for_ctypes, host, shim
"""
SUPPLIER = """
import ctypes, os
ctypes.CDLL(os.path.dirname(__file__) + "/libsupplied.so", ctypes.RTLD_GLOBAL)
"""


def test_a_module_that_loads_is_delivered(gpuwheel, tmp_path):
    files = {
        "supplier/__init__.py": SUPPLIER,
        "supplier/libsupplied.so": library(exports=("of_a_requirement",)),
    }
    supplier = write_wheel(tmp_path / "supplier", "supplier-1-py3-none-linux_x86_64.whl", files)
    settings = f'cuda = "13.0"\nbuild-requires = ["supplier @ {supplier.as_uri()}"]'
    options = {"start": LOADS_FIRST, "requires": ["supplier"], "settings": settings}
    (built,) = build(gpuwheel, SOUND, status=0, **options)["wheels"]
    doubts = (f["message"] for f in built["findings"] if f["rule"] == "unproven-symbol")
    assert sorted(text.partition(".")[0] for text in doubts) == ["demo/borrower", "demo/libplugin"]
    names = "kernels, weak, unused, libm, guest, shim, indirect, later, borrower"
    script = f"from demo import {names}; print({{module.value for module in ({names})}})"
    assert output_of(install(tmp_path / "env", built["path"], supplier), "-c", script) == "{42}"
    gpuwheel("check", built["path"])
    binaries = gpuwheel("inspect", built["path"], "--json").json["binaries"]
    # Before glibc 2.34, cudart_static cannot load without it.
    assert "librt.so.1" in next(b for b in binaries if "kernels" in b["path"])["needed"]


BINDINGS = r"""
rm kernels.abi3.so
CALLS='extern "C" int of_the_core(); extern "C" int cudaDeviceReset();'
module bindings "$CALLS" 'of_the_core() + cudaDeviceReset()' -lcudart
"""


def test_bindings_may_take_symbols_from_another_package_of_their_release(gpuwheel):
    (built,) = build(gpuwheel, BINDINGS, status=0, requires=["demo_core==1.0.0"])["wheels"]
    (doubt,) = (f["message"] for f in built["findings"] if f["rule"] == "unproven-symbol")
    assert doubt.endswith("of_the_core\nIt may come from demo-core, which the build does not have")


@pytest.mark.parametrize(
    ("script", "requirement", "faulty"),
    [
        (BINDINGS, "demo-core==2.0", "bindings"),
        (BINDINGS.replace("rm kernels.abi3.so", ""), "demo-core==1.0", "bindings"),
        (BINDINGS + "module new 'extern \"C\" int PyList_Clear(void*);' 'PyList_Clear(0)'", "demo-core==1.0", "new"),
    ],
    ids=["another release", "kernels of its own", "a symbol of Python"],
)
@pytest.mark.slow
def test_such_a_package_excuses_nothing_else(gpuwheel, script, requirement, faulty):
    (failed,) = build(gpuwheel, script, status=1, requires=[requirement])["failed"]
    assert faults_by_file(failed).keys() == {faulty}


def test_a_library_for_ctypes_fails_too_and_the_rule_can_be_waived(gpuwheel):
    script = "lib libcalled.so 'int absent(); int call() { return absent(); }'"
    script += "\nmodule old_name '' 1 && mv old_name.abi3.so new_name.abi3.so"
    start = 'import ctypes, demo.new_name\nctypes.CDLL("libcalled.so")'
    (failed,) = build(gpuwheel, script, status=1, start=start)["failed"]
    assert faults_by_file(failed).keys() == {"libcalled", "new_name"}
    settings = 'cuda = "13.0"\nwaive = "undefined-symbol"'
    assert build(gpuwheel, script, status=0, start=start, settings=settings)["wheels"]


WITH_TORCH = r"""
LIB=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch/lib
torch() { module "$@" -L"$LIB" -Wl,--no-as-needed -lc10 -ltorch_cpu; }
CUDA=-Wl,--no-as-needed,-ltorch_cuda
BLAS='namespace at::cuda { void* getCurrentCUDABlasHandle(); }'
torch no_cuda "$BLAS" '!at::cuda::getCurrentCUDABlasHandle()'
torch with_cuda "$BLAS" '!at::cuda::getCurrentCUDABlasHandle()' -ltorch_cuda
torch no_python 'extern PyObject* THPVariableClass;' '!THPVariableClass'
torch with_python 'extern PyObject* THPVariableClass;' '!THPVariableClass' -ltorch_python
torch no_blas 'extern "C" int cublasZtpmv_v2();' 'cublasZtpmv_v2()'
torch not_in_the_stub 'extern "C" int cublasZtpmv_v2();' 'cublasZtpmv_v2()' "$CUDA"
module loaded_globally 'extern "C" int omp_get_max_threads();' 'omp_get_max_threads()'
torch driver 'extern "C" int cuInit(int);' 'cuInit(0)' "$CUDA"
torch source 'extern "C" int cuda_forward();' 'cuda_forward()' "$CUDA"
"""


OTHER_ABI = r"""
LIB=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch/lib
DEVICE='#include <string>
namespace c10 { struct Device { Device(const std::string&); }; }'
module device "$DEVICE" '(c10::Device("cpu"), 0)' -L"$LIB" -Wl,--no-as-needed -lc10
module source 'extern "C" int cuda_forward();' 'cuda_forward()' -L"$LIB" -Wl,--no-as-needed -lc10
"""


def test_a_cell_for_another_abi_than_its_torchs_is_judged_by_all_but_torchs_symbols(gpuwheel):
    (failed,) = build(gpuwheel, OTHER_ABI, status=1, settings='torch = "2.11"\ncxx11-abi = false')["failed"]
    assert faults_by_file(failed).keys() == {"source"}


def test_torchs_libraries_count_only_where_they_are_linked_or_loaded_globally(gpuwheel):
    (failed,) = build(gpuwheel, WITH_TORCH, status=1, settings='torch = "2.11"')["failed"]
    found = faults_by_file(failed)
    assert found.keys() == {"no_cuda", "no_python", "no_blas", "driver", "source"}
    assert "(-ltorch_cuda)" in found["no_cuda"]
    assert "(-ltorch_python)" in found["no_python"]
