import sys

import pytest
from support.binaries import library, with_code
from support.files import write_files, write_wheel
from support.projects import output_of
from support.servers import serving

pytestmark = pytest.mark.compiler

NAME = "m-1.0+cu128-cp312-cp312-manylinux_2_28_x86_64.whl"
SYMBOLS = ("_ZN3c104cuda9SetDeviceEab", "_ZN3c1011get_messageB5cxx11Ev")


@pytest.fixture
def wheel(tmp_path):
    module = with_code("sm_80 compute_80", "sm_90a", imports=SYMBOLS, needed=("libc10.so", "libcudart.so.12"))
    return write_wheel(tmp_path / "dist", NAME, {"m.so": module}, ["torch==2.8.*"])


def test_inspect_shows_gpus_by_name(gpuwheel, wheel):
    lines = gpuwheel("inspect", wheel).stdout.splitlines()
    assert "  SASS      80 (16 B), 90a (16 B)" in lines
    assert "  by JIT    H100; JIT needs driver 570" in lines
    assert any(line.startswith("  in part   A100 (1 of 2 files)") for line in lines)
    assert "  not on    P100, GTX 1080, V100, T4" in lines
    assert "  torch     2 C++ symbols, new C++ ABI" in lines


def test_inspect_as_json_of_a_wheel_as_a_browser_saves_it(gpuwheel, wheel):
    saved = wheel.rename(wheel.with_name(NAME.replace("+", "%2B").replace(".whl", " (1).whl")))
    (binary,) = gpuwheel("inspect", saved, "--json").json["binaries"]
    expected = {"path": "m.so", "sass": ["80", "90a"], "ptx": ["80"], "gfx": [], "torch_cxx11_abi": True, "driver": 525}
    assert {key: binary[key] for key in expected} == expected
    assert binary["needed"] == ["libc10.so", "libcudart.so.12"]


def test_without_arguments_the_wheelhouse_is_checked(gpuwheel, wheel):
    assert "wheelhouse does not exist" in gpuwheel("check", status=2).stderr
    wheel.parent.rename(wheel.parent.with_name("wheelhouse"))
    assert gpuwheel("check").stdout == f"{NAME}: 0 errors, 1 warning\n"


def test_warnings_pass_and_errors_fail(gpuwheel, wheel):
    assert gpuwheel("check", "dist").stdout == f"{NAME}: 0 errors, 1 warning\n"
    findings = gpuwheel("check", wheel, "--gpu=t4,h100", "--driver=12.4", "--for=pypi", "--json", status=1).json[
        "findings"
    ]
    assert [(f["rule"], f["severity"]) for f in findings] == [
        ("missing-target", "error"),
        ("driver-too-old", "error"),
        ("pypi-label", "error"),
    ]
    assert all(f["wheel"] == NAME and f["message"] and f["fix"] for f in findings)


def test_a_rule_is_waived_by_the_settings_or_a_flag(gpuwheel, wheel):
    assert (
        gpuwheel("check", wheel, "--for=pypi", "--waive=pypi-label", "--json").json["waived"][0]["rule"] == "pypi-label"
    )
    write_files(gpuwheel.folder, {"gpuwheel.toml": 'cuda = "12.8"\nwaive = "partial_target"'})
    assert gpuwheel("check", wheel).stdout.endswith("0 warnings, 1 waived\n")
    write_files(gpuwheel.folder, {"gpuwheel.toml": 'cuda = "12.8"\nwaive = "partial-targets"'})
    for command in (["check", wheel], ["plan"]):
        assert "did you mean 'partial-target'? (gpuwheel.toml:2" in gpuwheel(*command, status=2).stderr


def test_an_unreadable_wheel_does_not_hide_the_others(gpuwheel, wheel):
    wheel.with_name("a-1-py3-none-any.whl").touch()
    reply = gpuwheel("check", "dist", "--json", status=2).json
    assert ([f["wheel"] for f in reply["findings"]], reply["unreadable"][0]["wheel"]) == (
        [NAME],
        "a-1-py3-none-any.whl",
    )


def test_findings_become_annotations_and_a_wheels_text_stays_text(gpuwheel, tmp_path):
    wheel = write_wheel(tmp_path, NAME, {"m.so": with_code("sm_120", rpath="/a%0A\n::add-mask::\x1b]0;x")})
    printed = gpuwheel("check", wheel, env={"GITHUB_ACTIONS": "true"}).stderr
    (command,) = (line for line in printed.splitlines() if line.lstrip().startswith("::") and "absolute" in line)
    assert command.startswith(f"::warning title=absolute-rpath::{NAME}: m.so: the RPATH has /a%250A%0A")
    assert "::add-mask" not in printed
    assert "\x1b" not in printed


def test_symbols_are_resolved_against_a_torch_from_an_index_or_a_path(gpuwheel, wheel, tmp_path):
    torch = {"torch/version.py": "__version__ = '2.8.0+cu128'\ncuda: str = '12.8'"}
    torch["torch/lib/libc10.so"] = library(exports=SYMBOLS[1:])
    file = write_wheel(tmp_path / "index" / "torch", "torch-2.8.0-py3-none-any.whl", torch)
    with serving(tmp_path / "index") as index:
        env = {"UV_DEFAULT_INDEX": index.url, "GPUWHEEL_TOOLS_DIR": str(tmp_path / "tools")}
        gpuwheel("check", wheel, "--torch=2.8", env=env, status=1)
    for named in ("2.8", file, write_files(tmp_path / "site", torch)):  # the index is no longer needed
        printed = gpuwheel("check", wheel, f"--torch={named}", env=env, status=1).stderr
        assert "1 symbol that torch 2.8.0+cu128 lacks: [unresolved-symbols]\n  c10::cuda::SetDevice(signed" in printed


@pytest.mark.parametrize("flag", ["--gpu=voodoo", "--driver=new", "--torch=two", "--torch=0.4"])
def test_a_bad_flag_is_named(gpuwheel, wheel, flag):
    assert f"({flag.partition('=')[0]})" in gpuwheel("check", wheel, flag, status=2).stderr


def test_nothing_for_provisioning_is_imported():
    script = "import sys, gpuwheel.cli.commands.check, gpuwheel.cli.commands.inspect; print(*sys.modules)"
    assert not {"rattler", "uv", "httpx", "build", "rich"} & set(output_of(sys.executable, "-c", script).split())


def test_a_build_starts_without_the_libraries_for_downloads():
    script = "import sys, gpuwheel.cli.commands.build; print(*sys.modules)"
    assert not {"httpx", "rattler", "boto3"} & set(output_of(sys.executable, "-c", script).split())
