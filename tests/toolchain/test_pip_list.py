"""The `pip` list of a conda environment file."""

import json
import os
import sys
import zipfile
from pathlib import Path

import pytest
from support.files import write_files

from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.uv import Uv
from gpuwheel.toolchain.conda.packages import read_environment_file
from gpuwheel.toolchain.python.venv import Venv
from gpuwheel.toolchain.tools import Interpreter


def read(folder, lines, files=None):
    text = f"dependencies:\n- pip: {json.dumps(lines)}"
    write_files(folder, {"conda/e.yml": text, **(files or {})})
    return read_environment_file(folder / "conda/e.yml", "conda/e.yml").requirements


def write_wheel(folder, name, version):
    folder.mkdir(parents=True, exist_ok=True)
    wheel, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    with (folder / "index.html").open("a") as page:
        page.write(f'<a href="{wheel.name}">{wheel.name}</a>')


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("torch>=1.13.1 --index-url https://example.org/cpu", ["torch>=1.13.1"]),  # as pip reads it
        ("a-b >= 1 ; os_name == 'posix'  # it's -needed", ["a-b >= 1 ; os_name == 'posix'"]),
        ("a==1 --hash sha256:00", ["a==1 --hash=sha256:00"]),
        ("-i https://example.org/a", ["--extra-index-url=https://example.org/a"]),
        ("--index-url='https://example.org/a'", ["--extra-index-url=https://example.org/a"]),
        ("-e git+https://example.org/a.git#egg=a", ["git+https://example.org/a.git#egg=a"]),
        ("-e .", []),
        ("--editable ..[dev]", []),
        ("--prefer-binary", []),
    ],
)
def test_a_line_is_read(tmp_path, line, expected):
    assert read(tmp_path, [line]) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--no-index", "does not support --no-index"),
        ("-U", "does not support -U"),
        ("--index-url", "expected one argument"),
        ("-f 'open", "No closing quotation"),
        ("-r absent.txt", "there is no absent.txt relative to e.yml"),
        ("-r loop.txt", "loop.txt includes itself"),
        ("-e ../other", "install a folder in `before-build`"),
    ],
)
def test_a_bad_line_is_named_with_its_file(tmp_path, line, message):
    with pytest.raises(UsageError, match=message) as caught:
        read(tmp_path, [line], {"conda/loop.txt": "-r loop.txt", "other/setup.py": ""})
    assert "conda/e.yml" in caught.value.message
    assert line in caught.value.message


def test_uv_follows_the_options(tmp_path):
    offered = {
        "usual": ["tool 1", "fast 2", "stale 2"],
        "own": ["fast 1", "stale 1", "early 1", "early 2rc1", "held 1", "held 2"],
    }
    for index, releases in offered.items():
        for name, version in map(str.split, releases):
            write_wheel(tmp_path / index / name, name, version)
    write_wheel(tmp_path / "wheels", "loose", "1")
    write_wheel(tmp_path / "conda", "single", "1")
    lines = [
        f"--index-url {(tmp_path / 'own').as_uri()}",
        "--pre --only-binary :all: --trusted-host localhost",
        "-f ../wheels",
        "-r file:../more/requirements.txt",
        "./single-1-py3-none-any.whl",
    ]
    files = {
        "more/requirements.txt": "\ufeff# more\r\n-c limits.txt\r\n\r\nfast\nstale \\\r\n >=2\nearly\nheld\nloose",
        "more/limits.txt": "held<2",
    }
    python = Interpreter(Python(sys.version_info.minor), Path(sys.executable), Path(), ())
    venv = Venv.create(Uv(LocalHost(), tmp_path / "cache"), tmp_path / "venv", python)
    env = {"PATH": os.defpath, "UV_NO_CONFIG": "1", "UV_DEFAULT_INDEX": (tmp_path / "usual").as_uri()}
    venv.install(sorted(["tool", *read(tmp_path, lines, files)]), (), env)
    assert " ".join(venv.pins()) == "early==2rc1 fast==1 held==1 loose==1 single==1 stale==2 tool==1"
