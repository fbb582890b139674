"""The HIP example, from its source to an installed wheel."""

import zipfile

import pytest
from support.projects import ROOT, TOOLS, install, output_of

from gpuwheel.core.versions import Release

pytestmark = pytest.mark.compiler


def test_the_example_gives_a_checked_wheel_without_the_runtime(gpuwheel, tmp_path):
    (built,) = gpuwheel("build", ROOT / "examples" / "histogram", "--python", "3.12", "--json").json["wheels"]
    assert built["path"].endswith("histogram-1.0.0+rocm6.3-cp312-cp312-manylinux_2_28_x86_64.whl")
    assert not built["findings"]
    (tmp_path / "other.toml").write_text('cuda = "13.0"')
    flags = ["--config=other.toml", "--locked", built["record"], "--out=again", "--json"]
    (again,) = gpuwheel("build", ROOT / "examples" / "histogram", *flags).json["wheels"]
    assert again["sha256"] == built["sha256"]
    (binary,) = gpuwheel("inspect", built["path"], "--json").json["binaries"]
    assert sorted(binary["gfx"]) == ["gfx1100", "gfx90a"]
    assert "libamdhip64.so.6" in binary["needed"]
    with zipfile.ZipFile(built["path"]) as wheel:
        assert b"Requires-Dist" not in wheel.read("histogram-1.0.0+rocm6.3.dist-info/METADATA")
        assert str(tmp_path).encode() not in wheel.read(binary["path"])
    gpuwheel("check", built["path"], "--gpu", "gfx90a,gfx1100")
    assert "gfx942" in gpuwheel("check", built["path"], "--gpu", "gfx942", status=1).stderr

    flags = ["--source", ROOT / "examples" / "histogram", "--suite=import", "--json"]
    (result,) = gpuwheel("test", built["path"], *flags).json["results"]
    assert result["status"] == "passed"

    runtime = TOOLS.rocm(Release((6, 3)), TOOLS.host_compiler(13)).root / "lib"
    script = "import histogram; print(sum(histogram.count(b'')))"
    assert output_of(install(tmp_path / "env", built["path"]), "-c", script, env={"LD_LIBRARY_PATH": runtime}) == "0"
