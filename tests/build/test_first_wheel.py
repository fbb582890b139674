"""A project whose wheel serves later Pythons, although only its build shows that."""

from pathlib import Path

import pytest
from support.projects import PROJECTS, tiny

from gpuwheel.build.first_wheel import Siblings
from gpuwheel.ledger.builds import read_record
from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project
from gpuwheel.wheels.archive import WheelName

# The tag comes from a hook, so that no reading of the source can find it.
HIDDEN = """
before-build = "printf '[bdist_wheel]\\\\npy_limited_api = cp311\\\\n' > setup.cfg"
[[publish]]
to = "index"
url = "index"
"""


def hidden_abi3(folder):
    setup = (PROJECTS / "tiny" / "setup.py").read_text()
    setup = setup.replace('["module.cpp"]', '["module.cpp"], **{"py_limited" + "_api": True}')
    return tiny(folder, HIDDEN, {"setup.py": setup})


@pytest.mark.compiler
def test_the_oldest_pythons_wheel_is_built_tested_and_published_for_all(gpuwheel):
    hidden_abi3(gpuwheel.folder)
    pythons = "--python=3.13,3.12"
    assert len(gpuwheel("plan", pythons, "--json").json["cells"]) == 2

    one_by_one = gpuwheel("build", pythons, "--jobs=1", "--json")
    assert "cp313-cu130-linux_x86_64: preparing" not in one_by_one.stderr
    (wheel,) = gpuwheel("build", pythons, "--jobs=2", "--json").json["wheels"]
    assert wheel["sha256"] == one_by_one.json["wheels"][0]["sha256"]
    assert (wheel["cell"], wheel["serves"]) == ("cp312-cu130-linux_x86_64", ["cp313-cu130-linux_x86_64"])
    assert read_record(Path(wheel["record"])).cell["also_pythons"] == ["3.13"]

    results = gpuwheel("test", pythons, "--json").json["results"]
    assert sorted((result["python"], result["status"]) for result in results) == [
        ("3.12", "passed"),
        ("3.13", "passed"),
    ]
    (published,) = gpuwheel("publish", pythons, "--json").json["files"]
    assert published["status"] == "published"


def served(tmp_path, tags, settings=""):
    file = tmp_path / "gpuwheel.toml"
    file.write_text(f'python = ["3.12", "3.13", "3.14", "3.14t"]\ncuda = ["12.8", "13.0"]\n{settings}')
    loaded = load_settings(file, None, [])
    cells = make_plan(loaded, Project(), []).cells
    first = next(cell for cell in cells if cell.id.startswith("cp312-cu130"))
    later = Siblings(cells, loaded).later_cells_served(first, WheelName.parse(f"a-1-{tags}-linux_x86_64.whl"))
    assert {cell.accelerator for cell in later} <= {first.accelerator}
    return [str(cell.python) for cell in later]


@pytest.mark.parametrize(
    ("tags", "pythons"),
    [
        ("cp312-cp312", []),
        ("cp312-none", []),
        ("cp39-abi3", ["3.13", "3.14"]),
        ("py3-none", ["3.13", "3.14", "3.14t"]),
        ("py39-none", ["3.13", "3.14", "3.14t"]),
    ],
)
def test_a_wheel_serves_the_pythons_that_can_install_it(tmp_path, tags, pythons):
    assert served(tmp_path, tags) == pythons


def test_a_cell_with_settings_of_its_own_is_built(tmp_path):
    override = '[[overrides]]\nselect = { python = "3.13" }\nenvironment.EXTRA = "1"'
    assert served(tmp_path, "cp39-abi3", override) == ["3.14"]


def test_the_users_own_abi3_setting_wins(tmp_path):
    assert served(tmp_path, "cp39-abi3", "abi3 = false") == []
