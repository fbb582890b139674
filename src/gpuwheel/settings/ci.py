"""The model of the [ci] table."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from gpuwheel.core.units import parse_duration
from gpuwheel.settings import kinds
from gpuwheel.settings.conditions import OWNER_AND_NAME, PATTERNS
from gpuwheel.settings.keys import Item, items, key
from gpuwheel.settings.kinds import Kind
from gpuwheel.settings.selector import Selector

MAX_FOLLOW_UPS = 10
_LONGEST_JOB = 5 * 24 * 3600  # This is the limit on a self-hosted runner.
_LONGEST_STEP = 6 * 3600  # This is the limit on any runner.
_LONGEST_SCRIPT = 21_000


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    """Return a reader of text that must match `pattern`."""

    def read(text: str) -> str:
        if not re.fullmatch(pattern, kinds.literal(text), re.ASCII):
            raise ValueError(f"expected {expected}, not {text!r}")
        return text

    return read


def _pull_requests(value: object) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    return tuple(PATTERNS.read(value))


def _lines(value: object) -> str:
    """Read text of several lines, each of which a workflow can hold as it is."""
    lines = kinds.as_word(value).replace("\r\n", "\n").split("\n")
    return "\n".join(kinds.literal(line) for line in lines)


def _inputs(value: object) -> dict[str, str]:
    read_name = _matching(r"[A-Za-z_][\w-]*", "an input's name")
    return {read_name(name): _lines(text) for name, text in kinds.as_table(value).items()}


def _timeout(text: str) -> float:
    seconds = parse_duration(text)
    if not 60 <= seconds <= _LONGEST_JOB:
        raise ValueError(f"a job may take from 1m to 120h, not {text!r}")
    return seconds


def _step_timeout(text: str) -> float:
    seconds = parse_duration(text)
    if not 60 <= seconds <= _LONGEST_STEP:
        raise ValueError(f"a step may take from 1m to 6h, not {text!r}")
    return seconds


def _size(text: str) -> str:
    """Read a size as --cache-size does, and spell it in one way for the workflow."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([KMGT])(?:I?B)?", text.strip().upper())
    if not match or float(match[1]) == 0:
        raise ValueError(f"expected a size such as 4G or 500M, not {text!r}")
    return match[1] + match[2]


_read_action = _matching(r"[\w.-]+/[\w./-]+@[0-9a-f]{40}", "OWNER/NAME@COMMIT, with all 40 digits")
_read_cron = _matching(r"[\w*/,-]+( [\w*/,-]+){4}", "a line such as '30 2 * * *'")
_read_secret = _matching(r"[A-Z_][A-Z0-9_]*", "the upper-case name of a secret")
_read_install = _matching(
    r"\d[\w.!+]*|(git\+)?(https|file)://[^\s;]+", "a version, or an address such as git+https://…"
)

_TIME = kinds.text_as("time", _timeout)
_STEP_TIME = kinds.text_as("time", _step_timeout)
_STAGE = kinds.choice("build", "task", "test")


@dataclass(frozen=True)
class WorkflowStep(Item):
    """One [[ci.steps]] table: a step of the project's own, which runs after the checkout."""

    name: str = key(kinds.text_as("text", kinds.literal), "", "Its title.")
    run: str = key(
        Kind("script", _lines, {"type": "string"}), "", "Run by bash, at the top of the repository."
    )
    uses: str = key(
        kinds.text_as("action", _read_action),
        "",
        "In place of `run`: an action, pinned by its commit.",
    )
    inputs: Mapping[str, str] = key(
        Kind("table", _inputs, {"type": "object"}), {}, "The action's `with`."
    )
    before: tuple[str, ...] = key(
        kinds.not_empty(kinds.list_of(f"{_STAGE.name}, or several", _STAGE)),
        ("build", "task"),
        "The jobs that run it, after the checkout. Default: `build` and `task`.",
    )
    select: Selector | None = key(kinds.SELECTOR, None, "Only the jobs that have such a cell.")
    timeout: float | None = key(_STEP_TIME, None, "For this step. Default: only the job's limit.")

    def problems(self) -> Iterator[tuple[str, str]]:
        if bool(self.run.strip()) == bool(self.uses):
            yield "run", "a step needs either `run` or `uses`"
        if self.inputs and not self.uses:
            yield "inputs", "only an action has `inputs`"
        if len(self.run) > _LONGEST_SCRIPT:
            yield "run", f"GitHub takes {_LONGEST_SCRIPT:,} characters; move the script to a file"


@dataclass(frozen=True)
class CiSettings(Item):
    """The [ci] table, which shapes the generated workflow."""

    branches: tuple[str, ...] = key(
        PATTERNS, ("main", "master"), "Run on pushes to these. Default: `main` and `master`."
    )
    tags: tuple[str, ...] = key(PATTERNS, ("v*",), "Run on pushes of these. Default: `v*`.")
    pull_requests: bool | tuple[str, ...] = key(
        Kind(
            "boolean or filter patterns",
            _pull_requests,
            {"anyOf": [kinds.BOOLEAN.schema, PATTERNS.schema]},
        ),
        True,
        "Run on pull requests, or on those to these branches. Default: `true`.",
    )
    paths: tuple[str, ...] = key(
        PATTERNS, (), "A pull request, or a push to a branch, must touch one of these."
    )
    pull_request_paths: tuple[str, ...] | None = key(
        PATTERNS, None, "In place of `paths`, for pull requests."
    )
    schedule: tuple[str, ...] = key(
        kinds.list_of("cron lines", kinds.text_as("cron", _read_cron)),
        (),
        "Also run at these times, in UTC.",
    )
    manual: bool = key(kinds.BOOLEAN, True, "It can be started by hand. Default: `true`.")
    repository: str | None = key(
        OWNER_AND_NAME, None, "In any other repository, only pull requests do anything."
    )
    cancel: Literal["pull-requests", "all", "never"] = key(
        kinds.choice("pull-requests", "all", "never"),
        "pull-requests",
        "Which runs a newer one for the same ref cancels. Default: `pull-requests`.",
    )
    pull_request_profile: str | None = key(
        kinds.LITERAL_NAME,
        None,
        'The profile of pull requests; `""` for that of other runs. Default: `pr`, if there is '
        "one.",
    )
    submodules: bool = key(kinds.BOOLEAN, False, "Check out submodules, recursively.")
    full_history: bool = key(
        kinds.BOOLEAN, False, "Check out every commit and tag, for a version that comes from git."
    )
    free_disk: bool = key(
        kinds.BOOLEAN, False, "First delete the SDKs that fill GitHub's own Linux runners."
    )
    steps: tuple[WorkflowStep, ...] = key(items(WorkflowStep), (), "The project's own steps.")
    timeout: float = key(_TIME, 6 * 3600, "For each job that builds or runs a task. Default: `6h`.")
    test_timeout: float = key(_TIME, 6 * 3600, "For each job that tests. Default: `6h`.")
    step_timeout: float | None = key(
        _STEP_TIME, None, "For the one step of a job that builds or runs the task. Default: none."
    )
    test_step_timeout: float | None = key(
        _STEP_TIME, None, "For the one step that installs the wheels and tests them. Default: none."
    )
    parts: int = key(
        kinds.POSITIVE,
        1,
        "How many jobs share the compiling of each build, before one more links it. Default: 1, "
        "which needs no more jobs.",
    )
    follow_ups: int = key(
        kinds.COUNT,
        0,
        "How many more jobs may go on with a build that ran out of time. Default: 0.",
    )
    max_jobs: int | None = key(
        kinds.POSITIVE,
        None,
        "The most jobs that the cells are divided among.",
    )
    cache: Literal["safe", "always", "never"] = key(
        kinds.choice("safe", "always", "never"),
        "safe",
        "Keep compile steps in GitHub's cache. With `safe` (default), a run that publishes "
        "restores none.",
    )
    cache_size: str = key(
        kinds.text_as("size", _size),
        "4G",
        "The most that one job keeps there, or hands to its follow-up. Default: `4G`.",
    )
    runs_on: tuple[str, ...] = key(
        kinds.LABELS, (), "The runner that plans and publishes. Default: GitHub's."
    )
    environment: str = key(
        kinds.LITERAL_NAME,
        "",
        "The deployment environment of the job that publishes.",
    )
    publish_secrets: tuple[str, ...] = key(
        kinds.list_of("names", kinds.text_as("name", _read_secret)),
        (),
        "More secrets for that job, as variables of the same name, such as `AWS_ENDPOINT_URL`.",
    )
    install: str = key(
        kinds.text_as("version or address", _read_install),
        "",
        "The gpuwheel that the jobs install. Default: the one that wrote the workflow, from where "
        "that came.",
    )

    def problems(self) -> Iterator[tuple[str, str]]:
        if not (self.branches or self.tags or self.pull_requests or self.schedule or self.manual):
            yield "manual", "nothing would start the workflow"
        if self.follow_ups > MAX_FOLLOW_UPS:
            yield "follow_ups", f"the limit is {MAX_FOLLOW_UPS}"
        if self.step_timeout and self.step_timeout > self.timeout:
            yield "step_timeout", "a step cannot outlast its job; raise `timeout`"
        if self.test_step_timeout and self.test_step_timeout > self.test_timeout:
            yield "test_step_timeout", "a step cannot outlast its job; raise `test-timeout`"
        for attribute in ("branches", "tags", "pull_requests", "paths", "pull_request_paths"):
            patterns = getattr(self, attribute)
            if not isinstance(patterns, tuple) or not patterns:
                continue
            if all(pattern.startswith("!") for pattern in patterns):
                message = "patterns that all start with `!` match nothing; put '**' before them"
                yield attribute, message
        if re.match(r"[\w+]+://[^/]*@", self.install):
            yield "install", "an address cannot hold a user or a password"
