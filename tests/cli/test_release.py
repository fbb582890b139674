import pytest
from support.projects import install, output_of, tiny

pytestmark = pytest.mark.compiler

SETTINGS = """
[[suites]]
name = "about"
gpu = false
command = "python -c 'import tiny; assert tiny.about.startswith(\\"runtime\\")' && test ! -e broken"
[[publish]]
to = "index"
url = "../index"
"""


def test_release_stops_at_a_failed_suite_and_later_adds_only_what_is_missing(gpuwheel, tmp_path):
    source = tiny(tmp_path / "source", SETTINGS, {"broken": ""})
    stopped = gpuwheel("release", source, "--json", status=1).json
    assert (stopped["test"]["results"][0]["status"], stopped["publish"]) == ("failed", None)
    assert list(tmp_path.glob("index/**/*.whl")) == []

    (source / "broken").unlink()
    gpuwheel("release", source)
    added = gpuwheel("release", source, "--python=3.12,3.13", "--missing", "--json").json
    assert [file["cell"] for file in added["publish"]["files"]] == ["cp313-cu130-linux_x86_64"]
    assert [wheel["cell"] for wheel in added["build"]["wheels"]] == ["cp313-cu130-linux_x86_64"]
    python = install(
        tmp_path / "env", "tiny==1.0+cu130", f"--index={(tmp_path / 'index/cu130').as_uri()}", python="3.13"
    )
    assert output_of(python, "-c", "import tiny; print(tiny.about)").startswith("runtime")


def test_a_missing_token_is_found_before_the_build(gpuwheel):
    tiny(
        gpuwheel.folder,
        '[[publish]]\nto = "pypi"\nurl = "http://127.0.0.1:9/legacy/"\nindex-url = "http://127.0.0.1:9/simple/"',
    )
    assert "no token" in gpuwheel("release", status=2).stderr
    assert not (gpuwheel.folder / "wheelhouse").exists()
