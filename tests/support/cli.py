"""Runs gpuwheel as a user does."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

# These change how progress is shown, and where results go.
_OUTSIDE = (
    "CI",
    "GITHUB_ACTIONS",
    "GITHUB_STEP_SUMMARY",
    "GITLAB_CI",
    "TF_BUILD",
    "GPUWHEEL_SHARED_CACHE",
    "GPUWHEEL_CLUSTER",
)


@dataclass(frozen=True)
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@dataclass(frozen=True)
class Gpuwheel:
    """Runs in `folder`, with a compile cache of its own there. Downloaded tools are the user's."""

    folder: Path

    def start(self, *arguments, env=None, **options):
        variables = {name: value for name, value in os.environ.items() if name not in _OUTSIDE}
        variables |= {"GPUWHEEL_CACHE_DIR": str(self.folder / "cache"), **(env or {})}
        options = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        argv = [sys.executable, "-m", "gpuwheel", *map(str, arguments)]
        # Tests that a shell started in the background would pass on that Ctrl-C is ignored.
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(argv, env=variables, text=True, preexec_fn=heed_ctrl_c, **options)  # noqa: PLW1509

    def __call__(self, *arguments, status=0, **options):
        """Fails the test unless the exit status is `status`."""
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate()
        ran = Ran(process.returncode, stdout, stderr)
        assert ran.status == status, ran.stdout + ran.stderr
        assert not re.search(r'File ".*/gpuwheel/\w+/\w+\.py"', ran.stderr), (
            ran.stderr
        )  # a project's own traceback is fine
        return ran
