"""Folders as people have them: oddly named, read-only or full. The last two are real mounts, so root meets them too."""

import json
import subprocess
import sys

import pytest
from support.containers import find_bwrap
from support.projects import tiny

pytestmark = pytest.mark.compiler


def mounted(mounts, script, folder):
    """Run a shell script, in which `gpuwheel` is this one."""
    start = f'gpuwheel() {{ "{sys.executable}" -m gpuwheel "$@"; }}; export GPUWHEEL_CACHE_DIR="$PWD/cache"; '
    argv = [find_bwrap(), "--dev-bind", "/", "/", *map(str, mounts), "sh", "-c", start + script]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done


def test_a_read_only_source_with_spaces_and_accents_gives_the_same_wheel(gpuwheel, tmp_path):
    (plain,) = gpuwheel("build", tiny(tmp_path / "plain"), "--json").json["wheels"]
    source = tiny(tmp_path / "l'été 2026" / "mon $projet")
    done = mounted(["--ro-bind", source, source], "gpuwheel build mon* --out 'mes roues é' --json", source.parent)
    assert [wheel["sha256"] for wheel in json.loads(done.stdout)["wheels"]] == [plain["sha256"]], done.stderr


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
