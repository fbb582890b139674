"""Under .ci/run, a test that is skipped fails."""

import os
import subprocess
import sys

import pytest
from support.files import write_files
from support.projects import ROOT

FILES = {
    "test_some.py": """
        import pytest
        def test_called(): pytest.skip("no server")
        @pytest.mark.skipif(True, reason="no header")
        def test_marked(): pass
        @pytest.mark.gpu
        def test_gpu(): pytest.skip("no GPU")
    """,
    "test_module.py": "import pytest; pytest.importorskip('not_there')",
}


@pytest.mark.parametrize(
    ("flags", "summary"),
    [([], "4 skipped in"), (["--no-skips"], "1 failed, 1 skipped, 2 errors in")],
)
def test_only_a_gpu_test_may_be_skipped(tmp_path, flags, summary):
    write_files(tmp_path, FILES | {"pytest.ini": "[pytest]\nmarkers = gpu"})
    argv = [sys.executable, "-m", "pytest", "-p", "conftest", "--continue-on-collection-errors"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([*argv, *flags], cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert summary in done.stdout, done.stdout + done.stderr
