import os
import sys

import pytest
from support.github import TOKEN, fake_github
from support.publishing import listening

from gpuwheel.net import retry

_OUTSIDE = ("GITHUB_", "GH_", "UV_PUBLISH_", "ACTIONS_", "GITLAB_CI", "BUILDKITE", "CIRCLECI")


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    """No test may find the credentials, or the repository, of the CI that runs it."""
    for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GPUWHEEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.001)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def configure(tmp_path):
    return (tmp_path / "gpuwheel.toml").write_text


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_PUBLISH_TOKEN", "pypi-secret\n")
    (tmp_path / "served").mkdir()
    argv = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "--disable-fallback", "-a", ".", "-P", "."]
    with listening(lambda port: [*argv, "-p", str(port), "served"]) as url:
        yield url


@pytest.fixture
def github(monkeypatch):
    with fake_github() as fake:
        monkeypatch.setenv("GITHUB_API_URL", fake.url)
        monkeypatch.setenv("GITHUB_REPOSITORY", "acme/demo")
        monkeypatch.setenv("GH_TOKEN", TOKEN)
        yield fake
