"""Fixtures that run `gpuwheel plan` and `gpuwheel ci` in this process."""

import json
import os

import pytest
import yaml
from click.testing import CliRunner

from gpuwheel import cli
from support.projects import ROOT

PULL = ("pull_request", "refs/pull/1/merge")
PIPELINES = {path.parent.name: path.read_text() for path in sorted(ROOT.glob("examples/pipelines/*/gpuwheel.toml"))}


@pytest.fixture(autouse=True)
def outside_ci(tmp_path, monkeypatch):
    """No test may take the run of CI that it is in for its own."""
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ask(tmp_path):
    def ask(settings, *arguments, env=None):
        """The command's JSON and its warnings, from this process. A GpuwheelError is raised."""
        (tmp_path / "gpuwheel.toml").write_text(settings)
        result = CliRunner().invoke(cli.gpuwheel, [*arguments, "--json"], env=env, catch_exceptions=False)
        return json.loads(result.stdout) | {"stderr": result.stderr}

    return ask


@pytest.fixture
def workflow(ask, tmp_path):
    def workflow(settings, *arguments):
        return yaml.safe_load((tmp_path / ask(settings, "ci", "github", *arguments)["path"]).read_text())

    return workflow


@pytest.fixture
def outputs(ask, tmp_path):
    def outputs(settings, event="push", ref="refs/heads/main", repository="acme/demo", **env):
        """What the first job hands to the others."""
        (file := tmp_path / "output").write_text("")
        env |= {"GITHUB_EVENT_NAME": event, "GITHUB_REF": ref, "GITHUB_REPOSITORY": repository}
        ask(settings, "ci", "plan", env=env | {"GITHUB_OUTPUT": str(file)})
        values = dict(line.split("=", 1) for line in file.read_text().splitlines())
        return {name: json.loads(value) if value.startswith("[") else value for name, value in values.items()}

    return outputs
