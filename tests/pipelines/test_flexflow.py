"""The example in examples/pipelines/flexflow."""

from support.ci import PIPELINES
from support.projects import ROOT

from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.settings.template import cell_values
from gpuwheel.sources.project import Project


def test_workflow(workflow, outputs):
    written = workflow(PIPELINES["flexflow"])
    assert list(written["jobs"]) == ["plan", "task"]
    assert written["on"]["push"]["paths"] == written["on"]["pull_request"]["paths"]
    assert written["concurrency"]["group"].endswith("|| github.run_id }}")
    assert written["jobs"]["task"]["steps"][0]["name"] == "Free disk space"
    assert written["on"]["push"]["branches"] == ["master"]
    assert {"include/**", "inference/**", "deps/**"} < set(written["on"]["push"]["paths"])
    assert {row["id"]: row["steps"] for row in outputs(PIPELINES["flexflow"])["task"]} == {
        "cmake-cu121-linux_x86_64": [],
        "makefile-cu121-linux_x86_64": [],
        "cmake-rocm5.6-linux_x86_64": [],
    }


def test_each_vendor_has_the_switches_of_the_workflow():
    settings = load_settings(ROOT / "examples/pipelines/flexflow/gpuwheel.toml", None, [])
    cmake, _ = settings.tasks
    seen = {}
    for cell in make_plan(settings, Project()).cells:
        values = cell_values(cell) | {"project": "/src", "cuda_home": "/toolkit", "prefix": "/prefix"}
        variables = {**settings.for_cell(cell).environment, **cmake.environment}
        seen[cell.accelerator.kind] = {name: text.render(values) for name, text in variables.items()}
    both = {
        "FF_HOME": "/src",
        "FF_CUDA_ARCH": "70",
        "FF_HIP_ARCH": "gfx1100,gfx1036",
        "hip_version": "5.6",
        "FF_BUILD_ALL_INFERENCE_EXAMPLES": "ON",
        "INSTALL_DIR": "/prefix",
    }
    optional = ("FF_BUILD_ALL_EXAMPLES", "FF_BUILD_UNIT_TESTS")
    folders = {"CUDA_DIR": "/toolkit", "CUDNN_DIR": "/toolkit"}
    assert seen["cuda"] == both | folders | {"FF_GPU_BACKEND": "cuda"} | dict.fromkeys(optional, "ON")
    assert seen["rocm"] == both | {"FF_GPU_BACKEND": "hip_rocm"} | dict.fromkeys(optional, "OFF")
