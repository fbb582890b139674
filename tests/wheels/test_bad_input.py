"""Whatever a file holds, reading it gives a result or one clear reason."""

import io
import struct
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

import installer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from support.binaries import fatbin, hip_bundle, library
from support.files import write_wheel

from gpuwheel.checks.judge import judge
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.arch import Arch
from gpuwheel.core.errors import UsageError
from gpuwheel.wheels import fatbin as fatbin_reader
from gpuwheel.wheels.binary import read_binary
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.hip import find_bundles
from gpuwheel.wheels.label import Label
from gpuwheel.wheels.view import Damaged, View
from gpuwheel.wheels.wheel import read_wheel

pytestmark = pytest.mark.compiler

NAME = "m-1.0+cu128torch2.8-cp312-abi3-manylinux_2_28_x86_64.whl"
EVERYTHING = Expectations(gpus=[Arch(number=90), Arch("gfx90a")], driver=535, destinations=["pypi", "github"])
EDITS = st.sampled_from([b"\0", b"\1", b"\xff", b"\x80", b"\xff" * 4, b"\xff" * 8, bytes(8)]) | st.binary(max_size=8)


def module():
    sections = ((".nv_fatbin", fatbin("sm_90", "compute_90")), (".hip_fatbin", hip_bundle("gfx90a", version=3)))
    flags, versions = ("-s", "-Wl,-z,noseparate-code,-z,norelro"), (("libc.so.6", "GLIBC_2.17"),)
    imports, needed = ("_ZN3c104cuda9SetDeviceEab",), ("libcudart.so.12",)
    return library(imports=imports, needed=needed, rpath="$ORIGIN", sections=sections, flags=flags, versions=versions)


def mutated(data, whole, within=None):
    changed = bytearray(whole)
    for _ in range(data.draw(st.integers(1, 4))):
        position, edit = data.draw(st.randoms(use_true_random=False)).randrange(within or len(whole)), data.draw(EDITS)
        changed[position : position + len(edit)] = edit
    return bytes(changed[: data.draw(st.just(len(whole)) | st.integers(0, len(whole)))])


def judge_or_refuse(path):
    try:
        verdict = judge(WheelUnderCheck(read_wheel(path), EVERYTHING))
    except UsageError as error:
        assert "\n" not in error.message  # noqa: PT017
    else:
        assert all(finding.message for finding in verdict.findings)


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_elf_file(data):
    with tempfile.TemporaryDirectory() as folder:
        judge_or_refuse(write_wheel(Path(folder), NAME, {"m.so": mutated(data, module())}))


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_zip_file(data):
    with tempfile.TemporaryDirectory() as folder:
        wheel = write_wheel(Path(folder), NAME, {"m.py": "é"}, ["torch"])
        wheel.write_bytes(mutated(data, wheel.read_bytes()))
        judge_or_refuse(wheel)


LINES = ["Requires-Dist: ", "Version: ", "Name: ", "Tag: ", "Provides-Extra: ", "Metadata-Version: ", "m.so,", '"', ""]
WORDS = [
    "torch",
    "==",
    ">=",
    "===",
    "~=",
    "2.8",
    ";",
    "extra",
    "'x'",
    "os_name",
    " in ",
    "(",
    "@ a:b",
    "-",
    "é",
    "\0",
    "\r",
]


@given(
    st.sampled_from(["METADATA", "WHEEL", "RECORD"]),
    st.lists(st.tuples(st.sampled_from(LINES), st.lists(st.sampled_from(WORDS)))),
)
def test_any_text_as_metadata(file, lines):
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel := Path(folder, NAME), "w") as archive:
        archive.writestr(f"m-1.0.dist-info/{file}", "\n".join(start + "".join(words) for start, words in lines))
        archive.writestr("m.so", module())
        archive.close()
        judge_or_refuse(wheel)


@given(st.data())
def test_a_damaged_pe_file(data):
    whole = (Path(installer.__file__).parent / "_scripts" / "t64.exe").read_bytes()
    with tempfile.TemporaryFile() as file, suppress(Damaged):
        file.write(mutated(data, whole, within=800))
        binary = read_binary(PurePosixPath("m.dll"), View(file))
        assert binary is None or binary.linkage.format == "pe"


@given(st.data())
def test_damaged_cuda_containers(data):
    view = View(io.BytesIO(mutated(data, fatbin("sm_90", "compute_90") + fatbin("sm_80"))))
    assert sum(i.size for c in fatbin_reader.find_containers(view, {}) for i in c.images) <= view.size


@given(st.data(), st.sampled_from([None, 1, 2, 3]))
def test_damaged_hip_bundles(data, version):
    whole = hip_bundle("gfx90a", "gfx942", version=version)
    view = View(io.BytesIO(mutated(data, whole, within=min(200, len(whole)))))
    with suppress(Damaged):
        assert all(image.size <= view.size for c in find_bundles(view, range(view.size)) for image in c.images)


@given(st.lists(st.sampled_from(["cu", "torch", "pt", "rocm", "cxx11abi", "true", "1", "2", "28", "a.1"]), min_size=1))
def test_any_label(parts):
    label = Label.of(Version("1+" + "".join(parts)))
    assert label.torch is None or label.torch.major in (1, 2)


def zipped(folder, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(folder / NAME, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return folder / NAME


def edited(wheel, field, value):
    """With one 32-bit field of the last entry of the directory replaced."""
    data = bytearray(wheel.read_bytes())
    struct.pack_into(
        "<I", data, data.rindex(b"PK\1\2") + {"crc": 16, "stored": 20, "size": 24, "offset": 42}[field], value
    )
    wheel.write_bytes(data)
    return wheel


def written(path, data):
    path.write_bytes(data)
    return path


HOSTILE = {
    "more than the limit of 100 times": lambda folder: zipped(folder, {"zeros": bytes(257 << 20)}),
    "outside the folder": lambda folder: zipped(folder, {"a/../../x": ""}),
    "would land outside": lambda folder: zipped(folder, {"C:\\x": ""}),
    "point outside the file": lambda folder: edited(zipped(folder, {"a": "a"}), "stored", 1 << 30),
    "members overlap": lambda folder: edited(zipped(folder, {"a": "a", "b": "a"}), "offset", 0),
    "Bad CRC": lambda folder: edited(zipped(folder, {"a": bytes(1 << 20)}), "size", 10),
    "shorter than the list of members says": lambda folder: edited(zipped(folder, {"a": "a"}), "size", 10),
    "other than deflate": lambda folder: zipped(folder, {"a": "a"}, zipfile.ZIP_BZIP2),
    "METADATA' is larger": lambda folder: zipped(folder, {"m.dist-info/METADATA": bytes(17 << 20)}),
    "headers of its METADATA": lambda folder: zipped(folder, {"m.dist-info/METADATA": "Requires-Dist: a\n" * 40000}),
    "list of members is larger": lambda folder: zipped(folder, {f"{n}{'x' * 60000}": "" for n in range(300)}),
    "it is cut short": lambda folder: written(folder / NAME, zipped(folder, {"a": "a"}).read_bytes()[:-30]),
    "not a zip file": lambda folder: written(folder / NAME, b"<html>Not Found</html>"),
    "points outside the file": lambda folder: zipped(folder, {"m.so": module()[:500]}),
    "not named like a wheel": lambda folder: written(folder / "m.zip", b""),
    "does not exist": lambda folder: folder / NAME,
}


@pytest.mark.parametrize("reason", HOSTILE)
def test_a_hostile_file_gets_one_line_and_status_2(gpuwheel, tmp_path, reason):
    wheel = HOSTILE[reason](tmp_path)
    for command in ("inspect", "check"):
        (line,) = gpuwheel(command, wheel, status=2).stderr.splitlines()
        assert reason in line


def test_broken_test_data_does_not_condemn_a_wheel(tmp_path):
    assert read_wheel(write_wheel(tmp_path, NAME, {"tests/cut.elf": module()[:500]})).binaries == []


def test_endless_parts_are_refused():
    with pytest.raises(Damaged, match="more parts than any real file"):
        list(fatbin_reader.find_containers(View(io.BytesIO(fatbin()[:8] * 600_000)), {}))


def test_a_symbol_that_would_unfold_to_gigabytes_stays_mangled():
    bomb = "_Z1f1aIiE" + "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert demangle(bomb) == bomb
    assert demangle("?f@c10@@YAXH@Z") == "void __cdecl c10::f(int)"
