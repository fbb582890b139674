"""The name, requirements and record of a combined wheel, and what cannot be combined."""

import shutil

import pytest
from packaging.specifiers import SpecifierSet
from support.binaries import library
from support.combined import BUILDS, SUFFIX, Site, combine_folder, combined, extension, labelled
from support.files import write_files, write_wheel

from gpuwheel.core.cell import Accelerator
from gpuwheel.core.files import sha256_of
from gpuwheel.ledger.builds import newest_records, read_record
from gpuwheel.pipeline.combine import combine
from gpuwheel.wheels.wheel import read_wheel

NAME = "demo-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"


def requirements(folder, *rows):
    """Each row has a torch, an accelerator and that wheel's requirements."""
    for torch, accelerator, *requires in rows:
        labelled(folder, torch, accelerator, requires=requires)
    return read_wheel(combine_folder(folder)).requirements


def refusal(folder):
    report = combine(folder, (), lambda event: None)
    assert report.exit_status == 1
    assert not (folder / NAME).exists()
    (refused,) = report.refused
    return refused.error


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ({"2.8": ">=2.8.0,<2.9", "2.10": ">=2.10.0,<2.11", "2.11": ">=2.11.0,<2.12"}, ">=2.8.0,!=2.9.*,<2.12"),
        ({"2.7": ">=1.7,>=2.7.1,<2.8", "2.9": ">=2.9.1,<2.10"}, ">=2.7.1,!=2.8.*,!=2.9.0,<2.10"),
        ({"2.8": "", "2.9": ">=2"}, ">=2.8.0,<2.10"),
        ({"2.8": ">=2.8.0,<2.9", "2.9": "==2.9.0"}, ">=2.8.0,<2.9.1"),
    ],
)
def test_the_requirement_admits_exactly_the_torches_that_it_holds(tmp_path, rows, expected):
    (found,) = requirements(tmp_path, *((torch, "cu128", f"torch{bounds}") for torch, bounds in rows.items()))
    assert (found.name, found.specifier) == ("torch", SpecifierSet(expected))


def test_a_build_for_the_stable_abi_serves_every_later_torch(tmp_path):
    binary = library(imports=("aoti_torch_abi_version",), exports=("PyInit__C",))
    for accelerator in ("cu128", "cu130"):
        files = {"demo/__init__.py": "", f"demo/_C{SUFFIX}": binary, "demo/toolkit.py": f"NAME = {accelerator!r}"}
        labelled(tmp_path, "2.10", accelerator, files, requires=["torch>=2.10"])
    wheel = combine_folder(tmp_path)
    assert read_wheel(wheel).requirement_lines == ["torch>=2.10.0"]
    site = Site(tmp_path / "site").install(wheel).torch("3.1.0.dev20280101", "13.4")
    assert site.run("import demo.toolkit; print(demo.toolkit.NAME)") == "cu130"


def test_it_does_not_pull_in_two_cuda_majors(tmp_path):
    found = requirements(
        tmp_path,
        ("2.10", "cu126", "torch", "numpy>=1.24", "nvidia-npp-cu12>=12.3", "cuda-python<13", "pytest; extra == 'test'"),
        ("2.10", "cu128", "torch", "numpy", "nvidia-npp-cu12>=12.3", "cuda-python<13", "pytest; extra == 'test'"),
        ("2.10", "cu130", "torch", "numpy", "nvidia-npp>=13.0", "cuda-python>=13", "pytest; extra == 'test'"),
    )
    assert list(map(str, found[1:])) == [
        "numpy>=1.24",
        'pytest; extra == "test"',
        'nvidia-npp-cu12>=12.3; extra == "cu12"',
        'cuda-python<13; extra == "cu12"',
        'cuda-python>=13; extra == "cu13"',
        'nvidia-npp>=13.0; extra == "cu13"',
    ]
    assert read_wheel(tmp_path / NAME).metadata.get_all("Provides-Extra") == ["cu12", "cu13"]


def test_a_library_that_is_missing_names_the_extra(tmp_path):
    for accelerator, package in (("cu128", "some-cu12"), ("cu130", "some-cu13")):
        binary = library(exports=("PyInit__C",), needed=(f"lib{package}.so",))
        files = {"demo/__init__.py": "from . import _C", f"demo/_C{SUFFIX}": binary}
        labelled(tmp_path, "2.10", accelerator, files, requires=["torch", package])
    site = Site(tmp_path / "site").install(combine_folder(tmp_path)).torch("2.10.0+cu130", "13.0")
    assert site.run("import demo", status=1).endswith("Its build cu130-torch2.10 needs the packages of demo[cu13].")


def test_a_marker_on_torch_and_looser_bounds_are_merged(tmp_path):
    linux = "sys_platform == 'linux'"
    labelled(tmp_path, "2.8", "cu128", requires=[f"torch==2.8.0; {linux}", "triton>=3.4"])
    labelled(tmp_path, "2.9", "cu130", requires=[f"torch==2.9.*; {linux}", "triton>=3.5", "einops"])
    (made,) = combine(tmp_path, (), lambda event: None).combined
    torch, *others = read_wheel(made.wheel).requirements
    assert list(torch.specifier.filter(["2.8.0", "2.8.1", "2.9.1", "2.10.0"])) == ["2.8.0", "2.9.1"]
    assert list(map(str, others)) == ["triton>=3.4,>=3.5", "einops"]
    assert made.warnings[0].startswith("it requires triton>=3.4,>=3.5 for every build")


@pytest.mark.parametrize(
    ("files_of", "warning"),
    [
        (lambda build: {"demo/__init__.py": "", "demo/a.json": build}, "native code and other programs read a"),
        (lambda build: {f"other/lib/_C{SUFFIX}": extension("_C", f'"{build}"')}, "no __init__.py runs before other/"),
        (
            lambda build: {
                "demo/__init__.py": "",
                "demo/kernel.txt": "",
                "demo/lib.so": library(imports=("dladdr",), exports=(build.replace("-", "_"),)),
            },
            "demo/lib.so asks where it lies",
        ),
    ],
)
def test_what_only_a_test_can_rule_out_gets_a_warning(tmp_path, files_of, warning):
    combined(tmp_path, files_of)
    (made,) = combine(tmp_path, (), lambda event: None).combined
    assert len(made.warnings) == 1
    assert warning in made.warnings[0]


@pytest.mark.parametrize("accelerator", ["cu128", "cu130"])
def test_requirements_that_contradict_are_refused(tmp_path, accelerator):
    labelled(tmp_path, "2.8", "cu128", requires=["torch", "triton==3.4.0"])
    labelled(tmp_path, "2.10", accelerator, requires=["torch", "triton==3.6.0"])
    assert refusal(tmp_path).splitlines() == [
        "no one version of triton suits every build:",
        "cp312-torch2.8-cu128-linux_x86_64 requires triton==3.4.0",
        f"cp312-torch2.10-{accelerator}-linux_x86_64 requires triton==3.6.0",
    ]


@pytest.mark.parametrize(
    ("files_of", "reason"),
    [
        (lambda build: {"demo-1.0.data/scripts/tool": build}, "installed among the environment's scripts"),
        (lambda build: {"demo.pth": f"# {build}"}, "Python reads it before a build is chosen"),
        (
            lambda build: {
                "demo/a.so": library(exports=(build.replace("-", "_"),)),
                "demo/load.py": "ffi.dlopen(path)",
            },
            "demo/load.py loads a library from native code",
        ),
        (
            lambda build: {f"demo/lib{build}.so": library(exports=()), "demo/load.py": "CDLL(glob('*.so')[0])"},
            "demo/load.py lists a folder to find what to load",
        ),
        (
            lambda build: {f"demo/{build[:5]}.py": "", "demo/load.py": "pkgutil.iter_modules(__path__)"},
            "the placeholder of demo/cu130.py, which the build cu128-torch2.8 does not have",
        ),
        (
            lambda build: {"demo/_C.so" if "2.8" in build else f"demo/_C{SUFFIX}": extension("_C", '""')},
            "one module is demo/_C.so in the build cu128-torch2.8",
        ),
    ],
)
def test_files_that_cannot_be_chosen_are_refused(tmp_path, files_of, reason):
    for torch, accelerator in BUILDS:
        labelled(tmp_path, torch, accelerator, {"demo/__init__.py": "", **files_of(f"{accelerator}-torch{torch}")})
    assert reason in refusal(tmp_path)


def test_a_library_without_python_code_is_refused(tmp_path):
    for torch, accelerator in BUILDS:
        labelled(tmp_path, torch, accelerator, {"libops.so": library(exports=(f"for_{torch[2:]}",))})
    assert "no Python code that could choose a build" in refusal(tmp_path)


def test_a_build_that_would_never_be_chosen_is_refused(tmp_path):
    labelled(tmp_path, "2.8", "cu126")
    labelled(tmp_path, "2.8", "cu125", torch_build=Accelerator.parse("cu126"))
    assert refusal(tmp_path).startswith("the builds cu125-torch2.8 and cu126-torch2.8 are for the same torch")


def test_wheels_of_different_commits_are_refused(tmp_path):
    labelled(tmp_path, "2.8", "cu128", commit="a" * 40)
    labelled(tmp_path, "2.10", "cu128", commit="b" * 40)
    assert "were built from different commits" in refusal(tmp_path)


def test_the_same_wheels_give_the_same_bytes_in_any_folder(tmp_path, gpuwheel):
    first = combined(tmp_path / "first")
    other = tmp_path / "another folder"
    shutil.copytree(tmp_path / "first", other, ignore=shutil.ignore_patterns(NAME, "*combined*"))
    for seed in ("1", "2"):  # The second run finds the combined wheel there.
        (entry,) = gpuwheel("combine", other, "--json", env={"PYTHONHASHSEED": seed}).json["combined"]
        assert entry["sha256"] == sha256_of(other / NAME) == sha256_of(first)
        assert [build["name"] for build in entry["builds"]] == ["cu128-torch2.8", "cu128-torch2.10", "cu130-torch2.11"]


def test_its_record_names_the_labelled_wheels_and_replaces_none_of_theirs(tmp_path):
    paths = [labelled(tmp_path, torch, accelerator) for torch, accelerator in BUILDS]
    (made,) = combine(tmp_path, (), lambda event: None).combined
    record = read_record(made.record)
    assert (record.wheel, record.sha256) == (NAME, sha256_of(tmp_path / NAME))
    assert record.combines == tuple(map(sha256_of, paths))
    assert {record.wheel for record in newest_records([tmp_path]).values()} == {path.name for path in paths}


def test_each_python_gets_a_wheel_with_tags_that_hold_for_every_build(tmp_path, gpuwheel):
    def files(torch):
        return {"demo/__init__.py": "", "demo/_C.abi3.so": library(exports=("PyInit__C", f"for_{torch[2:]}"))}

    labelled(tmp_path, "2.8", "cu128", files("2.8"), python="3.9", tags="cp39-abi3-manylinux_2_28_x86_64")
    labelled(tmp_path, "2.10", "cu128", files("2.10"), python="3.10", tags="cp39-abi3-manylinux_2_34_x86_64")
    assert [line.split(" (")[0] + line.split(")")[1] for line in gpuwheel("combine", ".").stdout.splitlines()] == [
        "combined: demo-1.0-cp39-abi3-manylinux_2_28_x86_64.whl holds cu128-torch2.8",
        "combined: demo-1.0-cp310-abi3-manylinux_2_34_x86_64.whl holds cu128-torch2.8, cu128-torch2.10",
    ]


def test_what_cannot_go_in_is_left_out_with_the_reason(tmp_path, gpuwheel):
    folder = tmp_path / "wheelhouse"
    write_wheel(folder, "stranger-1.0-py3-none-any.whl")
    assert "the ledger beside it has no record" in gpuwheel("combine", status=2).stderr
    labelled(folder, "2.8", "cu128")
    labelled(folder, "2.10", "cu128", vendor_torch=True)
    labelled(folder, "2.8", "cu128", name="other")
    ran = gpuwheel("combine", "--only", "Demo")
    assert "is left out: it is for a vendor's torch" in ran.stderr
    assert ran.stdout.count("combined:") == 1
    assert ran.stdout.endswith("holds cu128-torch2.8\n")


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--cuda=13.0"], "it does not build against torch"),
        (["--torch=2.11", "--set=local-version="], "would have the name of the combined wheel"),
    ],
)
def test_plan_refuses_a_matrix_that_cannot_be_combined(tmp_path, gpuwheel, flags, problem):
    write_files(tmp_path, {"pyproject.toml": '[project]\nname = "demo"\nversion = "1.0"\n'})
    assert problem in gpuwheel("plan", "--combine", *flags, status=2).stderr


def test_a_profile_for_the_nightly_torch_goes_without_combining(tmp_path, gpuwheel):
    settings = 'torch = "2.11"\ncuda = "13.0"\ncombine = true\n[profiles.nightly]\ntorch = "nightly"\n'
    write_files(tmp_path, {"pyproject.toml": '[project]\nname = "demo"\nversion = "1.0"\n', "gpuwheel.toml": settings})
    assert "no combined wheel will hold" in gpuwheel("plan", "--profile=nightly").stderr
