import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import ROOT


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("gpuwheel doc", ["doctor"]),
        ("gpuwheel build --mat", ["--match"]),
        ("gpuwheel plan --cuda 12.8,11.8", ["12.8,11.8"]),
    ],
)
def test_bash_completes(typed, expected):
    script = f"""
        eval "$(gpuwheel completion bash)"
        COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}
        _gpuwheel_completion gpuwheel; printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).split() == expected


def test_the_schema_is_that_of_the_docs(gpuwheel):
    assert gpuwheel("schema").json == json.loads((ROOT / "docs/gpuwheel.schema.json").read_text())
