"""Runs a workflow as GitHub would: its `run` steps for real, job by job, and stand-ins for the actions it uses."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import yaml
from uv import find_uv_bin

from gpuwheel.core.versions import Python
from gpuwheel.pipeline.folders import tools_dir
from support.projects import TOOLS

_TOKEN = re.compile(r"'[^']*'|[A-Za-z_][\w.*-]*\(?|&&|\|\||!=|==|!|[\d(), ]")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
_OUTSIDE = ("GITHUB_", "GH_", "ACTIONS_", "RUNNER_", "GPUWHEEL_", "UV_PUBLISH_", "VIRTUAL_ENV")


def _look_up(value, names):
    if not names:
        return value
    if names[0] == "*":
        return [_look_up(item, names[1:]) for item in value.values()]
    return _look_up(value.get(names[0], "") if value else "", names[1:])


def evaluate(expression, contexts):
    tokens = _TOKEN.findall(expression)
    assert "".join(tokens) == expression, expression
    python = "".join(
        f"look_up({token!r})" if re.fullmatch(r"[A-Za-z_].*[^(]", token) else _OPERATORS.get(token, token)
        for token in tokens
    )
    functions = {
        "look_up": lambda path: _look_up({path.partition(".")[0]: contexts[path.partition(".")[0]]}, path.split(".")),
        "cancelled": lambda: False,
        "contains": lambda items, item: item in items,
        "fromJSON": json.loads,
    }
    return eval(python.strip(), functions)


def fill(value, contexts):
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{ ([^}]*) \}\}", value):
        return evaluate(whole[1], contexts)
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: str(evaluate(match[1], contexts)), value)


def is_wanted(job_or_step, contexts, *, all_well):
    """Without a function that asks for the status, a condition also demands that all before it succeeded."""
    condition = job_or_step.get("if", "").removeprefix("${{ ").removesuffix(" }}")
    return (all_well or "cancelled()" in condition) and (not condition or bool(evaluate(condition, contexts)))


@dataclass
class Hub:
    """One repository on GitHub, with the cache that its runs share."""

    repository: Path
    folder: Path
    caches: dict = field(default_factory=dict)
    runs: int = 0

    def run(self, event, ref, *, name="acme/tiny", env=None):
        """`env` holds, by job, variables that win over the workflow's."""
        self.runs += 1
        github = {"event_name": event, "ref": ref, "ref_name": ref.split("/", 2)[2], "repository": name}
        run = Run(self, github | {"run_id": self.runs, "run_attempt": 1, "token": "read-only"}, env or {})
        workflow = yaml.safe_load((self.repository / ".github/workflows/gpuwheel.yml").read_text())
        assert workflow["defaults"] == {"run": {"shell": "bash"}}
        for title, job in workflow["jobs"].items():
            run.job(title, job)
        return run


@dataclass
class Run:
    hub: Hub
    github: dict
    env: dict
    jobs: dict = field(default_factory=dict)
    ancestors: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)
    logs: dict = field(default_factory=dict)  # by job, and the id of its row

    @property
    def results(self):
        return {title: job["result"] for title, job in self.jobs.items()}

    def job(self, title, job):
        needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
        self.ancestors[title] = {*needs, *(name for need in needs for name in self.ancestors[need])}
        contexts = {"github": self.github, "needs": {name: self.jobs[name] for name in needs}, "secrets": {}}
        all_well = all(self.jobs[name]["result"] == "success" for name in self.ancestors[title])
        self.jobs[title] = state = {"result": "skipped", "outputs": {}}
        if is_wanted(job, contexts, all_well=all_well):
            rows = fill(job["strategy"]["matrix"]["include"], contexts) if "strategy" in job else [{}]
            assert rows
            passed = [Machine(self, title, contexts | {"matrix": row}).work(job, state["outputs"]) for row in rows]
            state["result"] = "success" if all(passed) else "failure"

    def store(self):
        """A new folder for an artifact or a cache."""
        return self.hub.folder / "stored" / os.urandom(4).hex()


class Machine:
    def __init__(self, run, title, contexts):
        self.run, self.title = run, title
        self.name = f"{title} {contexts['matrix'].get('id', '')}".strip()
        self.workspace = run.hub.folder / str(run.hub.runs) / self.name / "work"
        self.workspace.mkdir(parents=True)
        self.temp = run.hub.folder / "temp"  # emptied, but always at one path, so that Python's bytecode is reused
        shutil.rmtree(self.temp, ignore_errors=True)
        self.temp.mkdir()
        # Never "github-hosted", for which a workflow deletes the machine's SDKs.
        runner = {"temp": str(self.temp), "os": "Linux", "environment": "self-hosted"}
        self.contexts = contexts | {"runner": runner, "steps": {}}
        self.path = [str(TOOLS.python(Python.parse("3.12")).executable.parent), os.defpath]
        run.logs[self.name] = ""

    def work(self, job, outputs):
        all_well = True
        for step in job["steps"]:
            if not is_wanted(step, self.contexts, all_well=all_well):
                continue
            if "run" in step:
                all_well &= self._script(step)
            else:
                inputs = {name.replace("-", "_"): fill(v, self.contexts) for name, v in step["with"].items()}
                getattr(self, re.sub(r"\W", "_", step["uses"].partition("@")[0].partition("/")[2]))(**inputs)
        outputs |= {name: fill(value, self.contexts) for name, value in job.get("outputs", {}).items()}
        return all_well

    def _script(self, step):
        files = {name: self.workspace.with_name(name) for name in ("GITHUB_OUTPUT", "GITHUB_PATH")}
        for file in files.values():
            file.write_text("")
        env = {name: value for name, value in os.environ.items() if not name.startswith(_OUTSIDE)}
        env |= {f"GITHUB_{name.upper()}": value for name, value in self.run.github.items() if name != "token"}
        env |= files | {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": self.temp, "PATH": os.pathsep.join(self.path)}
        env |= {"GPUWHEEL_TOOLS_DIR": tools_dir(), "GPUWHEEL_CACHE_DIR": self.workspace.with_name("own-cache")}
        env |= {"PYTHONPYCACHEPREFIX": self.run.hub.folder / "bytecode", "UV_PYTHON_DOWNLOADS": "never"}
        env |= {name: fill(value, self.contexts) for name, value in step.get("env", {}).items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", fill(step["run"], self.contexts)],
            cwd=self.workspace,
            env={name: str(value) for name, value in (env | self.run.env.get(self.title, {})).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.run.logs[self.name] += done.stdout
        self.path[:0] = files["GITHUB_PATH"].read_text().splitlines()
        lines = files["GITHUB_OUTPUT"].read_text().splitlines()
        self.contexts["steps"][step.get("id")] = {"outputs": dict(line.split("=", 1) for line in lines)}
        return done.returncode == 0

    def setup_uv(self, **_):
        (folder := self.temp / "uv").mkdir()
        (folder / "uv").symlink_to(find_uv_bin())
        self.path.insert(0, str(folder))

    def checkout(self, **_):
        shutil.copytree(self.run.hub.repository, self.workspace, dirs_exist_ok=True)

    def upload_artifact(self, name, path, **_):
        assert name not in self.run.artifacts
        path, *left_out = (self.workspace / line.removeprefix("!") for line in path.splitlines())
        root = path if path.is_dir() else path.parent
        files = root.rglob("*") if path.is_dir() else root.glob(path.name)
        if found := [file for file in files if file.is_file() and not any(map(file.is_relative_to, left_out))]:
            self.run.artifacts[name] = store = self.run.store()
            _copy(found, root, store)

    def download_artifact(self, pattern, path, merge_multiple):
        assert merge_multiple
        start, _, choices = pattern.removesuffix("}").partition("{")
        for name, store in self.run.artifacts.items():
            if any(fnmatchcase(name, start + choice) for choice in choices.split(",")):
                _copy([file for file in store.rglob("*") if file.is_file()], store, self.workspace / path)

    def cache_save(self, path, key):
        assert key not in self.run.hub.caches
        if Path(path).is_dir():
            self.run.hub.caches[key] = shutil.copytree(path, self.run.store())

    def cache_restore(self, path, key, restore_keys):
        assert key.startswith(restore_keys)
        if found := [store for name, store in self.run.hub.caches.items() if name.startswith(restore_keys)]:
            shutil.copytree(found[-1], path)


def _copy(files, root, target):
    """Modes are lost. Two artifacts with one file are a fault: GitHub writes both at once, and mixes their bytes."""
    for file in files:
        copied = target / file.relative_to(root)
        assert not copied.exists(), copied
        copied.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copied)
