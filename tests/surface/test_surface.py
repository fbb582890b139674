"""Nothing that a release offered may go. Each text file here lists the surface of one release."""

from pathlib import Path

import pytest
from support import surface

RELEASED = {line for path in Path(__file__).parent.glob("*.txt") for line in path.read_text().splitlines()}
FROM_RUNS = {line for line in RELEASED if line.startswith(("status ", "field "))}


def test_every_released_command_flag_and_key_is_still_there(gpuwheel):
    assert "flag gpuwheel build --out VALUE" in RELEASED
    assert RELEASED - FROM_RUNS - surface.declared(gpuwheel) == set()


@pytest.mark.compiler
def test_every_released_exit_status_and_json_field_is_still_there(gpuwheel):
    assert "field build --explain: .wheels[].sha256" in FROM_RUNS
    assert FROM_RUNS - surface.results(gpuwheel) == set()
