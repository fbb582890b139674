"""File names with upper case in the label, and those of variant wheels."""

from pathlib import Path

import pytest
from support.files import write_wheel

from gpuwheel.core.errors import UsageError
from gpuwheel.wheels.archive import WheelName


@pytest.mark.parametrize(
    ("file", "build", "platform", "variant"),
    [
        ("m-1.0+cu12cxx11abiTRUE-cp312-cp312-linux_x86_64.whl", "", "linux_x86_64", ""),
        ("m-1.0-7-py3-none-any.whl", "7", "any", ""),
        ("m-1.0-py3-none-any-null.whl", "", "any", "null"),
        ("m-1.0-cp313-cp313t-musllinux_1_2_x86_64-x86_64_v3.whl", "", "musllinux_1_2_x86_64", "x86_64_v3"),
        ("m-1.0-7a-cp312-abi3-win_amd64-13.0.whl", "7a", "win_amd64", "13.0"),
    ],
)
def test_a_name_is_read_and_written_back(file, build, platform, variant):
    name = WheelName.of_file(Path(file))
    assert (str(name), name.build, name.platform, name.variant) == (file, build, platform, variant)


@pytest.mark.parametrize(
    "file",
    [
        "m-1.0-cu128-cp312-cp312-linux_x86_64.whl",
        "m-1.0-py3-none-any-CU128.whl",
        "m-1.0-py3-none-any-.whl",
        "m-1.0-py3-none-any-a-b.whl",
        "m-1.0-7-py3-none-any-a-b.whl",
    ],
)
def test_a_stray_part_is_no_variant(file):
    with pytest.raises(UsageError, match="not named like a wheel"):
        WheelName.of_file(Path(file))


def test_a_variant_wheel_is_inspected_and_checked_but_not_published(gpuwheel, tmp_path):
    requires = ['a; "nvidia :: sm_arch :: 90_real" in variant_properties', "b; variant_label != 'null'"]
    plain = write_wheel(tmp_path / "dist", "m-1.0-py3-none-any.whl", {"m.py": ""}, requires)
    findings = gpuwheel("check", plain, "--json", status=1).json["findings"]
    assert [finding["rule"] for finding in findings] == ["broken-metadata"]
    path = plain.rename(plain.with_name("m-1.0-py3-none-any-cu130.whl"))
    shown = gpuwheel("inspect", path, "--json").json
    assert (shown["wheel"], shown["requires"]) == (path.name, requires)
    assert gpuwheel("check", path, "--json").json["findings"] == []
    finding = gpuwheel("check", path, "--for=pypi", "--json", status=1).json["findings"][0]
    assert finding["message"] == "PyPI refuses the variant label cu130 after the tags"
    assert "is a variant wheel" in gpuwheel("publish", path, "--index=site", status=2).stderr
    assert "is a variant wheel" in gpuwheel("test", path, status=2).stderr
