"""What crosses into a container, and back, arrives as it was sent."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from support.files import write_files

from gpuwheel.build.container.messages import decode, encode
from gpuwheel.build.wheelhouse import Built, Failed, Twin
from gpuwheel.checks.rule import Finding
from gpuwheel.compiler.server.session import Tally
from gpuwheel.core.arch import Targets
from gpuwheel.core.versions import Release
from gpuwheel.pipeline.container import SettingsSource
from gpuwheel.pipeline.missing import with_index
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import open_request
from gpuwheel.settings.targets import for_pypi

SETTINGS = """
python = ["3.12", "3.13t"]
torch = "2.8.0+cu128"
archs = "9.0a;12.0+PTX"
publish = [{ to = "pypi" }]
profiles.quick.environment.FROM = "profile"
[[overrides]]
select = { python = "3.13t" }
gcc = 13
"""


@pytest.fixture
def request_for(tmp_path):
    write_files(tmp_path, {"gpuwheel.toml": SETTINGS})

    def read(recorded=(), **flags):
        project = ProjectOptions((str(tmp_path),), **flags)
        with open_request(project, CellOptions(), lambda _event: None, recorded=recorded) as request:
            return request

    return read


def sent(message):
    return decode(encode(message), [type(message)])


def settings_inside(request):
    return sent(SettingsSource.of(request, request.plan.cells)).load()


def test_outcomes_arrive_whole_even_with_bytes_that_are_not_utf8(request_for):
    first, second = request_for().plan.cells
    odd = os.fsdecode(b"caf\xe9\n")
    findings = (Finding("rule", "warning", odd, ""),)
    tally = Tally(1, 2, 3, torch_targets={None, Release((2, 9))})
    twin = Twin(Path("twin.whl"), "1", Path("twin.json"))
    built = Built(first, Path(odd), 0.5, Path("a.whl"), "0", Path("a.json"), tally, findings, twin, serves=(second,))
    failed = Failed(second, Path("log"), 1.5, odd, "", findings, kept=Path(odd))
    assert (sent(built), sent(failed)) == (built, failed)


def test_settings_keep_their_profile_flags_and_lines_although_the_file_has_gone(request_for, tmp_path):
    request = request_for(profile="quick", env=("FLAG=1",))
    (tmp_path / "gpuwheel.toml").unlink()
    plain, free_threaded = map(settings_inside(request).for_cell, request.plan.cells)
    assert {name: value.text for name, value in plain.environment.items()} == {"FROM": "profile", "FLAG": "1"}
    assert (plain.gcc, free_threaded.gcc) == (None, 13)
    assert "gpuwheel.toml:8," in free_threaded.where("gcc")


def test_an_index_flag_leaves_no_pypi_target_inside(request_for, tmp_path):
    request = request_for()
    cell = request.plan.cells[0]
    assert for_pypi(cell, settings_inside(request).publish)
    assert not for_pypi(cell, settings_inside(with_index(request, str(tmp_path / "site"))).publish)


def test_a_recorded_cell_keeps_its_architectures_inside(request_for):
    recorded = replace(request_for().plan.cells[0], targets=Targets.parse("8.0"))
    assert settings_inside(request_for([recorded])).for_cell(recorded).archs == Targets.parse("8.0")
