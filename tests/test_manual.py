"""The README and the docs are held to the product: samples load, links lead somewhere, commands run."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
from jsonschema import validate
from support.files import write_files
from support.projects import PROJECTS, ROOT, TOOLS, install

from gpuwheel import cli
from gpuwheel.core.versions import Python
from gpuwheel.settings.loader import load_settings

PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}
README, TUTORIAL = PAGES[ROOT / "README.md"], PAGES[ROOT / "docs/guides/tutorial.md"]
SAMPLES = [
    pytest.param(sample, id=f"{path.stem}-{number}")
    for path, text in PAGES.items()
    for number, sample in enumerate(re.findall(r"```toml\n(.*?)```", text, re.DOTALL))
    if "[build-system]" not in sample
]


def commands_in(text):
    return re.findall(r"(?m)^    (\S.*)", re.sub(r"(?s)```.*?```", "", text))


def run(commands, folder, *programs):
    path = os.pathsep.join(map(str, (*programs, Path(sys.executable).parent, os.environ["PATH"])))
    env = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    env |= {"PATH": path, "GPUWHEEL_CACHE_DIR": str(folder.parent / "cache")}
    for command in commands:
        done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        yield done.stdout


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_settings_sample_loads_and_fits_the_schema(sample, tmp_path):
    (tmp_path / "gpuwheel.toml").write_text(sample)
    assert load_settings(tmp_path / "gpuwheel.toml") != load_settings(None)
    document = tomllib.loads(sample)
    validate(
        document.get("tool", {}).get("gpuwheel", document), json.loads((ROOT / "docs/gpuwheel.schema.json").read_text())
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_every_flag_belongs_to_its_command(page):
    for line in re.findall(r"(?m)(?:^ {4}(?:\$ )?|^|`)gpuwheel ([a-z]+(?: [^`\n]*)?)(?:`|$)", PAGES[page]):
        words = re.split(r" -- | #", line)[0].split()
        command, context = cli.gpuwheel, click.Context(cli.gpuwheel)
        while isinstance(command, click.Group) and words:
            command = command.get_command(context, words.pop(0))
        flags = {word.strip("[]").partition("=")[0] for word in words if word.lstrip("[").startswith("--")}
        assert flags <= {flag for parameter in getattr(command, "params", ()) for flag in parameter.opts}, line


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_every_link_leads_somewhere_and_every_page_is_listed(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(path, ""))
        assert anchor in {"", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)}, anchor
    assert page.name == "README.md" or f"({page.relative_to(ROOT).as_posix()})" in README.partition("## Manual")[2]


def test_the_doctors_page_has_every_kind():
    sources = "".join(path.read_text() for path in ROOT.glob("src/gpuwheel/doctor/*.py"))
    kinds = set(re.findall(r'Diagnosis\(\s*"([\w-]+)"', sources))
    table = PAGES[ROOT / "docs/guides/doctor.md"].partition("## What it finds")[2].partition("\n## ")[0]
    assert kinds == {kind for row in re.findall(r"(?m)^\| (`.*?) \|", table) for kind in re.findall(r"`(.*?)`", row)}


@pytest.mark.compiler
def test_the_tutorial(tmp_path):
    files = dict(re.findall(r"(?ms)^`([\w./]+)`\n\n```\w+\n(.*?)```", TUTORIAL))
    folder = write_files(tmp_path / "squares", files)
    printed = list(run(commands_in(TUTORIAL), folder, TOOLS.python(Python(12)).executable.parent))
    assert "The wheel that fits is squares-1.0+cu130-cp312" in printed[-2]
    assert (folder / ".github/workflows/gpuwheel.yml").exists()


@pytest.mark.slow
def test_the_readmes_commands(tmp_path):
    """The first two in a copy of this repository, and the rest with that gpuwheel, in a project without settings."""
    installing, example, *commands = commands_in(README)
    clone = shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "wheelhouse"))
    programs = install(tmp_path / "tool", "pip").parent
    list(run([installing], clone, programs))
    project = shutil.copytree(PROJECTS / "tiny", tmp_path / "project", ignore=shutil.ignore_patterns("gpuwheel.toml"))
    install(project / ".venv", "torch==2.11.0")
    list(run([example], clone, programs))
    printed = list(run(commands, project, programs))
    assert len(list(clone.glob("wheelhouse/rmsnorm-*.whl"))) == 3
    assert len(list(project.glob("wheelhouse/torchsort-*.whl"))) == 3
    assert len(list(project.glob("wheelhouse/tiny-*.whl"))) == 10
    assert "No fault found in torch 2.11.0." in printed[-1]
