"""`check` and `inspect` on combined wheels, as `combine` makes them and after damage."""

import json
import re
import shlex
import zipfile
from dataclasses import replace

import pytest
from support.binaries import hip_bundle, library, with_code
from support.combined import BUILDS, SUFFIX, combine_folder, labelled, torch_files
from support.environments import NEW_ABI, TAGS
from support.files import write_files, write_wheel
from support.servers import serving

from gpuwheel.checks.judge import judge
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.arch import Arch, Targets
from gpuwheel.pipeline.combine import combine
from gpuwheel.wheels.combined import contents_of
from gpuwheel.wheels.wheel import read_wheel

pytestmark = pytest.mark.compiler

MODULE = f"demo/_C{SUFFIX}"
NAMES = ["cu128-torch2.8", "cu128-torch2.10", "cu130-torch2.11"]
INFO = "demo-1.0.dist-info"
LIST = f"{INFO}/gpuwheel-builds.json"
CODE = {"cu128": "sm_80 sm_90 compute_90", "cu130": "sm_90 compute_90"}
CUBLAS = {"cu128": "nvidia-cublas-cu12", "cu130": "nvidia-cublas"}


def symbol_of(torch):
    """Only that torch has it."""
    return f"_ZN3c106only{torch.partition('.')[2]:0>2}Ev"


def add(folder, torch, cuda, *, files=None, requires=(), **options):
    module = with_code(
        CODE[cuda],
        imports=(NEW_ABI, symbol_of(torch)),
        exports=("PyInit__C",),
        needed=("libc10.so", f"libcudart.so.{cuda[2:4]}"),
        **options,
    )
    files = {"demo/__init__.py": "", MODULE: module, **(files or {})}
    return labelled(folder, torch, cuda, files, requires=[f"torch=={torch}.*", *requires])


def made(folder, **options):
    for torch, cuda in BUILDS:
        add(folder, torch, cuda, **options)
    return combine_folder(folder)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return made(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def with_extras(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extras")
    for torch, cuda in BUILDS:
        add(folder, torch, cuda, requires=[CUBLAS[cuda], "einops"])
    return combine_folder(folder)


def found(path, size=None, **expectations):
    wheel = read_wheel(path)
    return judge(WheelUnderCheck(replace(wheel, size=size or wheel.size), Expectations(**expectations))).findings


def messages(findings):
    return [f"{finding.message} [{finding.rule}]" for finding in findings]


def edited(wheel, folder, edit, name=None):
    """The wheel after `edit` has changed its files, with a true RECORD."""
    with zipfile.ZipFile(wheel) as archive:
        files = {member: archive.read(member) for member in archive.namelist()}
    del files[f"{INFO}/RECORD"]
    if name:
        del files[f"{INFO}/WHEEL"]
    edit(files)
    return write_wheel(folder, name or wheel.name, files)


def replacing(member, pattern, new):
    def edit(files):
        text, count = re.subn(pattern, new, files[member].decode(), count=1)
        assert count
        files[member] = text.encode()

    return edit


def torch_site(folder, version, cuda, **options):
    files = torch_files(version, cuda, **options)
    files["torch/lib/libtorch_cpu.so"] = library(exports=(symbol_of(version.rpartition(".")[0]),))
    return write_files(folder / "site", files)


def test_a_sound_wheel_has_no_findings(wheel, with_extras):
    for path in (wheel, with_extras):
        assert found(path, destinations=["pypi", "github"], gpus=[Arch(number=90)], driver=580) == []


def test_bundled_libraries_and_a_compared_version_give_no_findings(tmp_path):
    for torch, cuda in BUILDS:
        files = {
            "demo/__init__.py": "from importlib.metadata import version\nok = version('demo') == '1.0'\n",
            MODULE: library(exports=("PyInit__C",), needed=("liba.so",), rpath="$ORIGIN/../demo.libs"),
            "demo.libs/liba.so": with_code(CODE[cuda], exports=(), needed=("libb.so",), rpath="$ORIGIN"),
            "demo.libs/libb.so": library(exports=()),
        }
        labelled(tmp_path, torch, cuda, files)
    assert found(combine_folder(tmp_path)) == []


def test_a_build_is_judged_for_the_torches_that_it_is_loaded_for(tmp_path):
    module = with_code(CODE["cu128"], imports=(NEW_ABI,), exports=("PyInit__C",), needed=("libc10.so",))
    loose = labelled(tmp_path, "2.8", "cu128", {"demo/__init__.py": "", MODULE: module}, requires=["torch>=2.8"])
    assert [finding.rule for finding in found(loose)] == ["loose-torch"]
    assert found(combine_folder(tmp_path)) == []


def test_a_finding_names_the_builds_that_share_it(wheel):
    assert messages(found(wheel, gpus=[Arch(number=75)], driver=550)) == [
        "cu128-torch2.8, cu128-torch2.10: nothing in the wheel runs on sm_75 (T4); "
        "it has sm_80, sm_90, PTX 90 [missing-target]",
        "cu130-torch2.11: nothing in the wheel runs on sm_75 (T4); it has sm_90, PTX 90 [missing-target]",
        f"cu130-torch2.11: {MODULE}: needs driver 580, not 550, because it is built with CUDA 13 [driver-too-old]",
    ]


def test_a_gpu_is_expected_only_of_its_vendors_builds(tmp_path):
    add(tmp_path, "2.8", "cu128")
    for accelerator, sections in {"cpu": (), "rocm6.4": ((".hip_fatbin", hip_bundle("gfx942")),)}.items():
        module = library(exports=("PyInit__C",), sections=sections)
        labelled(tmp_path, "2.8", accelerator, {"demo/__init__.py": "", MODULE: module})
    wheel = combine_folder(tmp_path)
    assert found(wheel, gpus=[Arch(number=90), Arch("gfx942")]) == []
    (finding,) = found(wheel, gpus=[Arch("gfx90a")])
    assert finding.message.startswith("rocm6.4-torch2.8: nothing in the wheel runs on gfx90a")


def test_architectures_are_demanded_only_of_a_cell_that_asked_for_them(tmp_path):
    module = with_code("sm_90 compute_90", exports=("PyInit__C",))
    targets = Targets.of([Arch(number=75), Arch(number=90)], [])
    for torch, cuda in BUILDS[:2]:
        labelled(tmp_path, torch, cuda, {"demo/__init__.py": "", MODULE: module}, targets=targets)
    wheel = combine_folder(tmp_path)
    assert found(wheel) == []
    (finding,) = found(wheel, cell=contents_of(read_wheel(wheel)).builds[0].cell)
    assert finding.message.startswith("cu128-torch2.8: the wheel lacks sm_75")


def test_the_tags_must_be_true_of_every_build(tmp_path):
    add(tmp_path, "2.8", "cu128", versions=(("libc.so.6", "GLIBC_2.27"),))
    add(tmp_path, "2.11", "cu130")
    wheel = combine_folder(tmp_path)
    older = edited(wheel, tmp_path / "older", lambda files: None, wheel.name.replace("2_28", "2_17"))
    (finding,) = found(older)
    assert finding.rule == "false-manylinux"
    assert finding.message.startswith("cu128-torch2.8: manylinux_2_17 allows GLIBC 2.17")
    other = edited(wheel, tmp_path / "other", lambda files: None, wheel.name.replace("cp312", "cp313"))
    assert messages(found(other)) == [
        f"cu128-torch2.8, cu130-torch2.11: the wheel is tagged cp313, but holds only {MODULE} [false-python-tag]",
        "cu128-torch2.8, cu130-torch2.11: built for cp312-cp312, but the wheel installs on Python 3.13 [false-builds]",
    ]


STORED = f"_demo_builds/cu130-torch2.11/{MODULE}"
METADATA = f"{INFO}/METADATA"
TORCH_LINE = r"Requires-Dist: torch.*\n"
OUTSIDE = "in the list of builds, but outside the wheel"
DAMAGE = {
    "a stored file is gone": (
        lambda files: files.pop(STORED),
        f"{STORED}: in the list of builds, but not in the wheel",
    ),
    "the loader is gone": (
        lambda files: files.pop("_demo_builds/__init__.py"),
        "_demo_builds/__init__.py: in the list of builds, but not in the wheel",
    ),
    "a path climbs out": (replacing(LIST, STORED, "_demo_builds/../../x.so"), f"_demo_builds/../../x.so: {OUTSIDE}"),
    "a path is absolute": (replacing(LIST, STORED, "/x.so"), f"/x.so: {OUTSIDE}"),
    "a usual path has a drive": (replacing(LIST, f'"{MODULE}":', '"C:/x.so":'), f"C:/x.so: {OUTSIDE}"),
    "two builds have one name": (
        replacing(LIST, '"cu128-torch2.8"', '"cu128-torch2.10"'),
        "2 builds are named cu128-torch2.10",
    ),
    "no torch": (replacing(METADATA, TORCH_LINE, ""), "the wheel does not require torch"),
    "a torch between the builds": (
        replacing(METADATA, TORCH_LINE, "Requires-Dist: torch>=2.8,<2.12\n"),
        "the wheel requires torch<2.12,>=2.8, but has no build for 2.9.0, 2.9.1",
    ),
    "later torches": (replacing(METADATA, "<2.12", "!=1.0"), "but has no build for 2.12.0"),
    "too few torches": (
        replacing(METADATA, "<2.12", "<2.11"),
        "the wheel has a build for torch 2.11.0, but requires torch",
    ),
    "two CUDAs for everyone": (
        replacing(METADATA, '; extra == "cu12"', ""),
        "cu130-torch2.11: built for CUDA 13, but the wheel also installs nvidia-cublas-cu12 of CUDA 12",
    ),
    "two CUDAs in an extra": (
        replacing(METADATA, 'extra == "cu13"', 'extra == "cu13" or extra == "cu12"'),
        "cu128-torch2.8, cu128-torch2.10: built for CUDA 12, but the wheel also installs nvidia-cublas of CUDA 13",
    ),
    "a requirement is gone": (
        replacing(METADATA, "Requires-Dist: einops\n", ""),
        "needs einops, which the wheel does not require",
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_false_list_of_builds(with_extras, tmp_path, damage):
    edit, message = DAMAGE[damage]
    findings = found(edited(with_extras, tmp_path, edit))
    (finding,) = [finding for finding in findings if finding.rule == "false-builds"]
    assert message in finding.message


def test_a_list_that_gives_a_build_more_torches_than_its_binary_fits(wheel, tmp_path):
    def widen(files):
        contents = json.loads(files[LIST])
        contents["builds"][0]["torch"] = ">=2.8.0,<2.10"
        files[LIST] = json.dumps(contents)

    findings = found(edited(wheel, tmp_path, widen))
    (finding,) = [finding for finding in findings if finding.rule == "loose-torch"]
    assert finding.message.startswith("cu128-torch2.8: ")


def test_a_list_that_cannot_be_read_does_not_stop_the_other_wheels(gpuwheel, wheel, tmp_path):
    broken = edited(wheel, tmp_path / "broken", lambda files: files.update({LIST: "{"}))
    ran = gpuwheel("check", broken, wheel, status=2)
    assert "its gpuwheel-builds.json cannot be read" in ran.stderr
    assert ran.stdout == f"{wheel.name}: 0 errors, 0 warnings\n"


@pytest.mark.parametrize(("destination", "size"), [("pypi", 101 << 20), ("github", 2 << 30)])
def test_a_wheel_that_is_too_large_weighs_its_builds(tmp_path, destination, size):
    wheel = made(tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        weight = archive.getinfo(STORED).compress_size
    (finding,) = found(wheel, size, destinations=[destination])
    *_, first, second, third, shared = finding.message.splitlines()
    assert [line.partition(" weighs ")[0] for line in (first, second, third)] == NAMES
    assert third == f"cu130-torch2.11 weighs {weight} B"
    assert shared == f"the builds share {'101 MiB' if destination == 'pypi' else '2.0 GiB'}"

    _, glob = shlex.split(re.search(r"`(--only .*?)`", finding.fix)[1])
    (smaller,) = combine(tmp_path, [glob], lambda event: None).combined
    assert [build.name for build in smaller.contents.builds] == ["cu130-torch2.11"]
    (finding,) = found(smaller.wheel, size, destinations=[destination])
    assert "--only" not in finding.fix


def test_only_the_chosen_build_is_compared_with_a_torch_and_its_gpu(gpuwheel, wheel, tmp_path):
    site = torch_site(tmp_path, "2.10.0+cu126", "12.6")
    ran = gpuwheel("check", wheel, "--torch", site, "--gpu=A100", "--driver=550")
    assert ran.stdout == f"{wheel.name}: 0 errors, 0 warnings\n"
    (site / "torch/lib/libtorch_cpu.so").unlink()
    (finding,) = gpuwheel("check", wheel, "--torch", site, "--json", status=1).json["findings"]
    assert finding["message"].startswith(f"cu128-torch2.10: {MODULE} imports 1 symbol that torch 2.10.0+cu126 lacks")


@pytest.mark.parametrize(
    ("version", "cuda", "cxx11_abi", "title"),
    [
        ("2.9.1+cu128", "12.8", True, "torch 2.9.1+cu128 for CUDA 12.8"),
        ("2.11.0+cu128", "12.8", True, "torch 2.11.0+cu128 for CUDA 12.8"),
        ("2.8.0+cpu", None, True, "torch 2.8.0+cpu for the CPU"),
        ("2.8.0+cu128", "12.8", False, "torch 2.8.0+cu128 for CUDA 12.8 with the old C++ ABI"),
    ],
)
def test_a_torch_that_no_build_fits(gpuwheel, wheel, tmp_path, version, cuda, cxx11_abi, title):
    site = torch_site(tmp_path, version, cuda, cxx11_abi=cxx11_abi)
    (finding,) = gpuwheel("check", wheel, "--torch", site, "--json", status=1).json["findings"]
    assert finding["rule"] == "missing-build"
    assert finding["message"] == f"no build fits {title}; the wheel has {', '.join(NAMES)}"


@pytest.mark.slow
def test_a_released_torch_is_compared_with_the_chosen_builds_extra(gpuwheel, tmp_path):
    add(tmp_path / "dist", "2.8", "cu128", requires=["nvidia-cublas-cu12"])
    add(tmp_path / "dist", "2.11", "cu130", requires=["nvidia-cublas>=13.4"])
    wheel = combine_folder(tmp_path / "dist")
    index = tmp_path / "index"
    files = torch_files("2.11.0+cu130", "13.0") | {"torch/lib/libtorch_cpu.so": library(exports=(symbol_of("2.11"),))}
    write_wheel(index / "torch", "torch-2.11.0-py3-none-any.whl", files, ["nvidia-cublas==13.1"])
    for version in ("13.1", "13.4"):
        write_wheel(index / "nvidia-cublas", f"nvidia_cublas-{version}-py3-none-any.whl")
    with serving(index) as server:
        env = {"UV_DEFAULT_INDEX": server.url, "GPUWHEEL_TOOLS_DIR": str(tmp_path / "tools")}
        assert (
            "no build fits torch 2.9.1 for CUDA 12.8"
            in gpuwheel("check", wheel, "--torch=2.9", env=env, status=1).stderr
        )
        assert not server.requests
        (finding,) = gpuwheel("check", wheel, "--torch=2.11", "--json", env=env, status=1).json["findings"]
    assert finding["message"] == "cu130-torch2.11: the wheel requires nvidia-cublas>=13.4, but torch brings 13.1"


def test_an_override_for_any_build_waives_a_rule(gpuwheel, wheel):
    settings = 'cuda = "12.8"\n[[overrides]]\nselect = { torch = "2.8" }\nwaive = ["missing-target"]'
    write_files(gpuwheel.folder, {"gpuwheel.toml": settings})
    assert gpuwheel("check", wheel, "--gpu=T4").stdout.endswith("0 errors, 0 warnings, 2 waived\n")


def test_inspect_shows_each_build(gpuwheel, with_extras):
    blocks = gpuwheel("inspect", with_extras).stdout.split("\n\n")
    assert [block.split()[1] for block in blocks[1:4]] == NAMES
    lines = blocks[3].splitlines()
    assert "  for       torch>=2.11.0,<2.12, CUDA 13.0, new C++ ABI" in lines
    assert "  extra     [cu13] installs what else it needs" in lines
    assert "  SASS      90 (16 B)" in lines
    assert "  runs on   H100" in lines
    assert "  driver    580 or newer, because it is built with CUDA 13" in lines
    assert f"\n{STORED}  " in gpuwheel("inspect", with_extras, "--all").stdout


def test_inspect_as_json_adds_the_builds_to_the_stored_binaries(gpuwheel, tmp_path):
    wheel = made(tmp_path, files={"demo/libcommon.so": library(exports=())})
    report = gpuwheel("inspect", wheel, "--json").json
    with zipfile.ZipFile(wheel) as archive:
        weight = archive.getinfo(STORED).compress_size
        libraries = [name for name in archive.namelist() if archive.read(name).startswith(b"\x7fELF")]
    assert [binary["path"] for binary in report["binaries"]] == libraries
    assert [build["name"] for build in report["builds"]] == NAMES
    assert report["builds"][2] == {
        "name": "cu130-torch2.11",
        "wheel": f"demo-1.0+cu130torch2.11-{TAGS}.whl",
        "torch": "2.11",
        "torches": "<2.12,>=2.11.0",
        "cuda": "13.0",
        "rocm": None,
        "cxx11_abi": True,
        "requires": ["torch==2.11.*"],
        "extra": None,
        "weight": weight,
        "binaries": ["demo/libcommon.so", STORED],
        "sass": ["90"],
        "ptx": ["90"],
        "lto": [],
        "gfx": [],
    }
    assert gpuwheel("inspect", tmp_path / report["builds"][2]["wheel"], "--json").json["builds"] == []


def test_check_warns_of_builds_without_ptx_as_it_does_for_their_own_wheels(gpuwheel, tmp_path, monkeypatch):
    monkeypatch.setitem(CODE, "cu130", "sm_90")
    for torch, cuda in BUILDS:
        module = with_code(CODE[cuda], imports=(NEW_ABI,), exports=("PyInit__C",), needed=("libc10.so",))
        labelled(tmp_path, torch, cuda, {MODULE: module}, targets=Targets.of([Arch(number=90)], []))
    path = combine_folder(tmp_path)
    (finding,) = gpuwheel("check", path, "--json").json["findings"]
    assert finding["rule"] == "no-ptx"
    assert finding["message"].startswith("cu130-torch2.11: ")
    assert found(path) == []  # The build itself does not question the architectures that it was given.
