"""Which packages a command's arguments, requirements files and settings name."""

from pathlib import Path

import pytest
from support.files import write_files
from support.fleet import package

from gpuwheel.core.errors import UsageError
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.sources.location import Folder


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def find(*sources, files=None, **options):
        write_files(tmp_path, files or {})
        find.said = []
        return find_fleet(ProjectOptions(sources, **options), CellOptions(), lambda event: find.said.append(event.text))

    return find


def names(fleet):
    return [each.name for each in fleet.packages if each.is_asked_for]


def from_file(find, text, **options):
    return find(files={"requirements.txt": text}, requirement=(Path("requirements.txt"),), **options)


def test_one_source_is_no_fleet(find):
    assert find() is None
    assert find("gsplat", files={"gpuwheel.toml": 'packages = ["a", "b"]'}) is None


def test_a_fleets_settings_are_not_ignored_in_silence(find):
    warning = "gpuwheel.toml is not used when packages are named, unless you add --config gpuwheel.toml"
    for sources in (["a"], ["a", "b"]):
        find(*sources, files={"gpuwheel.toml": 'packages = ["a", "b"]'})
        assert find.said == [warning]
    from_file(find, "a")
    assert find.said == [warning]
    for sources, config in (([], None), (["."], None), (["a"], Path("gpuwheel.toml"))):
        find(*sources, config=config)
        assert find.said == []
    assert (find("a", files={"gpuwheel.toml": "packages = ["}), find.said) == (None, [])


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("Mamba_SSM[causal-conv1d]>=2", "mamba-ssm"),
        ("git+https://example.org/acme/Fast.Ops.git@v1", "fast-ops"),
        ("git+https://example.org/acme/all@v1#subdirectory=python/ops", "ops"),
        ("git+https://example.org/acme/mamba#egg=mamba_ssm", "mamba-ssm"),
        ("mamba-ssm @ git+https://example.org/acme/mamba", "mamba-ssm"),
        ("https://example.org/files/torch-cluster-1.6.3.tar.gz#sha256=00", "torch-cluster"),
        ("ops @ https://example.org/files/archive.tar.gz", "ops"),
        ("./declared", "its-name"),
        ("./scripted", "by-setup"),
        ("./silent", "silent"),
    ],
)
def test_a_package_has_its_name_before_it_is_fetched(find, source, name):
    files = {
        "declared/pyproject.toml": '[project]\nname = "Its_Name"',
        "scripted/setup.py": "NAME = 'by_setup'\nsetup(name=NAME)",
        "silent/setup.py": "setup(name=read('NAME'))",
    }
    assert names(find(source, "other", files=files)) == [name, "other"]


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_a_requirements_file_is_read_as_people_write_it(find, tmp_path, encoding, ending):
    package(tmp_path, "local")
    write_files(tmp_path, {"more/gpu.txt": "pycuda\n-r last.txt", "more/last.txt": "gsplat==1.5.3"})
    lines = [
        "# What the trainers need \\",
        "mamba-ssm == 2.2.4 \\",
        "    --hash=sha256:00 \\",
        "    --hash=sha256:11  # via nothing",
        "",
        "--no-binary :all:",
        "-e ./local[dev]",
        "--requirement=more/gpu.txt",
        "gsplat==1.5.3",
        "natten ; sys_platform == 'linux'",
    ]
    fleet = from_file(find, ending.join(lines).encode(encoding))
    assert names(fleet) == ["mamba-ssm", "local", "pycuda", "gsplat", "natten"]
    assert str(fleet.packages[0].location) == "mamba-ssm==2.2.4"
    assert str(fleet.packages[-1].marker) == 'sys_platform == "linux"'
    assert find.said == ["the hashes in requirements.txt are not checked"]


@pytest.mark.parametrize("line", ["-e ops", "-e ops[dev]", "-e 'ops[dev]'", "-e libs/../ops[dev]", "libs/../ops[a,b]"])
def test_an_editable_or_a_path_is_the_folder(find, tmp_path, line):
    package(tmp_path, "ops")
    (tmp_path / "libs").mkdir()
    assert from_file(find, line).packages[0].location == Folder(tmp_path / "ops")


@pytest.mark.parametrize(
    ("text", "requirement"),
    [
        ("ops", "ops"),
        ("ops==1.0+cu130torch2.11", "ops==1.0"),
        ("ops\nOps[dev]==1.5\nops==1.5", "ops==1.5"),
        ("ops>=1\nops<2", "ops<2,>=1"),
    ],
)
def test_a_name_in_a_requirements_file_is_on_the_index_and_may_be_repeated(find, tmp_path, text, requirement):
    package(tmp_path, "ops")
    assert [str(each.location) for each in from_file(find, text).packages] == [requirement]


@pytest.mark.parametrize(
    ("line", "flags", "torches"),
    [
        ("torch==2.11.0", {}, ["2.11.0"]),
        ("torch==2.10.*", {}, ["2.10"]),
        ("torch>=2.1", {}, []),
        ("torch==2.11.0", {"torch": ("2.10",)}, ["2.10"]),
    ],
)
def test_torch_is_built_against_and_never_built(find, line, flags, torches):
    (only,) = from_file(find, f"{line}\ngsplat", **flags).packages
    assert (only.name, list(map(str, only.torches))) == ("gsplat", torches)
    assert "(requirements.txt:1)" in find.said[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\n--extra-index-url https://example.org", r"not support --extra-index-url .*\(requirements.txt:2\)"),
        ("-r requirements.txt", "includes itself"),
        ("-r absent.txt", "cannot read absent.txt"),
        ("a\n./absent", r"./absent does not exist \(requirements.txt:2\)"),
        ("-e absent[dev]", "./absent does not exist"),
        ("a @ https://example.org/a-1-py3-none-any.whl", "is a wheel, which has no source"),
        ("a ; python_version >> 3", "is not a valid marker"),
        ("a ; os_name ~= 'posix'", "is not a valid marker"),
        ("a --config-settings=b=c", "not support --config-settings"),
        ("git+https://${TOKEN}@example.org/a", "does not fill in"),
        ("torch==1.2\na", r"no torch 1.2.*\(requirements.txt:1\)"),
        ("a==1\nA==2", r"a is named twice \(requirements.txt:1 and requirements.txt:2\)"),
        ("# nothing", "no package is named"),
    ],
)
def test_a_bad_line_is_named(find, text, message):
    with pytest.raises(UsageError, match=message):
        from_file(find, text)


FLEET = """
packages = [
  "gsplat==1.5.3",
  { source = "./here" },
  { name = "pycuda" },
  { name = "Mamba_SSM", source = "git+https://example.org/acme/mamba", force-archs = true },
]
"""


def test_the_settings_list_packages_relative_to_their_file(find, tmp_path):
    package(tmp_path / "fleet", "here")
    for fleet in (find("fleet", files={"fleet/gpuwheel.toml": FLEET}), find(config=Path("fleet/gpuwheel.toml"))):
        assert names(fleet) == ["gsplat", "here", "pycuda", "mamba-ssm"]
        assert fleet.packages[1].location == Folder(tmp_path / "fleet" / "here")


def test_an_argument_picks_a_package_of_the_settings_and_keeps_its_table(find, tmp_path):
    package(tmp_path, "here")
    fleet = find("mamba_ssm", "gsplat==1.4", "new", files={"f.toml": FLEET}, config=Path("f.toml"))
    mamba, gsplat, new, *_ = fleet.packages
    assert names(fleet) == ["mamba-ssm", "gsplat", "new"]
    assert (mamba.location.url, mamba.table) == ("https://example.org/acme/mamba", 3)
    assert (str(gsplat.location), gsplat.table, new.table) == ("gsplat==1.4", 0, None)


@pytest.mark.parametrize("line", ["mamba-ssm==2.0", "mamba_ssm[all]", "mamba-ssm ; os_name == 'posix'"])
def test_a_requirement_never_replaces_a_repository(find, tmp_path, line):
    package(tmp_path, "here")
    mamba, *_ = find(line, files={"f.toml": FLEET}, config=Path("f.toml")).packages
    assert mamba.location.url == "https://example.org/acme/mamba"


def test_the_folder_of_the_settings_is_no_package(find, tmp_path):
    package(tmp_path, "here")
    assert len(names(find(".", files={"f.toml": FLEET}, config=Path("f.toml")))) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("packages = []", "`packages` is empty"),
        ('source = "a"\npackages = ["b"]', "`source` cannot go with `packages`"),
        ('[[packages]]\narchs = "9.0"', r"needs `source` \(gpuwheel.toml:1, packages\[0\]\)"),
        ('[[packages]]\nname = "a==1"', "a version goes in `source`"),
        ('[[packages]]\nsource = "a"\narch = "9.0"', "did you mean 'archs'"),
        ('[[packages]]\nsource = "a"\nci.parts = 2', "`ci` cannot be set for one package"),
        ('packages = ["a", "./absent", "./gone"]', r"(?s)absent does not exist.*gone does not exist"),
        ('packages = ["a", "a>1"]', "a is named twice"),
        ('packages = ["a"]\nprofiles.x.packages = ["b"]', "`packages` belongs at the top level"),
    ],
)
def test_a_bad_table_is_named(find, text, message):
    with pytest.raises(UsageError, match=message):
        find(files={"gpuwheel.toml": text})
