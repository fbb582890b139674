"""What must hold for every example in examples/pipelines."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
import tomlkit
from jsonschema import validate
from support.ci import PIPELINES
from support.fleet import package
from support.projects import ROOT, TOOLS, output_of

from gpuwheel.toolchain.conda.install import install_packages

EVERY_FEATURE = """
python = "3.12"
cuda = "13.0"
platforms = ["linux_x86_64", "linux_aarch64", "win_amd64"]
profiles.pr.reduce = "cover"
tasks = [{ name = "a", run = "make" }]
suites = [{ name = "a", command = "a", runner = "modal" }]
publish = [{ to = "pypi" }, { to = "github" }, { to = "index", url = "s3://b" }]
[ci]
parts = 3
follow-ups = 2
schedule = "30 2 * * *"
cancel = "never"
cache = "always"
environment = "release"
free-disk = true
step-timeout = "1h"
test-step-timeout = "10m"
[[ci.steps]]
uses = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1"
inputs = { repository = "acme/data", path = "data", persist-credentials = false }
before = ["build", "test"]
timeout = "5m"
select = { platform = "linux_*" }
"""
COMBINED = 'torch = ["2.10", "2.11"]\ncombine = true' + EVERY_FEATURE


@pytest.mark.parametrize(
    ("name", "profile", "count"),
    [
        ("llmq", "", 2),
        ("flexflow", "", 2),
        ("scalellm", "", 1),
        ("flash-attention", "", 1),
        ("flash-attention", "full", 74),
        ("xformers", "", 20),
        ("xformers", "pr", 5),
    ],
)
def test_each_plans_its_cells_with_no_warning(ask, name, profile, count):
    plan = ask(PIPELINES[name], "plan", f"--profile={profile}")
    assert (len(plan["cells"]), plan["stderr"]) == (count, "")
    # Without `install`, a warning would depend on whether this checkout has been pushed.
    settings = tomllib.loads(PIPELINES[name])
    settings.setdefault("ci", {})["install"] = f"git+https://example.org/gpuwheel@{'0' * 40}"
    assert ask(tomlkit.dumps(settings), "ci", "github", f"--profile={profile}")["stderr"] == ""
    validate(tomllib.loads(PIPELINES[name]), json.loads((ROOT / "docs/gpuwheel.schema.json").read_text()))


@pytest.mark.network
def test_actionlint_and_zizmor_find_nothing(ask, tmp_path):
    specs = ["actionlint", "shellcheck"]
    tools = TOOLS.store.provide("actionlint", specs, lambda folder: install_packages(TOOLS.store, folder, specs)).folder
    texts = PIPELINES | {"every-feature": EVERY_FEATURE, "combined": COMBINED}
    texts["combined-fleet"] = f'packages = ["{package(tmp_path, "ops", before="import torch").name}"]\n{COMBINED}'
    files = [ask(text, "ci", "github", f"--out=.github/workflows/{name}.yml")["path"] for name, text in texts.items()]
    assert len(files) == 8
    assert output_of(tools / "bin/actionlint", f"-shellcheck={tools / 'bin/shellcheck'}", *files) == ""
    assert json.loads(output_of(Path(sys.executable).with_name("zizmor"), "--offline", "--format=json", *files)) == []
