import codecs
from pathlib import Path

import pytest
from support.files import write_files

from gpuwheel.core import compat
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.settings.loader import find_settings_file, load_settings


def texts(values):
    return " ".join(map(str, values))


@pytest.mark.parametrize(
    ("key", "typed", "expected"),
    [
        ("python", "[3.9, 3.10]", "3.9 3.10"),
        ("python", "3.10", "3.10"),
        ("python", "[312, 'cp312', '3.14t']", "3.12 3.14t"),
        ("python", "'3.12, 3.13;3.14'", "3.12 3.13 3.14"),
        ("python", "'Python 3.12'", "3.12"),
        ("python", "'>=3.10,<3.13'", "3.10 3.11 3.12"),
        ("torch", "[2.1, 2.10]", "2.1 2.10"),
        ("torch", "'>=2.9, <2.12'", "2.9 2.10 2.11"),
        ("torch", "'>=2.9 <2.12'", "2.9 2.10 2.11"),
        ("torch", "'torch>=2.9,<2.12'", "2.9 2.10 2.11"),
        ("torch", "'2.5.1,>=2.9,<2.11,nightly'", "2.5.1 2.9 2.10 nightly"),
        ("torch", "'>=2.8,<2.9.1'", "2.8 2.9.0"),
        ("torch", "'torch == 2.9.1'", "2.9.1"),
        ("torch", "'latest'", str(compat.torch_releases()[-1].series)),
        ("cuda", "[12.8, 13.0, 'cu126', 'CUDA 12.9']", "12.8 13.0 12.6 12.9"),
        ("cuda", "'>=12.6,<13'", "12.6 12.8 12.9"),
        ("cuda", "'==12.8.1'", "12.8.1"),
        ("rocm", "['ROCm 7.1', 7.10]", "7.1 7.10"),
        ("platforms", "'Linux-AArch64'", "linux_aarch64"),
        ("cxx11_abi", "[true, 'FALSE', true]", "True False"),
        ("cuda_libraries", "['cuBLAS', 'libnccl', 'cublasLt']", "cublas nccl"),
        ("environment_pass", "'CUDA MY_*'", "CUDA MY_*"),
    ],
)
def test_values_are_read_as_they_were_meant(load, key, typed, expected):
    assert texts(getattr(load(f"{key} = {typed}"), key)) == expected


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["bom", "crlf", "utf-16"],
)
def test_files_from_windows_give_the_same_values_and_lines(load, save):
    text = 'python = 3.10\nbefore-build = """a\nb"""\n'
    assert load(save(text)) == load(text)
    with pytest.raises(SettingsError, match=r"gpuwheel\.toml:4, cpu"):
        load(save(text + "cpu = 3\n"))


def test_config_settings_may_have_unquoted_dots_lists_and_booleans(load):
    table = load("config-settings = { cmake.args = ['-A', 1.10], cmake.verbose = true }").config_settings
    assert {key: [t.text for t in value] for key, value in table.items()} == {
        "cmake.args": ["-A", "1.10"],
        "cmake.verbose": ["true"],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pyton = 3.12", "unknown setting 'pyton'; did you mean 'python'?"),
        ("arch = 9.0", "did you mean 'archs'?"),
        ("zzz = 1", "unknown setting 'zzz' ("),
        ("python = 3.1", "Python 3.1 is too old"),
        ("python = '3.12t'", "free-threaded Python starts at 3.13t"),
        ("python = '>=4'", "no known version is in the range"),
        ("python = []", "expected at least one value"),
        ("python = [[3.12]]", "expected text, not a list"),
        ("torch = 1.4", "has no torch 1.4"),
        ("torch = '2.8.0+git1234'", "is not one of PyTorch's builds"),
        ("cuda = 12.7", "has no CUDA 12.7"),
        ("cuda = true", "expected text, not true"),
        ("rocm = 7", "not a ROCm version"),
        ("platforms = 'macos'", "not one of linux_x86_64"),
        ("archs = ['9.0', 'hopper']", "'hopper' is not a GPU architecture"),
        ("cpu = 'yes'", "expected true or false"),
        ("expect-cells = -1", "expected a whole number"),
        ("reduce = 'most'", "expected 'none' or 'cover'"),
        ("torch-cuda = 'near'", "expected 'exact', 'nearest' or a CUDA version"),
        ("cuda-libraries = 'cubals'", "did you mean 'cublas'?"),
        ("requires = 'numpy 2'", "not a requirement"),
        ("environment = 'A=1'", "expected a table"),
        ("environment = { 'A B' = 1 }", "not a variable's name"),
        ('environment = { A = "\\u0000" }', "NUL"),
        ("environment = { A = '{wheel}' }", "in `after-build` only"),
        ("before-build = 'ls {wheel}'", "in `after-build` only"),
        ("local-version = '{cdua}'", "{cdua} is not one of the fields"),
        ("exclude = [{ pyton = 3.12 }]", "unknown axis 'pyton'; did you mean 'python'?"),
        ("exclude = { accelerator = 'cu12.8' }", "not an accelerator"),
        ("only = { cpu = 'maybe' }", "expected true or false"),
        ("only = ['cp312-*']", "expected a table"),
        ("Force_Archs = true", "`force-archs` is set twice"),
        ("profiles = 3", "expected a table"),
        ("profiles.a.profiles = {}", "belongs at the top level"),
        ("[[overrides]]", "an override needs `select`"),
        ("overrides = [{ select = {}, python = 3.12 }]", "`python` cannot be set for some cells only"),
    ],
)
def test_an_error_names_its_cause_file_and_line(load, line, message):
    with pytest.raises(SettingsError) as caught:
        load(f"# settings\nforce-archs = false\n\n{line}\n")
    (problem,) = caught.value.problems
    assert message in problem.message
    assert "(gpuwheel.toml:4, " in problem.message


def test_all_errors_come_together_each_with_its_own_line(load):
    text = '''\
[project]
description = """
cuda = "not a setting"
[tool.gpuwheel]
"""
[tool.gpuwheel]
cuda = [
  "12.8",
  "9.9",
]
[[tool.gpuwheel.overrides]]
select = { cuda = "12" }
[tool.gpuwheel.profiles.unused]
"cpu" = 3
[tool.other]
archs = "x"
[[tool.gpuwheel.overrides]]
select.cuda = "13"
archs = "x"'''
    with pytest.raises(SettingsError) as caught:
        load(text, "pyproject.toml")
    assert {problem.message.rpartition(" (")[2] for problem in caught.value.problems} == {
        "pyproject.toml:7, cuda)",
        "pyproject.toml:14, profiles.unused.cpu)",
        "pyproject.toml:19, overrides[1].archs)",
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("gpuwheel.toml", "cpu = true\ncuda = [12.8", "gpuwheel.toml is not valid TOML"),
        ("gpuwheel.toml", "a = " + "[" * 5000, "not valid TOML"),
        ("gpuwheel.toml", b"# caf\xe9", "not UTF-8"),
        ("gpuwheel.toml", "#" * (2 << 20), "larger than the limit"),
        ("gpuwheel.toml", "cpu = true\n[tool.gpuwheel]\ncuda = 13.0", r"`cpu` is outside .*toml:1"),
        ("pyproject.toml", "[tool.gpuwheel]\ncuda = 13.0\n[[overrides]]", r"`overrides` is outside .*toml:3"),
        ("pyproject.toml", "[[tool.gpuwheel]]\ncuda = 13.0", r"expected a table .*toml:1"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_file_that_cannot_be_read_as_meant_is_refused(load, name, text, message):
    with pytest.raises(UsageError, match=message):
        load(text, name)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*absent\.toml"):
        load_settings(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({}, None),
        ({"pyproject.toml": "[project]"}, None),
        ({"pyproject.toml": "[tool.gpuwheel]\ncpu = true"}, "pyproject.toml"),
        ({"pyproject.toml": "[project]", "gpuwheel.toml": ""}, "gpuwheel.toml"),
    ],
)
def test_settings_are_found_in_either_file(tmp_path, files, found):
    assert find_settings_file(write_files(tmp_path, files)) == (found and Path(tmp_path, found))


def test_settings_in_both_files_are_refused(tmp_path):
    write_files(tmp_path, {"pyproject.toml": "[tool.gpuwheel]\ncpu = true", "gpuwheel.toml": ""})
    with pytest.raises(UsageError, match=r"both .* hold settings"):
        find_settings_file(tmp_path)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("cpu =\u00a0true", "U+00A0 NO-BREAK SPACE"),
        ("cuda = \u201c12.8\u201d", "LEFT DOUBLE QUOTATION MARK"),
        ("cpu = true\rcuda = 13.0\r", "end with CR alone"),
        ("cpu = true\ntorch = 2.5.1\n", "The line is: torch = 2.5.1"),
    ],
)
def test_invalid_toml_shows_what_stands_there(load, text, hint):
    with pytest.raises(UsageError, match="not valid TOML") as caught:
        load(text)
    assert hint in caught.value.fix
