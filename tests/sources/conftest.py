import os
import subprocess

import pytest
from support.files import write_files

from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.uv import Uv
from gpuwheel.sources.fetch import fetch
from gpuwheel.sources.location import parse_location


@pytest.fixture
def fetched(tmp_path):
    return lambda text: fetch(parse_location(text, tmp_path), tmp_path / "scratch", Uv(LocalHost(), tmp_path / "uv"))


@pytest.fixture
def git(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):  # set when the tests run in a git hook
        monkeypatch.delenv(name, raising=False)
    options = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]

    def git(folder, *arguments):
        argv = ["git", *options, *arguments]
        return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()

    return git


@pytest.fixture
def commit(git):
    def commit(folder, files):
        git(write_files(folder, files), "init", "--initial-branch=main")
        git(folder, "add", ".")
        git(folder, "commit", "--message=change")
        return git(folder, "rev-parse", "HEAD")

    return commit
