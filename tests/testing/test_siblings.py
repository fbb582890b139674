"""A wheel that requires another project of its wheelhouse is tested with that project's wheel."""

from dataclasses import replace

import pytest
from packaging.requirements import Requirement
from support.files import write_files
from support.publishing import wheel
from support.servers import serving

from gpuwheel.core.versions import Torch
from gpuwheel.ledger.recorded_wheel import open_recorded_wheels
from gpuwheel.settings.model import Settings
from gpuwheel.testing.siblings import find_siblings

SUITE = """
python = "3.12"
[[suites]]
name = "builds"
gpu = false
files = []
requires = ["helper"]
select = { cuda = "13.0", torch = true }
command = \"""python -c 'import demo, middle, base, helper
print(demo.BUILD, middle.BUILD, base.BUILD, helper.BUILD)' >> SEEN\"""
"""


def test_each_wheel_gets_the_siblings_of_its_own_environment(gpuwheel, tmp_path):
    house = tmp_path / "wheelhouse"
    for torch in ("2.10", "2.11"):
        wheel(house, f"1.0+cu130torch{torch}", requires=["Middle>=2,<3", "absent; extra == 'more'"])
        wheel(house, f"2.0+cu130torch{torch}", name="middle", requires=["base"])
    wheel(house, "3.0+cu130torch2.11", name="middle")
    wheel(house, "1.0+cu130", name="base")
    wheel(house, "2.0+cu128", name="base")
    wheel(house, "3.0+cu130", name="base", tags="cp313-cp313-manylinux_2_28_x86_64")
    wheel(house, "1.0", name="helper")
    wheel(tmp_path / "index/base", "9.0", name="base")
    with serving(tmp_path / "index") as index:
        suite = SUITE.replace("SEEN", str(tmp_path / "seen"))
        write_files(tmp_path, {"gpuwheel.toml": f'torch-index = "{index.url}"{suite}'})
        ran = gpuwheel("test", *sorted(house.glob("demo-*")), "--json", env={"UV_DEFAULT_INDEX": index.url})
    assert [result["status"] for result in ran.json["results"]] == ["passed", "passed"]
    assert (tmp_path / "seen").read_text().splitlines() == [
        "1.0+cu130torch2.10 2.0+cu130torch2.10 1.0+cu130 1.0",
        "1.0+cu130torch2.11 2.0+cu130torch2.11 1.0+cu130 1.0",
    ]


@pytest.mark.parametrize(
    ("built_for", "changes", "fits"),
    [
        ("2.8", {}, True),
        ("2.8", {"torch": Torch.parse("2.8.0")}, True),
        ("2.8", {"torch": Torch.parse("2.9")}, False),
        ("2.8", {"torch": None}, True),
        ("2.8", {"vendor_torch": True}, False),
        ("2.8", {"cxx11_abi": False}, False),
        ("1.12", {"torch": Torch.parse("1.13")}, False),  # gpuwheel has no facts about either.
    ],
)
def test_a_sibling_must_be_for_the_same_torch(tmp_path, built_for, changes, fits):
    (sibling,) = open_recorded_wheels([wheel(tmp_path, f"1.0+cu128torch{built_for}")], Settings())
    found = find_siblings([Requirement("demo")], tmp_path, replace(sibling.cell, **changes), ())
    assert bool(found) == fits
