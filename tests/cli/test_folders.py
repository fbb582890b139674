"""Folders as people have them: oddly named, read-only or full. The last two are real mounts, so root meets them too."""

import codecs
import json
import subprocess
import sys

import pytest
from support.containers import find_bwrap
from support.files import write_wheel
from support.projects import tiny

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
