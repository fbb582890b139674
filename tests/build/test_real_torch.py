"""The README's example, built against PyPI's torch for two Pythons, and then called."""

import pytest
from support.projects import ROOT, install_beside_torch, output_of

pytestmark = [pytest.mark.compiler, pytest.mark.network, pytest.mark.early]

# With no GPU, a call gets as far as the C++ function's own check. To reach it, torch must convert
# the tensors for the registered function, and then turn its c10::Error into a Python exception.
CALL = """
import torch, rmsnorm
print(torch.__version__)
try:
    rmsnorm.rms_norm(torch.ones(2, 4), torch.ones(4))
except RuntimeError as error:
    print(error)
"""


def test_two_pythons_share_the_kernel_and_both_wheels_work(gpuwheel):
    wheels = gpuwheel("build", ROOT / "examples" / "rmsnorm", "--explain", "--json").json["wheels"]
    assert [built["cell"].partition("-")[0] for built in wheels] == ["cp312", "cp313"]
    assert [built["steps"]["unsplit"] for built in wheels] == [0, 0]

    for built in wheels:
        assert [file["headers_left_out"] > 3000 for file in built["trimmed"] if "bindings" in file["source"]] == [True]

    def steps(source, *, reused):
        return sorted(
            step["step"]
            for built in wheels
            for step in built["explanation"]
            if step["source"] == source and step["reused"] == reused
        )

    # Whichever cell came first ran each step of the kernel, and the other reused it.
    kernel_steps = steps("csrc/rmsnorm.cu", reused=False)
    assert kernel_steps == steps("csrc/rmsnorm.cu", reused=True)
    assert len([step for step in kernel_steps if step.startswith("ptxas")]) == 2
    # The bindings depend on the Python, so each cell must compile its own.
    assert steps("csrc/bindings.cpp", reused=False).count("host") == 2

    for built in wheels:
        python = install_beside_torch(built, gpuwheel.folder / built["cell"])
        version, error = output_of(python, "-c", CALL, cwd=gpuwheel.folder).splitlines()
        assert version.startswith("2.11.")
        assert error == "input and weight must be on one GPU"
