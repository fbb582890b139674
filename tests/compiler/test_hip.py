"""hipcc and AMD's clang behind the launcher."""

from pathlib import Path

import pytest
from support.projects import TOOLS

from gpuwheel.compiler.drivers import hip
from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.server.call import words_of
from gpuwheel.core.arch import Targets
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Release
from gpuwheel.toolchain.system import System

ROCM = {"cuda": [], "rocm": "6.3", "archs": "gfx90a"}
# Without HIP's headers, which take seconds for each target.
QUICK = "hipcc -nogpuinc -fPIC"
KERNEL = """
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
#include "factor.h"
namespace { __global__ void scale(float* x) { *x *= FACTOR; } }
const char* NAME(const void** kernel) { *kernel = (void*)scale; return __FILE__; }
"""
FILES = {"k.hip": KERNEL, "factor.h": "#define FACTOR 2"}


@pytest.mark.parametrize(
    ("given", "force", "expected", "said"),
    [
        ("", False, "gfx1100 gfx90a", ""),
        ("--offload-arch=native", False, "gfx1100 gfx90a", "replaced the target `native`"),
        ("--offload-arch=gfx906,gfx90a:xnack-", False, "gfx90a:xnack-", "not asked for: gfx906"),
        ("--amdgpu-target=gfx11-generic --offload-arch gfx908", False, "gfx11-generic", "not asked for: gfx908"),
        ("--offload-arch=gfx942", False, "gfx942", ""),
        ("--offload-arch=gfx942", True, "gfx1100 gfx90a", "replaced the project's targets gfx942"),
    ],
)
def test_targets_are_dropped_but_never_added_unless_forced(given, force, expected, said):
    policy = ArchPolicy(Targets.parse("gfx90a gfx1100"), force)
    arguments, change = hip.fit_targets(hip.parse([*given.split(), "k.hip"], Path()), policy)
    assert words_of(arguments) == ["k.hip", *(f"--offload-arch={name}" for name in expected.split())]
    assert said in change
    assert bool(said) == bool(change)


@pytest.mark.compiler
def test_each_target_is_compiled_once_in_any_folder(harness):
    script = f"{QUICK} -g -MD -c k.hip && cat k.d"
    first = harness.run(FILES, script, **ROCM)
    assert first.ran == ["bundler", "clang gfx90a", "host clang", "lld gfx90a"]
    assert "factor.h" in first.output
    assert str(harness.root).encode() not in (first.folder / "k.o").read_bytes()

    wider = harness.run_as_if_fresh(FILES, script, **ROCM | {"archs": "gfx90a gfx1100"})
    assert wider.ran == ["bundler", "clang gfx1100", "host clang", "lld gfx1100"]

    changed = harness.run(FILES | {"factor.h": "#define FACTOR 3"}, script, **ROCM)
    assert changed.reason("clang gfx90a") == "changed: src/factor.h"
    assert changed.digest() != first.digest()


@pytest.mark.compiler
@pytest.mark.parametrize("flags", ["", "-fgpu-rdc", "-ftime-trace"])
def test_two_objects_of_one_file_link_together_to_the_same_bytes(harness, flags):
    script = f"for n in a b; do {QUICK} {flags} -DNAME=$n -c k.hip -o $n.o; done; {QUICK} {flags} -shared ?.o -o k.so"
    first, second = (harness.run(FILES, script, **ROCM) for _ in range(2))
    assert first.digest("a.o") == second.digest("a.o") != first.digest("b.o")
    assert second.ran == ["whole compile"] * 2 * (flags == "-ftime-trace")
    assert b"amdgcn-amd-amdhsa--gfx90a" in (second.folder / "k.so").read_bytes()


@pytest.mark.compiler
def test_an_error_is_the_compilers_own(harness):
    done = harness.run({"k.cpp": "int x = missing;"}, f"{QUICK} -c k.cpp", status=1, **ROCM)
    assert "k.cpp:1:9: error: use of undeclared identifier 'missing'" in done.output


@pytest.mark.compiler
def test_an_installed_rocm_is_found_and_its_steps_are_reused(harness, monkeypatch):
    rocm = TOOLS.rocm(Release((6, 3)), TOOLS.host_compiler(13))
    monkeypatch.setenv("ROCM_PATH", str(rocm.root))
    first, second = (harness.run(FILES, f"{QUICK} -c k.hip", toolchain="system", **ROCM) for _ in range(2))
    assert "clang gfx90a" in first.ran
    assert not second.ran
    with pytest.raises(GpuwheelError, match=r"ROCm 7.1 is not installed; .*hipcc is 6.3"):
        System(TOOLS).rocm(Release((7, 1)), TOOLS.host_compiler(13))


def test_a_release_without_packages_names_the_other_ways():
    with pytest.raises(GpuwheelError, match=r"no packages of ROCm 7.1; gpuwheel can fetch 6.1") as caught:
        TOOLS.rocm(Release((7, 1)), None)
    assert "`image`" in caught.value.fix
