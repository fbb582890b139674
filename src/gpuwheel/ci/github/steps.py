"""The steps of a workflow.

Text from the settings is always the value of a variable, and never part of a script.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from gpuwheel.ci.github.site import Site
from gpuwheel.ci.jobs import PYTHON
from gpuwheel.settings.ci import CiSettings

Data = dict[str, Any]

# Each action is pinned to a commit, which is given with the release that it belongs to.
ACTIONS = {
    "actions/cache": ("55cc8345863c7cc4c66a329aec7e433d2d1c52a9", "v6.1.0"),
    "actions/checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "actions/download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
    "actions/upload-artifact": ("043fb46d1a93c77aae656e7c1c64a875d1fc6a0a", "v7.0.1"),
    "astral-sh/setup-uv": ("20cfd1bf945f4377ade1205e4dbc17946fc9a30d", "v10.0.1"),
}
TEMP = "${{ runner.temp }}"
CACHE = f"{TEMP}/cache"
_SDKS = (
    "/usr/share/dotnet /usr/share/swift /usr/local/lib/android /usr/local/.ghcup "
    "/opt/hostedtoolcache/CodeQL"
)
# Git on Windows refuses paths of over 260 characters, which CUTLASS has.
# On other systems this setting does nothing.
_LONG_PATHS = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "core.longpaths",
    "GIT_CONFIG_VALUE_0": "true",
}


def expression(text: str) -> str:
    """Return `text` as a ${{ … }} expression."""
    return "${{ " + text + " }}"


def _without_blanks(data: Data) -> Data:
    return {name: value for name, value in data.items() if value}


def action(name: str, title: str, inputs: Data, when: str = "") -> Data:
    """Return a step that uses one of ACTIONS, or a subfolder of one."""
    repository = "/".join(name.split("/")[:2])
    commit, _ = ACTIONS[repository]
    return _without_blanks({"name": title, "if": when, "uses": f"{name}@{commit}", "with": inputs})


def script(
    title: str, text: str, env: Mapping[str, str], *, when: str = "", step_id: str = ""
) -> Data:
    """Return a step that runs `text` with bash."""
    step = {"name": title, "id": step_id, "if": when, "env": dict(env), "run": text}
    return _without_blanks(step)


def gpuwheel(command: str, site: Site, flags: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return a command line and the variables that hold its values. Empty flags are left out."""
    words = ["gpuwheel", command]
    env = {}
    given = _without_blanks({"source": site.source, "config": site.config, **flags})
    for flag, value in given.items():
        variable = flag.upper().replace("-", "_")
        env[variable] = value
        if flag == "source" and not command.startswith(("test", "publish")):
            words.append(f'"${variable}"')
        else:
            words.append(f'--{flag}="${variable}"')
    return " ".join(words), env


def install(origin: str, extras: Collection[str] = ()) -> list[Data]:
    """Return the steps that install gpuwheel.

    They go before the checkout, so that no file of the project can change what is installed.
    """
    name = f"gpuwheel[{','.join(extras)}]" if extras else "gpuwheel"
    requirement = f"{name} @ {origin}" if "://" in origin else f"{name}=={origin}"
    env = {
        "REQUIREMENT": requirement,
        "UV_TOOL_DIR": f"{TEMP}/tools",
        "UV_TOOL_BIN_DIR": f"{TEMP}/bin",
    }
    text = (
        f'uv tool install --python {PYTHON} "$REQUIREMENT"\n'
        'echo "$UV_TOOL_BIN_DIR" >> "$GITHUB_PATH"\n'
    )
    uv_inputs = {"enable-cache": False, "ignore-empty-workdir": True}
    return [
        action("astral-sh/setup-uv", "Install uv", uv_inputs),
        script("Install gpuwheel", text, env),
    ]


def checkout(*, submodules: bool, history: bool = False) -> Data:
    """Return the step that checks out the repository, and leaves no token in it."""
    inputs: Data = {"persist-credentials": False}
    if submodules:
        inputs["submodules"] = "recursive"
    if history:
        inputs["fetch-depth"] = 0
    return action("actions/checkout", "Check out", inputs) | {"env": dict(_LONG_PATHS)}


def free_disk(ci: CiSettings) -> Iterator[Data]:
    """Yield the step that deletes a hosted runner's SDKs, if the settings ask for it."""
    if ci.free_disk:
        when = "runner.environment == 'github-hosted' && runner.os == 'Linux'"
        yield script("Free disk space", f"sudo rm -rf {_SDKS}", {}, when=when)


def preparation(
    ci: CiSettings, stage: str, origin: str, extras: Collection[str] = ()
) -> Iterator[Data]:
    """Yield the first steps of a job that runs the project's code, ending with [[ci.steps]]."""
    yield from free_disk(ci)
    yield from install(origin, extras)
    yield checkout(submodules=ci.submodules, history=ci.full_history)
    for number, step in enumerate(ci.steps, 1):
        if stage in step.before:
            when = f"contains(matrix.steps, {number})" if step.select else ""
            data: Data = {"name": step.name, "if": when, "run": step.run, "uses": step.uses}
            data["with"] = dict(step.inputs)
            yield with_timeout(_without_blanks(data), step.timeout)


def upload(title: str, name: str, path: str, *, when: str = "", days: int = 0) -> Data:
    """Return a step that uploads `path` as an artifact.

    It overwrites, since a job that is run again finds the artifact of its first attempt.
    """
    inputs = {
        "name": name,
        "path": path,
        "overwrite": True,
        "if-no-files-found": "ignore",
        "retention-days": days,
    }
    return action("actions/upload-artifact", title, _without_blanks(inputs), when)


def download(title: str, pattern: str, path: str) -> Data:
    """Return a step that downloads every artifact that matches `pattern` into one folder."""
    inputs = {"pattern": pattern, "path": path, "merge-multiple": True}
    return action("actions/download-artifact", title, inputs)


def minutes(seconds: float) -> int:
    return math.ceil(seconds / 60)


def with_timeout(step: Data, seconds: float | None) -> Data:
    if seconds is None:
        return step
    return step | {"timeout-minutes": minutes(seconds)}


def time_limit(ci: CiSettings) -> str:
    """Return the --time-limit at which a build must stop itself, before GitHub kills it.

    The job needs time for its other steps too. The step only needs time to report.
    """
    seconds = int(ci.timeout - min(ci.timeout / 10, 1800))
    if ci.step_timeout:
        seconds = min(seconds, int(ci.step_timeout - min(ci.step_timeout / 10, 120)))
    if seconds >= 600:
        return f"{seconds // 60}m"
    return f"{seconds}s"
