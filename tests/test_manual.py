"""The manual matches the product: its samples load, its links work, and its commands run."""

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

PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {path: path.read_text(encoding="utf-8") for path in PATHS}
README = PAGES[ROOT / "README.md"]
TUTORIAL = PAGES[ROOT / "docs/guides/tutorial.md"]


def blocks_in(text, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def settings_samples():
    for path, text in PAGES.items():
        for number, sample in enumerate(blocks_in(text, "toml")):
            if "[build-system]" not in sample:
                yield pytest.param(sample, id=f"{path.stem}-{number}")


def transcripts_in(text):
    """Yield each command of the `console` blocks, with the output that is shown below it."""
    for block in blocks_in(text, "console"):
        for transcript in re.split(r"(?m)^\$ ", block)[1:]:
            command, _, shown = transcript.partition("\n")
            yield command, shown


def plans_of_examples():
    for path, text in PAGES.items():
        for number, (command, shown) in enumerate(transcripts_in(text)):
            if command.startswith("gpuwheel plan examples/"):
                yield pytest.param(command, shown, id=f"{path.stem}-{number}")


def run(command, folder, programs, status=0):
    """Run a shell command with `programs` first on PATH, and return its stdout and stderr."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    env["PATH"] = os.pathsep.join([str(programs), str(Path(sys.executable).parent), env["PATH"]])
    env["GPUWHEEL_CACHE_DIR"] = str(folder.parent / "cache")
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    printed = done.stdout + done.stderr
    assert done.returncode == status, f"{command}\n{printed}"
    return printed


def assert_is_printed(shown, printed):
    """Check that each line in the manual was printed. `...` stands for any text."""
    for line in shown.splitlines():
        pattern = ".*".join(re.escape(part) for part in line.split("..."))
        assert re.search(rf"(?m)^{pattern}$", printed), f"{line}\nis not in\n{printed}"


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("sample", list(settings_samples()))
def test_every_settings_sample_loads_and_fits_the_schema(sample, tmp_path):
    (tmp_path / "gpuwheel.toml").write_text(sample)
    assert load_settings(tmp_path / "gpuwheel.toml") != load_settings(None)
    document = tomllib.loads(sample)
    schema = json.loads((ROOT / "docs/gpuwheel.schema.json").read_text())
    validate(document.get("tool", {}).get("gpuwheel", document), schema)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_every_flag_belongs_to_its_command(page):
    command_line = r"(?m)(?:^(?: {4})?(?:\$ )?|`)gpuwheel ([a-z]+(?: [^`\n]*)?)(?:`|$)"
    for line in re.findall(command_line, PAGES[page]):
        words = re.split(r" -- | #", line)[0].split()
        command, context = cli.gpuwheel, click.Context(cli.gpuwheel)
        while isinstance(command, click.Group) and words:
            command = command.get_command(context, words.pop(0))
        known = set()
        for parameter in getattr(command, "params", ()):
            known.update(parameter.opts)
        for word in words:
            flag = word.strip("[]").partition("=")[0]
            assert flag in known or not flag.startswith("--"), line


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_every_link_leads_somewhere_and_every_page_is_listed(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(path, ""))
            assert anchor in map(anchor_of, headings), f"{target}#{anchor}"
    if page.name != "README.md":
        assert f"({page.relative_to(ROOT).as_posix()})" in README.partition("## Manual")[2]


def test_every_page_that_the_source_names_exists():
    named = set()
    for path in ROOT.glob("src/**/*.py"):
        named.update(re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8")))
    assert named
    assert [name for name in named if ROOT / name not in PAGES] == []


def test_the_doctors_page_has_every_kind():
    sources = "".join(path.read_text() for path in ROOT.glob("src/gpuwheel/doctor/**/*.py"))
    kinds = set(re.findall(r'Diagnosis\(\s*"([\w-]+)"', sources))
    page = PAGES[ROOT / "docs/guides/doctor.md"]
    table = page.partition("## What it finds")[2].partition("\n## ")[0]
    first_column = " ".join(re.findall(r"(?m)^\| (`.*?) \|", table))
    assert kinds == set(re.findall(r"`(.*?)`", first_column))


@pytest.mark.parametrize(("command", "shown"), list(plans_of_examples()))
def test_the_plans_of_the_examples_print_what_is_shown(command, shown, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "clone/examples")
    status = 2 if shown.startswith("error:") else 0
    assert_is_printed(shown, run(command, tmp_path / "clone", Path(sys.executable).parent, status))


@pytest.mark.compiler
def test_the_tutorial(tmp_path):
    files = dict(re.findall(r"(?ms)^`([\w./]+)`\n\n```\w+\n(.*?)```", TUTORIAL))
    folder = write_files(tmp_path / "squares", files)
    programs = TOOLS.python(Python(12)).executable.parent
    for command, shown in transcripts_in(TUTORIAL):
        printed = run(command, folder, programs)
        if command != "gpuwheel build":  # Its table has times, which vary.
            assert_is_printed(shown, printed)
    assert len(list(folder.glob("site/cu130/squares/*.whl"))) == 2
    assert (folder / ".github/workflows/gpuwheel.yml").exists()


@pytest.mark.slow
def test_the_readmes_commands(tmp_path):
    """The first two run in a copy of this repository, and the rest in a new project."""
    installing, example, *commands = re.findall(r"(?m)^    (\S.*)", README)
    leftovers = shutil.ignore_patterns(".*", "wheelhouse")
    clone = shutil.copytree(ROOT, tmp_path / "clone", ignore=leftovers)
    programs = install(tmp_path / "tool", "pip").parent
    run(installing, clone, programs)
    settings = shutil.ignore_patterns("gpuwheel.toml")
    project = shutil.copytree(PROJECTS / "tiny", tmp_path / "project", ignore=settings)
    install(project / ".venv", "torch==2.11.0")
    run(example, clone, programs)
    printed = [run(command, project, programs) for command in commands]
    assert len(list(clone.glob("wheelhouse/rmsnorm-*.whl"))) == 3
    assert len(list(project.glob("wheelhouse/torchsort-*.whl"))) == 3
    assert len(list(project.glob("wheelhouse/tiny-*.whl"))) == 10
    assert "No fault found in torch 2.11.0." in printed[-1]
