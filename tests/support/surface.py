"""Lists what users can rely on: commands, flags, keys, exit statuses and JSON fields, one on each line.

To record a release: PYTHONPATH=tests python -m support.surface > tests/surface/COMMIT.txt
"""

import json
import sys
import tempfile
from pathlib import Path

import click

from gpuwheel import cli
from support.cli import Gpuwheel
from support.files import write_files
from support.projects import install, tiny

SETTINGS = """
environment.LDFLAGS = "-Wl,-z,execstack"
waive = "executable-stack"
exclude = [{ python = "3.13" }]
profiles.strict.waive = []
[[suites]]
name = "about"
command = "python -c 'import tiny' {word}"
matrix = { word = ["a"] }
gpu = false
[[tasks]]
name = "nothing"
run = "true"
[[publish]]
to = "index"
url = "../index"
"""

# In order, since each uses what the ones before it have made.
RUNS = [
    "init --dry-run",
    "plan --python=3.12,3.13",
    "plan --python=snake",
    "build --explain",
    "build --profile=strict --out=../refused",
    "build --time-limit=0.01s --out=../stopped",
    "exec -- true",
    "exec --task=nothing",
    "exec -- false",
    "inspect WHEEL",
    "check wheelhouse",
    "check wheelhouse --profile=strict --gpu=7.0",
    "check ../broken-1-py3-none-any.whl",
    "publish",
    "test",
    "publish --dry-run",
    "release",
    "publish --yank=1.0",
    "ci github",
    "ci github --check --profile=strict",
    "ci plan",
    "doctor tiny --interpreter=../env --gpu=7.0 --driver=580 --index=wheelhouse",
    "cache info",
    "cache prune",
]


def flags(command=cli.gpuwheel, path="gpuwheel"):
    yield f"command {path}"
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            yield f"argument {path}: one"
            if parameter.nargs == -1:
                yield f"argument {path}: many"
            continue
        for flag in parameter.opts:
            yield f"flag {path} {flag}{'' if parameter.is_flag else ' VALUE'}"
            if parameter.multiple:
                yield f"flag {path} {flag} can be repeated"
            if parameter.envvar:
                yield f"flag {path} {flag} is read from {parameter.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{path} {name}")


def keys(schema, path=""):
    for name, member in schema.get("properties", {}).items():
        yield f"key {path}{name}"
        yield from keys(member, f"{path}{name}.")
    for choice in schema.get("enum", ()):
        yield f"key {path.removesuffix('.')} = {choice}"
    for member in (schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())):
        if isinstance(member, dict):
            yield from keys(member, path)


def fields(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    elif isinstance(value, dict):
        for name, member in value.items():
            yield f"{path}.{name}"
            if name not in ("libraries", "misfits", "tools"):  # their keys are data
                yield from fields(member, f"{path}.{name}")


def declared(gpuwheel):
    return {*flags(), *keys(gpuwheel("schema").json)}


def results(gpuwheel):
    project = tiny(gpuwheel.folder / "project", SETTINGS)
    write_files(gpuwheel.folder, {"broken-1-py3-none-any.whl": "no zip"})
    lines = set()
    for run in RUNS:
        wheel = next(project.glob("wheelhouse/*.whl"), "")
        if run.startswith("doctor"):
            install(gpuwheel.folder / "env", wheel)
        words = run.replace("WHEEL", str(wheel)).split()
        words.insert(words.index("--") if "--" in words else len(words), "--json")
        with gpuwheel.start(*words, cwd=project) as process:
            stdout, stderr = process.communicate()
        assert stdout, stderr
        lines.add(f"status {run}: {process.returncode}")
        lines |= {f"field {run}: {field}" for field in fields(json.loads(stdout))}
    return lines


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        runner = Gpuwheel(Path(folder))
        sys.stdout.writelines(f"{line}\n" for line in sorted(declared(runner) | results(runner)))
