"""The README's example, built against PyPI's torch for two Pythons, and then called."""

import json
from pathlib import Path

import pytest
from support.projects import ROOT, TOOLS, output_of

from gpuwheel.core.cell import Cell
from gpuwheel.toolchain.python.venv import Venv
from gpuwheel.toolchain.torch.install import TorchSupplier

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


def install_beside_torch(built, folder):
    """Returns a Python with the wheel, and with the torch that the build has already fetched.

    That is PyPI's wheel. Only NVIDIA's libraries, which are gigabytes and need a GPU, are stubs.
    """
    cell = Cell.from_json(json.loads(Path(built["record"]).read_text())["cell"])
    python = TOOLS.python(cell.python)
    torch = TorchSupplier(TOOLS.store, python, None, pytest.fail).provide(cell, None, full=False)
    venv = Venv.create(TOOLS.store.uv, folder, python, torch.site, torch.stubs)
    TOOLS.store.uv.run(["pip", "install", "--no-deps", "--python", venv.python, built["path"]], "installing")
    return venv.python


def test_two_pythons_share_the_kernel_and_both_wheels_work(gpuwheel):
    wheels = gpuwheel("build", ROOT / "examples" / "rmsnorm", "--explain", "--json").json["wheels"]
    assert [built["cell"].partition("-")[0] for built in wheels] == ["cp312", "cp313"]
    assert [built["steps"]["unsplit"] for built in wheels] == [0, 0]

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
