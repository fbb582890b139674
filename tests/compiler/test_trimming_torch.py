"""Each way in which trimming could go wrong silently, with the oldest torch and the newest."""

import json
from pathlib import Path

import pytest
from support.projects import PROJECTS, install_beside_torch, output_of

pytestmark = [pytest.mark.compiler, pytest.mark.network, pytest.mark.slow]

CALLS = """
import torch, trimming as t
x = torch.arange(4.0).reshape(2, 2)
print(t.overload(torch.zeros(1)).item(), t.indexed(x).item(), t.casters([2], torch.device("cpu")).tolist())
print(t.operator(), t.specialisations(), t.standard_header(), t.macro(), t.inline_body())
print(torch.ops.trimming.doubled(x).sum().item())
"""


@pytest.mark.parametrize("torch", ["2.5", "2.14"])
def test_the_trimmed_build_means_the_same(gpuwheel, torch):
    flags = (f"--torch={torch}", "--verify-cache", "--explain", "--json")
    (built,) = gpuwheel("build", PROJECTS / "trimming", *flags).json["wheels"]
    assert [file["headers_left_out"] > 3000 for file in built["trimmed"]] == [True, True]
    python = install_beside_torch(built, gpuwheel.folder / "env")
    printed = output_of(python, "-c", CALLS, cwd=gpuwheel.folder)
    assert printed.splitlines() == ["0.5 2.0 [1.0, 1.0]", "True 11 1.5 True [4, 5]", "12.0"]


def test_locked_trims_only_if_the_recorded_build_did(gpuwheel):
    build = ("build", PROJECTS / "trimming", "--torch=2.11", "--explain", "--json")
    (first,) = gpuwheel(*build).json["wheels"]
    (again,) = gpuwheel(*build, "--locked", first["record"], "--out=again").json["wheels"]
    assert again["sha256"] == first["sha256"]

    record = json.loads(Path(first["record"]).read_text())
    del record["tools"]["trimming"]
    Path(first["record"]).write_text(json.dumps(record))
    (older,) = gpuwheel(*build, "--locked", first["record"], "--out=older").json["wheels"]
    assert {file["reason"] for file in older["trimmed"]} == {"--locked repeats a build that did not trim them"}
    assert "trimming" not in json.loads(Path(older["record"]).read_text())["tools"]
