"""Folders as people have them: oddly named, read-only or full. The last two are real mounts, so root meets them too."""

import codecs
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.containers import find_bwrap
from support.files import write_wheel
from support.projects import tiny

from gpuwheel.core.files import sha256_of
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.uv import Uv
from gpuwheel.pipeline.folders import tools_dir

pytestmark = pytest.mark.compiler


def mounted(mounts, script, folder):
    """Run a shell script, in which `gpuwheel` is this one."""
    start = f'gpuwheel() {{ "{sys.executable}" -m gpuwheel "$@"; }}; export GPUWHEEL_CACHE_DIR="$PWD/cache"; '
    argv = [find_bwrap(), "--dev-bind", "/", "/", *map(str, mounts), "sh", "-c", start + script]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done


def test_a_read_only_source_with_spaces_accents_and_a_bom_gives_the_same_wheel(gpuwheel, tmp_path):
    (plain,) = gpuwheel("build", tiny(tmp_path / "plain"), "--json").json["wheels"]
    source = tiny(tmp_path / "l'été 2026" / "mon $projet")
    (source / "pyproject.toml").write_bytes(codecs.BOM_UTF8 + (source / "pyproject.toml").read_bytes())
    done = mounted(["--ro-bind", source, source], "gpuwheel build mon* --out 'mes roues é' --json", source.parent)
    assert [wheel["sha256"] for wheel in json.loads(done.stdout)["wheels"]] == [plain["sha256"]], done.stderr


def test_what_cannot_be_written_is_named_before_any_work(tmp_path):
    (tiny(source := tmp_path / "source") / "gpuwheel.toml").unlink()
    write_wheel(source, "tiny-1.0-py3-none-any.whl")
    script = """
        cd source; gpuwheel init; gpuwheel build --cuda 13.0; gpuwheel test .
        gpuwheel plan --cuda 13.0 --json >/dev/full; gpuwheel --help >/dev/full
    """
    done = mounted(["--ro-bind", source, source], script, tmp_path)
    assert [line for line in done.stderr.splitlines() if not line.startswith(" ")] == [
        f"error: Read-only file system: {source / 'pyproject.toml'}",
        *[f"error: cannot write to {source}"] * 2,
        *["error: No space left on device"] * 2,
    ]


def test_a_full_disk_is_one_error_and_loses_nothing(tmp_path):
    tiny(tmp_path / "source")
    (tmp_path / "small").mkdir()
    script = """
        cp source/pyproject.toml source/kernel.cu small; cat /dev/zero > small/rest 2>/dev/null
        gpuwheel init small; cmp small/pyproject.toml source/pyproject.toml && ls -A small
        gpuwheel build source --out small/wheelhouse
        rm small/rest; gpuwheel build source --out small/wheelhouse
    """
    done = mounted(["--size", 1 << 20, "--tmpfs", tmp_path / "small"], script, tmp_path)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert ["No space left on device" in line for line in errors] == [True, True], done.stderr
    assert done.stdout.startswith("kernel.cu\npyproject.toml\nrest\n")
    assert done.returncode == 0


@pytest.mark.parametrize("name", ["臨" * 30, "t" * 200], ids=["cjk", "long"])
def test_a_temporary_folder_too_long_for_a_socket(gpuwheel, name):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # so that it has few characters in all
        Path(short, name).mkdir()
        ran = gpuwheel(
            "exec", tiny(gpuwheel.folder / "source"), "--", "gcc", "-dumpversion", env={"TMPDIR": f"{short}/{name}"}
        )
    assert ran.stdout.startswith("1")


def test_a_read_only_tools_folder_serves_a_whole_build_and_names_what_it_lacks(gpuwheel, tmp_path):
    (plain,) = gpuwheel("build", tiny(tmp_path / "source"), "--json").json["wheels"]
    (tmp_path / "home").mkdir()
    (tmp_path / "tmp").mkdir()
    script = f"""
        export HOME="$PWD/home" TMPDIR="$PWD/tmp" GPUWHEEL_TOOLS_DIR="{tools_dir()}"; unset XDG_CACHE_HOME
        gpuwheel build source --out offline --offline && gpuwheel build source --out online
        gpuwheel test online
        gpuwheel build source --python 3.9 --out lacking
    """
    empty = [word for path in tools_dir().glob("python-3.9-*") for word in ("--tmpfs", path)]
    read_only = [word for path in (tools_dir(), tmp_path / "home") for word in ("--ro-bind", path, path)]
    done = mounted([*read_only, *empty], script, tmp_path)
    assert [sha256_of(wheel) for wheel in tmp_path.glob("o*line/*.whl")] == [plain["sha256"]] * 2, done.stderr
    assert "passed: native files imported" in done.stdout, done.stderr
    assert f"Python 3.9 is not in {tools_dir()}, which cannot be written to" in done.stderr
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_read_only_home_names_each_folder_and_what_moves_it(tmp_path):
    tiny(tmp_path / "source")
    (home := tmp_path / "home").mkdir()
    script = """
        export HOME="$PWD/home"; unset XDG_CACHE_HOME GPUWHEEL_TOOLS_DIR GPUWHEEL_CACHE_DIR
        gpuwheel build source; echo "---" >&2; gpuwheel build source --cache-dir cache
        echo "---" >&2; gpuwheel cache prune --tools
    """
    cache, tools, pruning = mounted(["--ro-bind", home, home], script, tmp_path).stderr.split("---")
    assert f"cannot write to {home}" in cache
    assert "--cache-dir or GPUWHEEL_CACHE_DIR" in cache
    assert f"is not in {home}/.cache/gpuwheel/tools, which cannot be written to" in tools
    assert "GPUWHEEL_TOOLS_DIR" in tools
    assert f"cannot write to {home}" in pruning


def test_a_user_without_a_home_is_told_what_to_set_and_can_then_build(gpuwheel, tmp_path):
    gpuwheel("build", tiny(tmp_path / "source"))
    script = f"""
        unset HOME XDG_CACHE_HOME GPUWHEEL_TOOLS_DIR
        gpuwheel cache info
        GPUWHEEL_TOOLS_DIR="{tools_dir()}" gpuwheel build source --cache-dir 'my cache'
    """
    done = mounted(["--unshare-user", "--uid", "54321"], f'export TMPDIR="$PWD"; {script}', tmp_path)
    assert "error: there is no home folder to keep gpuwheel's tools in" in done.stderr
    assert "GPUWHEEL_TOOLS_DIR" in done.stderr
    assert done.returncode == 0, done.stderr


def test_uv_works_offline_from_a_cache_without_write_bits_and_with_a_closed_home(tmp_path):
    uv = Uv(LocalHost(), tmp_path / "uv")
    uv.resolve(["six==1.16.0"], ["--python-version=3.99"])
    uv.install_into(tmp_path / "first", ["six==1.16.0"], [])
    (tmp_path / "home").mkdir(mode=0)
    program = """if True:
        from pathlib import Path
        from gpuwheel.hosts.local import LocalHost
        from gpuwheel.net.uv import Uv
        uv = Uv(LocalHost(), Path("uv").absolute())
        uv.resolve(["six==1.16.0"], ["--python-version=3.99"])
        uv.install_into(Path("second").absolute(), ["six==1.16.0"], [])
    """
    script = f"""
        chmod -R a-w uv; HOME="$PWD/home" UV_OFFLINE=1 "{sys.executable}" -c '{program}'
        chmod -R u+rwX uv home
    """
    done = mounted(["--unshare-user", "--uid", "54321", "--cap-drop", "ALL"], script, tmp_path)
    assert (tmp_path / "second" / "six.py").is_file(), done.stderr
