"""One real matrix is built, and its wheels are looked at from every side."""

import hashlib
import io
import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from elftools.elf.elffile import ELFFile
from installer.sources import WheelFile
from support.cli import Gpuwheel
from support.projects import install, member, output_of, tiny

from gpuwheel.wheels import archive
from gpuwheel.wheels.binary import read_binaries

pytestmark = [pytest.mark.compiler, pytest.mark.xdist_group("wheels")]


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    gpuwheel = Gpuwheel(tmp_path_factory.mktemp("built"))
    source = tiny(gpuwheel.folder / "source", 'requires = ["packaging>=20"]\nbuild-number = "7"')
    before = snapshot(source)
    ran = gpuwheel("build", source, "--python=3.12,3.14t", "--json")
    first, second = ran.json["wheels"]
    archive.unpack(Path(first["path"]), gpuwheel.folder / "unpacked")
    (binary,) = read_binaries(gpuwheel.folder / "unpacked")
    return SimpleNamespace(**locals(), wheel=Path(first["path"]))


def test_each_cell_has_a_labelled_manylinux_wheel(built):
    assert sorted(path.name for path in built.wheel.parent.glob("*.whl")) == [
        "tiny-1.0+cu130-7-cp312-cp312-manylinux_2_28_x86_64.whl",
        "tiny-1.0+cu130-7-cp314-cp314t-manylinux_2_28_x86_64.whl",
    ]
    assert built.first["cell"] == "cp312-cu130-linux_x86_64"
    assert built.first["sha256"] == hashlib.sha256(built.wheel.read_bytes()).hexdigest()
    assert re.search(r"cell +wheel +size +time +steps reused", built.ran.stderr)


def test_the_kernel_was_compiled_once(built):
    assert built.first["steps"]["reused"] + built.second["steps"]["reused"] == 5


def test_the_source_is_untouched(built):
    assert snapshot(built.source) == built.before


def test_the_label_is_in_every_place(built):
    with WheelFile.open(built.wheel) as wheel:
        wheel.validate_record()
        assert wheel.dist_info_dir == "tiny-1.0+cu130.dist-info"
        assert "\nVersion: 1.0+cu130\n" in wheel.read_dist_info("METADATA")
        assert "\nBuild: 7\n" in wheel.read_dist_info("WHEEL")


def test_nvidias_library_is_required_and_reached_but_not_bundled(built):
    requirements = re.findall(r"Requires-Dist: (.*)", member(built.wheel, "METADATA").decode())
    assert requirements == ["nvidia-cuda-runtime<14,>=13.0", "packaging>=20"]
    assert "libcudart.so.13" in built.binary.needed
    assert built.binary.elf.rpath == ("$ORIGIN/nvidia/cu13/lib",)


def test_the_library_is_stripped_and_shares_the_systems_libstdcxx(built):
    assert not ELFFile(io.BytesIO(member(built.wheel, ".so"))).has_section(".symtab")
    assert "libstdc++.so.6" in built.binary.needed
    shown = output_of(sys.executable, "-m", "auditwheel", "show", built.wheel)
    assert max(int(minor) for minor in re.findall(r"GLIBCXX_3\.4\.(\d+)", shown)) <= 24


def test_it_imports_with_only_its_requirements(built, tmp_path):
    script = "import tiny; print(tiny.about, *{l.split()[-1] for l in open('/proc/self/maps') if 'libcudart' in l})"
    printed = output_of(install(tmp_path, built.wheel), "-c", script, env={})
    assert re.fullmatch(rf"runtime \d+ {tmp_path}/\S+/nvidia/cu13/lib/libcudart.so.13", printed)


def test_the_ledger_names_the_wheel_and_every_tool_but_no_address(built):
    text = Path(built.first["record"]).read_text()
    record = json.loads(text)
    assert (record["format"], record["wheel"], record["sha256"]) == (1, built.wheel.name, built.first["sha256"])
    assert record["tools"].keys() == {"gcc", "cuda", "python", "build"}
    assert any(pin.startswith("cuda-nvcc-impl=13.0.") for pin in record["tools"]["cuda"])
    assert "://" not in text


def test_a_rebuild_compiles_nothing_and_gives_the_same_bytes(built):
    (again,) = built.gpuwheel("build", built.source, "--out=again", "--json").json["wheels"]
    assert again["steps"] == {"ran": 0, "reused": 6, "unsplit": 0}
    assert again["sha256"] == built.first["sha256"]


def test_a_record_gives_the_same_bytes_with_no_cache_from_another_folder(built, tmp_path):
    elsewhere = Gpuwheel(tmp_path / "a folder with a long náme")
    shutil.copytree(built.source, elsewhere.folder / "src", copy_function=shutil.copyfile)
    ran = elsewhere(
        "build", "src", "--locked", built.second["record"], "--no-cache", "--json", env={"TZ": "Asia/Tokyo"}
    )
    (again,) = ran.json["wheels"]
    assert (again["cell"], again["steps"]["reused"]) == (built.second["cell"], 0)
    assert again["sha256"] == built.second["sha256"]
