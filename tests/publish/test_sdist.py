"""The sdist: its hook, its version, and a PyPI target that takes nothing else."""

import tarfile
from pathlib import Path

import pytest
from support.files import write_files
from support.publishing import wheel, write_sdist

# As in xformers, a variable beats the version in a file.
PROJECT = {
    "setup.py": (
        "import os, setuptools\n"
        "version = os.environ.get('BUILD_VERSION') or open('version.txt').read().strip() + '+today'\n"
        "setuptools.setup(name='demo', version=version, py_modules=['demo'])\n"
    ),
    "pyproject.toml": '[project]\nname = "demo"\ndynamic = ["version"]\n',
    "version.txt": "1.0\n",
    "MANIFEST.in": "include version.txt\n",
    "demo.py": "",
}
DEVELOPMENT = """
python = "3.12"
cpu = true
version-command = "echo 1.0.dev7"
environment = { BUILD_VERSION = "{version}" }
"""


def sdist_only(url):
    return f'\n[[publish]]\nto = "pypi"\nurl = "{url}/"\nindex-url = "{url}/simple/"\nwheels = false\n'


def served():
    return sorted(path.name for path in Path("served").iterdir())


@pytest.mark.compiler
def test_the_hook_mends_a_stale_version_and_only_the_sdist_is_sent(run, gpuwheel, configure, server):
    write_files(Path(), PROJECT)
    configure(DEVELOPMENT + sdist_only(server))
    failed = gpuwheel("build", status=1).stderr
    assert "demo-1.0.dev7.tar.gz builds as version 1.0+today without BUILD_VERSION" in failed
    assert "before-sdist" in failed
    assert not list(Path("wheelhouse").glob("demo-*"))

    configure(DEVELOPMENT + 'before-sdist = "echo {version} > version.txt"' + sdist_only(server))
    built = gpuwheel("release", "--missing", "--json").json["build"]
    assert [entry["twin"] for entry in built["wheels"]] == [False]
    assert served() == ["demo-1.0.dev7.tar.gz"]
    with tarfile.open(built["sdist"]) as sdist:
        assert sdist.extractfile("demo-1.0.dev7/version.txt").read() == b"1.0.dev7\n"
    assert Path("version.txt").read_text() == "1.0\n"
    assert run("plan", "--missing", "--json").json["cells"] == []


@pytest.mark.compiler
def test_a_build_refuses_an_sdist_whose_pkg_info_has_another_version(gpuwheel, configure):
    backend = (
        "import os\n"
        "from setuptools import build_meta\n"
        "from setuptools.build_meta import build_wheel\n"
        "def build_sdist(folder, config_settings=None):\n"
        "    os.environ['BUILD_VERSION'] = '0.9'\n"
        "    name = build_meta.build_sdist(folder)\n"
        "    os.rename(f'{folder}/{name}', f'{folder}/demo-1.0.dev7.tar.gz')\n"
        "    return 'demo-1.0.dev7.tar.gz'\n"
    )
    system = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "own"\nbackend-path = ["."]\n'
    write_files(Path(), PROJECT | {"own.py": backend, "pyproject.toml": system})
    configure(DEVELOPMENT + sdist_only("http://127.0.0.1:9"))
    assert "demo-1.0.dev7.tar.gz: its PKG-INFO says demo 0.9" in gpuwheel("build", status=1).stderr


@pytest.mark.parametrize(("name", "version"), [("demo", "0.9"), ("demo", "1.0+cpu"), ("demo", "x"), ("other", "1.0")])
def test_a_renamed_sdist_is_not_published(run, configure, server, name, version):
    configure(sdist_only(server))
    write_sdist(wheel("wheelhouse", "1.0+cpu").with_name("demo-1.0.tar.gz"), name, version)
    (refusal,) = run("publish", "--json", status=1).json["refused"]
    assert refusal["gate"] == "rules"
    assert f"its PKG-INFO says {name} {version}," in refusal["message"]
    assert served() == []


def test_every_variant_goes_elsewhere_and_the_sdist_to_pypi(run, configure, server):
    matrix = 'python = "3.12"\ntorch = "2.5.1"\ncuda = ["11.8", "12.1"]\n'
    configure(matrix + '[[publish]]\nto = "files"\nurl = "out"\n' + sdist_only(server))
    assert not run("plan").stderr
    names = [wheel("wheelhouse", f"1.0+{cuda}torch2.5.1").name for cuda in ("cu118", "cu121")]
    (refusal,) = run("publish", "--json", status=1).json["refused"]
    assert (refusal["gate"], refusal["message"]) == ("complete", f"demo 1.0 for {server}/ lacks its sdist")

    write_sdist(sdist := Path("wheelhouse/demo-1.0.tar.gz"), "Demo")
    run("publish")
    assert served() == [sdist.name]
    assert sorted(path.name for path in Path("out").iterdir()) == names
    sdist.unlink()
    run("publish", "--missing")


def test_a_target_with_nothing_to_take_says_why(run, configure):
    wheel("wheelhouse", "1.0+cpu")
    configure(sdist_only("http://127.0.0.1:9"))
    assert "no sdist of their version lies beside" in run("publish", status=2).stderr
    configure(sdist_only("http://127.0.0.1:9") + "sdist = false")
    assert "neither wheels nor the sdist" in run("publish", status=2).stderr
    configure('[[publish]]\nto = "github"\nwheels = false')
    assert '`wheels` has no meaning with to = "github"' in run("publish", status=2).stderr
