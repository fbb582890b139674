"""A build of many torches keeps few of them on disk. They are small ones, on an index on loopback."""

import sys

import pytest
from support.files import write_files, write_wheel
from support.projects import tiny
from support.servers import serving

pytestmark = pytest.mark.compiler


def test_each_torch_is_dropped_after_its_last_cell(gpuwheel, tmp_path):
    for version in ("2.10.0+cpu", "2.11.0+cpu"):
        files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = '{version}'\ncuda = None"}
        write_wheel(tmp_path / "index" / "torch", f"torch-{version}-py3-none-any.whl", files)
    tools, seen = tmp_path / "tools", tmp_path / "seen"
    with serving(tmp_path / "index") as index:
        settings = f"""
            python = "3.{sys.version_info.minor}"
            torch = ["2.10", "2.11"]
            cpu = true
            cuda = []
            cxx11-abi = [true, false]
            toolchain = "system"
            torch-index = "{index.url}"
            before-build = "echo $(cat {tools}/torch-*/site/torch/version.py | grep -o '2[.]1.') >> {seen}"
        """
        project = write_files(tiny(tmp_path / "project"), {"gpuwheel.toml": settings + 'waive = "false-manylinux"'})
        env = {"GPUWHEEL_TOOLS_DIR": str(tools), "GPUWHEEL_DROP_TORCHES": "1"}
        assert len(gpuwheel("build", project, "--jobs=1", "--json", env=env).json["wheels"]) == 4
    assert seen.read_text().splitlines() == ["2.10", "2.10", "2.11", "2.11"]
    assert list(tools.glob("**/torch/version.py")) == []
