"""A cell that fails says why, and leaves no wheel and the other cells alone."""

from pathlib import Path

import pytest
from support.files import write_files
from support.projects import tiny

from gpuwheel.ledger.builds import read_record

pytestmark = pytest.mark.compiler


def failure_of(gpuwheel, *flags):
    ran = gpuwheel("build", "--json", *flags, status=1)
    assert list(gpuwheel.folder.glob("wheelhouse/*.whl")) == []
    (failed,) = ran.json["failed"]
    return failed


def test_the_first_real_error_is_shown_and_the_other_cell_is_built(gpuwheel):
    broken = "#if CUDART_VERSION < 13000\nint a = first_missing;\nint b = second_missing;\n#endif\n"
    tiny(gpuwheel.folder, files={"kernel.cu": broken + "__global__ void k() {}"})
    ran = gpuwheel("build", "--cuda=12.8,13.0", "--json", status=1, env={"GITHUB_ACTIONS": "true"})
    (failed,), (wheel,) = ran.json["failed"], ran.json["wheels"]
    assert (failed["cell"], wheel["cell"]) == ("cp312-cu128-linux_x86_64", "cp312-cu130-linux_x86_64")
    assert 'kernel.cu(2): error: identifier "first_missing" is undefined' in failed["error"]
    assert "second_missing" not in failed["error"]
    assert "second_missing" in Path(failed["log"]).read_text()
    assert "The full log is wheelhouse/logs/cp312-cu128-linux_x86_64.log" in ran.stderr
    assert ran.stderr.count("::group::") == ran.stderr.count("::endgroup::") == 2
    headline = failed["error"].splitlines()[0]
    assert f"cp312-cu128-linux_x86_64: failed: {headline}\n" in ran.stderr


IGNORES_FAILURES = """
import os, subprocess
os.makedirs("CMakeFiles/CMakeScratch", exist_ok=True)
subprocess.run("nvcc -c ops/broken.cu", shell=True)
subprocess.run("nvcc -c ops/second_try.cu || nvcc -DFLAG=1 -c ops/second_try.cu", shell=True)
subprocess.run("nvcc -c ops/probe.cu -o CMakeFiles/CMakeScratch/probe.o", shell=True)
subprocess.run("nvcc -c tests/broken.cu", shell=True)
"""


def test_kernels_that_the_build_script_has_given_up_on_are_named(gpuwheel):
    names = ("ops/broken.cu", "ops/second_try.cu", "ops/probe.cu", "tests/broken.cu")
    kernel = "#ifndef FLAG\n#error no flag\n#endif\n__global__ void k() {}"
    tiny(gpuwheel.folder, files=dict.fromkeys(names, kernel))
    with (gpuwheel.folder / "setup.py").open("a") as script:
        script.write(IGNORES_FAILURES)
    warning = "compiling ops/broken.cu failed, and the project's build went on without it [ignored-failure]"
    assert warning in gpuwheel("build").stderr
    refusal = gpuwheel("build", "--env=TINY_NO_CUDA=1", status=1).stderr
    assert "the wheel holds no GPU code, because compiling ops/broken.cu failed" in refusal
    assert "switch" not in refusal


def test_a_wheel_without_gpu_code_fails(gpuwheel):
    tiny(gpuwheel.folder)
    failed = failure_of(gpuwheel, "--env=TINY_NO_CUDA=1")
    assert "[no-gpu-code]" in failed["error"]
    assert failed["fix"].endswith("setup.py reads these variables, which are not set: TINY_FLAGS.")


def test_a_wheel_without_an_architecture_fails_unless_it_is_forced(gpuwheel):
    tiny(gpuwheel.folder, 'environment.TINY_FLAGS = "-arch=sm_80"\nprofiles.forced.force-archs = true')
    failed = failure_of(gpuwheel)
    assert "lacks sm_90" in failed["error"]
    assert "force-archs" in failed["fix"]
    assert len(gpuwheel("build", "--profile=forced", "--json").json["wheels"]) == 1


def test_every_rule_is_run_and_a_waived_finding_is_recorded(gpuwheel):
    tiny(gpuwheel.folder, 'environment.LDFLAGS = "-Wl,-z,execstack"\nprofiles.lax.waive = "executable-stack"')
    ran = gpuwheel("build", status=1, env={"GITHUB_ACTIONS": "true"})
    assert "::error title=executable-stack::" in ran.stderr
    assert 'waive = ["executable-stack"]' in ran.stderr
    (wheel,) = gpuwheel("build", "--profile=lax", "--json").json["wheels"]
    assert [finding.rule for finding in read_record(Path(wheel["record"])).waived] == ["executable-stack"]

    # The waiver holds without the profile, for as long as the record lies beside the wheel.
    waived = gpuwheel("check", "wheelhouse", "--json").json["waived"]
    assert [finding["rule"] for finding in waived] == ["executable-stack"]
    tiny(gpuwheel.folder, 'publish = [{ to = "index", url = "site" }]')
    gpuwheel("publish", "--dry-run")
    Path(wheel["record"]).unlink()
    gpuwheel("check", "wheelhouse", status=1)
    (refused,) = gpuwheel("publish", "--dry-run", "--json", status=1).json["refused"]
    assert 'waive = ["executable-stack"]' in refused["fix"]


def test_a_known_cause_comes_with_its_fix(gpuwheel):
    tiny(gpuwheel.folder, files={"setup.py": "import torch"})
    assert "--torch" in failure_of(gpuwheel)["fix"]


def test_a_failing_hook_keeps_the_wheel_back(gpuwheel):
    tiny(gpuwheel.folder, 'after-build = "test -f {wheel}; echo error: not good enough; false"')
    assert failure_of(gpuwheel)["error"] == "`after-build` failed\nerror: not good enough"


def test_a_missing_cuda_library_is_fetched_and_the_build_tried_again(gpuwheel):
    tiny(gpuwheel.folder, files={"kernel.cu": "#define H <nvml.h>\n#include H\n__global__ void k() {}"})
    assert "trying again with cuda-libraries = ['nvml']" in gpuwheel("build").stderr


FAULTY = """
import gpuwheel.build.cell as cell

write_record = cell.write_record

def faulty(folder, record):
    if "cu128" in record.wheel:
        raise TypeError("nobody expected this")
    return write_record(folder, record)

cell.write_record = faulty
"""


def test_a_fault_in_gpuwheel_fails_only_its_cell_and_is_logged(gpuwheel, tmp_path):
    project = tiny(tmp_path / "project")
    env = {"PYTHONPATH": str(write_files(tmp_path / "fault", {"sitecustomize.py": FAULTY}))}
    ran = gpuwheel("build", project, "--cuda=12.8,13.0", "--json", status=1, env=env)
    (failed,), (built,) = ran.json["failed"], ran.json["wheels"]
    assert "fault in gpuwheel, not in the project: TypeError: nobody expected" in failed["error"]
    assert "in _deliver\n" in Path(failed["log"]).read_text()
    assert list(tmp_path.glob("wheelhouse/*.whl")) == [Path(built["path"])]


def test_a_fault_around_a_container_fails_only_its_cells(gpuwheel, tmp_path):
    project = tiny(tmp_path / "project", '[[overrides]]\nselect = { cuda = "12.8" }\nimage = "any"')
    fault = "from gpuwheel.build.container import launch\nlaunch.PreparedContainer.prepare = lambda *_: 1 / 0"
    env = {"PYTHONPATH": str(write_files(tmp_path / "fault", {"sitecustomize.py": fault}))}
    ran = gpuwheel("build", project, "--cuda=12.8,13.0", "--json", status=1, env=env)
    (failed,), (built,) = ran.json["failed"], ran.json["wheels"]
    assert ("cu128" in failed["cell"], "cu130" in built["cell"]) == (True, True)
    assert "fault in gpuwheel, not in the project: ZeroDivisionError" in failed["error"]
    assert "Traceback" in Path(failed["log"]).read_text()
