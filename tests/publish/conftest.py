import os
import signal
import sys

import pytest
from support.cli import Ran
from support.github import TOKEN, fake_github
from support.publishing import listening

from gpuwheel import cli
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
def run(capsys, monkeypatch):
    """The command line in this process, which spares each call a second of imports."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gpuwheel", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        ran = Ran(ended.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran.stdout + ran.stderr
        return ran

    return run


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
