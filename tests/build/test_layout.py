"""A library in purelib, and the copies that symbolic links become in a wheel."""

import json
import zipfile
from pathlib import Path

import pytest
from support.binaries import library
from support.files import write_files
from support.projects import install, output_of, tiny

from gpuwheel.build.repair.copies import find_copies
from gpuwheel.wheels.binary import read_binaries

pytestmark = pytest.mark.compiler

NAMES = ("libk.so", "libk.so.1", "libk.so.1.2")


@pytest.mark.parametrize(
    ("others", "flags", "whole"),
    [
        ({}, (), "libk.so"),
        ({"k.cmake": 'IMPORTED_LOCATION "lib/libk.so.1.2"'}, (), "libk.so libk.so.1.2"),
        ({}, ("-Wl,--default-symver",), "libk.so.1"),
        ({"include/k.h": ""}, ("-Wl,--default-symver",), "libk.so libk.so.1"),
    ],
)
def test_a_copy_stays_whole_where_a_stub_would_not_do(tmp_path, others, flags, whole):
    files = dict.fromkeys(NAMES, library(exports=("f",), flags=("-Wl,-soname,libk.so.1", *flags)))
    write_files(tmp_path, files | others)
    (copies,) = find_copies(tmp_path, list(read_binaries(tmp_path)))
    assert [path.name for path in copies.whole] == whole.split()
    assert {path.name for path in copies.forwarding} == set(NAMES) - set(whole.split())


def test_different_versions_of_a_library_are_no_copies(tmp_path):
    write_files(tmp_path, {"libk.so.1": library(exports=("f",)), "libk.so.2": library(exports=("g",))})
    assert find_copies(tmp_path, list(read_binaries(tmp_path))) == []


SETUP_PY = """
import subprocess
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

class Build(build_py):
    def run(self):
        super().run()
        script = '''
            nvcc -shared -Xcompiler -fPIC -cudart none -Xlinker -soname=libk.so.1 k.cu -lcudart -o $0/libk.so.1.2
            ln -s libk.so.1.2 $0/libk.so.1; ln -s libk.so.1 $0/libk.so
            gcc -shared -fPIC user.c -L$0 -lk -o $0/libuser.so
        '''
        subprocess.check_call(["sh", "-ec", script, f"{self.build_lib}/tiny"])

class Wheel(bdist_wheel):
    def finalize_options(self):
        super().finalize_options()
        self.root_is_pure = False

setup(packages=["tiny"], cmdclass={"build_py": Build, "bdist_wheel": Wheel})
"""
PACKAGE = """
import ctypes, pathlib
user, k = (ctypes.CDLL(pathlib.Path(__file__).with_name(name)) for name in ("libuser.so", "libk.so.1.2"))
"""


def sizes(wheel):
    with zipfile.ZipFile(wheel["path"]) as archive:
        return {member.filename: member.file_size for member in archive.infolist() if "libk" in member.filename}


def test_a_library_in_purelib_with_its_links_becomes_one_file_that_loads(gpuwheel, tmp_path):
    files = {
        "setup.py": SETUP_PY,
        "tiny/__init__.py": PACKAGE,
        "k.cu": '__global__ void k() {}\nint calls;\nextern "C" int count() { return ++calls; }',
        "user.c": "int count(); int count_too() { return count(); }",
    }
    project = tiny(tmp_path / "project", files=files)
    ran = gpuwheel("build", project, "--json")
    (wheel,) = ran.json["wheels"]
    assert "out of purelib" in ran.stderr
    assert wheel["findings"] == []
    assert sizes(wheel)["tiny/libk.so.1"] == sizes(wheel)["tiny/libk.so.1.2"] < sizes(wheel)["tiny/libk.so"]
    script = "import tiny; print(tiny.user.count_too(), tiny.k.count())"
    assert output_of(install(tmp_path / "env", wheel["path"]), "-c", script) == "1 2"

    # A record from before copies were replaced gives the wheel of that time.
    record = Path(wheel["record"])
    (same,) = gpuwheel("build", project, "--json", "--locked", record, "--out=same").json["wheels"]
    assert same["sha256"] == wheel["sha256"]
    fields = json.loads(record.read_text())
    del fields["tools"]["merging"]
    (tmp_path / record.name).write_text(json.dumps(fields))
    (old,) = gpuwheel("build", project, "--json", "--locked", record.name, "--out=old").json["wheels"]
    assert len(set(sizes(old).values())) == 1
