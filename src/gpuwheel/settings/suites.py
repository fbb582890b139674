"""The model of one [[suites]] table."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from gpuwheel.core.files import digest_of
from gpuwheel.core.units import parse_duration, parse_size
from gpuwheel.core.versions import Python
from gpuwheel.settings import kinds
from gpuwheel.settings.keys import Item, items, key
from gpuwheel.settings.kinds import Kind
from gpuwheel.settings.runners import RUNNERS, RunnerKind
from gpuwheel.settings.selector import Selector
from gpuwheel.settings.template import FIELDS, PORTABLE_FIELDS, Template, Value, unknown_fields

IMPORTS = "import"  # The import of every module is recorded as a suite of this name.
MAX_CASES = 1000

# A case has one value for each key of its suite's matrix.
Case = Mapping[str, Value]


def _value(given: object) -> Value:
    if isinstance(given, list):
        return tuple(map(kinds.as_word, given))
    return kinds.as_word(given)


def _case(table: object) -> Case:
    return {name: _value(given) for name, given in kinds.as_table(table).items()}


def _matrix(table: object) -> dict[str, tuple[Value, ...]]:
    matrix = {}
    for name, given in kinds.as_table(table).items():
        values = map(_value, kinds.as_list(given))
        matrix[name] = tuple(dict.fromkeys(values))
    return matrix


def _gpu(given: object) -> bool | str:
    word = kinds.as_word(given).strip()
    if word in ("true", "false"):
        return word == "true"
    return word


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"expected a number such as 1e-5, not {text!r}")


def _timeout(text: str) -> float:
    seconds = parse_duration(text)
    if seconds == 0:
        raise ValueError("it cannot be zero")
    return seconds


def _memory(text: str) -> int:
    size = parse_size(text)
    if size < 2**20:
        raise ValueError(f"{text!r} is less than 1M")
    return size


def _is_inside_project(path: str) -> bool:
    return not path.startswith("/") and ".." not in path.split("/") and bool(path.strip("./"))


def _is_name(text: str) -> bool:
    """Whether the text can name a suite.

    Scripts such as Thai and Devanagari write letters with marks, which `\\w` does not match.
    """
    letters = "".join(char for char in text if not unicodedata.category(char).startswith("M"))
    return len(text) <= 60 and bool(re.fullmatch(r"\w[\w .-]*", letters))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    if not pattern.groups:
        raise ValueError(f"{text!r} has no group, as in 'loss (?P<loss>\\S+)'")
    return pattern


# The fields of such a template are checked later, once the suite's matrix is known.
_TEMPLATE = kinds.text_as("template", Template)
_TOLERANCE = kinds.text_as("number", _tolerance)


@dataclass(frozen=True)
class ImageStep(Item):
    """One step in making a Modal image: a script to run, or something to copy."""

    run: Template | None = key(kinds.TEMPLATE, None, "A script to run with `sh -e`.")
    copy: str = key(
        kinds.TEXT,
        "",
        "A file or folder of the project to copy into the image. A step has either this or `run`.",
    )
    to: str = key(kinds.TEXT, "", "The absolute path of the copy in the image.")

    def problems(self) -> Iterator[tuple[str, str]]:
        if bool(self.run and self.run.text.strip()) == bool(self.copy):
            yield "run", "a step needs either `run` or `copy`"
        if self.run and "project" in self.run.fields:
            yield "run", "the image has no {project}; add a step that copies what it needs"
        if self.copy and not _is_inside_project(self.copy):
            yield "copy", f"{self.copy!r} is not a path inside the project"
        if self.copy and not self.to.startswith("/"):
            yield "to", "`copy` needs an absolute path in `to`"
        if self.to and not self.copy:
            yield "to", "only `copy` has a `to`"


@dataclass(frozen=True)
class Suite(Item):
    """A test command that `gpuwheel test` runs against each installed wheel."""

    name: str = key(kinds.NAME, "", "The suite's name in results and for `--suite`. Required.")
    command: Template = key(
        _TEMPLATE,
        Template(""),
        "The shell command to run for each case. It runs in `{project}`, a copy of the project. "
        "Required.",
    )
    requires: tuple[Template, ...] = key(
        kinds.REQUIREMENTS, (), "Packages to install beside the wheel, such as `pytest`."
    )
    files: tuple[str, ...] | None = key(
        kinds.list_of("paths or globs", kinds.TEXT),
        None,
        "The files of the project to copy to `{project}`. Default: all, except sources that "
        "would hide the installed package.",
    )
    environment: Mapping[str, Template] = key(
        kinds.variables(Template), {}, "Environment variables for `setup` and the cases."
    )
    environment_pass: tuple[str, ...] = key(
        kinds.GLOBS, (), "Environment variables to pass from your shell to `setup` and the cases."
    )
    setup: tuple[Template, ...] = key(
        kinds.list_of("shell commands (templates)", kinds.TEMPLATE),
        (),
        "Commands to run once, before the suite's first case. Files that they leave in "
        "`{project}` are there for every wheel.",
    )
    select: Selector = key(kinds.SELECTOR, Selector({}), "The wheels to test. Default: all.")
    timeout: float = key(
        kinds.text_as("time", _timeout),
        3600,
        "The time limit for each `setup` command and each case, such as `5m`. Default: `1h`.",
    )
    matrix: Mapping[str, tuple[Value, ...]] = key(
        Kind("table of lists", _matrix, {"type": "object"}),
        {},
        "Lists of values. The command runs once for each combination, which is called a case. "
        "Each key becomes a template field. A value is one word, or a list of words.",
    )
    max_parallel: int | None = key(
        kinds.POSITIVE, None, "How many cases run at the same time. Default: one for each GPU."
    )
    baseline: Case | None = key(
        Kind("table", _case, {"type": "object"}),
        None,
        "Values for some keys of `matrix`. Each case must report, bit for bit, the same numbers "
        "as that case run with these values.",
    )
    reference: Template | None = key(
        kinds.TEMPLATE,
        None,
        "A JSON file with the numbers that each case must report. The path is relative to the "
        "settings file.",
    )
    rtol: float = key(
        _TOLERANCE, 0.0, "The relative tolerance when comparing with `reference`. Default: 0."
    )
    atol: float = key(
        _TOLERANCE,
        0.0,
        "The absolute tolerance when comparing with `reference`. It is added to the relative "
        "one. Default: 0.",
    )
    numbers: re.Pattern[str] | None = key(
        kinds.text_as("regular expression", _pattern),
        None,
        "A pattern whose groups pick the numbers from a case's output. Without it, the case "
        "writes its numbers as JSON to the file `$GPUWHEEL_NUMBERS`.",
    )
    gpu: bool | str = key(
        Kind("boolean or text", _gpu, {"type": ["boolean", "string"]}),
        True,
        '`true` (default) gives each case one GPU. A type such as `"L4"` gives it one GPU of '
        'that type, `"all"` gives it all GPUs, and `false` gives it none.',
    )
    runner: str = key(
        kinds.choice(*RUNNERS),
        "local",
        "Where the suite runs. Default: `local`, which is this machine.",
    )
    image: Template | None = key(
        kinds.TEMPLATE, None, "For `container` and `modal`: the image to run in."
    )
    image_python: Python | None = key(
        kinds.text_as("version", Python.parse),
        None,
        "For `modal`: a Python version to add to an image that has none, since Modal needs one. "
        "The tests still use the wheel's Python.",
    )
    image_steps: tuple[ImageStep, ...] = key(
        items(ImageStep),
        (),
        "For `modal`: [steps that extend the image](guides/testing.md#a-modal-image). Each has "
        "either `run`, or `copy` and `to`.",
    )
    memory: int | None = key(
        kinds.text_as("size", _memory),
        None,
        "For `modal`: the memory to reserve for each case that runs at the same time, such as "
        "`8G`.",
    )
    host: str | None = key(
        kinds.TEXT,
        None,
        "For `ssh`: a host name from your ssh configuration, or `ssh://USER@HOST:PORT`.",
    )
    runner_options: tuple[str, ...] = key(
        kinds.list_of("words", kinds.TEXT),
        (),
        "Extra arguments for `ssh`, `docker run` or `podman run`.",
    )
    runs_on: tuple[str, ...] = key(
        kinds.LABELS,
        (),
        "The CI runner for the suite's job. See [CI](guides/ci.md#runners) for the default.",
    )

    @property
    def runner_kind(self) -> RunnerKind:
        return RUNNERS[self.runner]

    @property
    def gpu_type(self) -> str | None:
        """The type of GPU that the suite asks for, such as "L4", if it names one."""
        if isinstance(self.gpu, str) and self.gpu != "all":
            return self.gpu
        return None

    @property
    def cases(self) -> list[Case]:
        """Every combination of the matrix's values. A suite without a matrix has one case."""
        combinations = itertools.product(*self.matrix.values())
        return [dict(zip(self.matrix, values, strict=True)) for values in combinations]

    def definition(self, reference: bytes) -> str:
        """Return a digest of what the suite tests. Where and how fast it runs do not change it."""
        commands: list[object] = [
            self.command,
            self.setup,
            self.requires,
            self.files,
            self.environment,
            self.image,
            self.gpu,
        ]
        if self.image_steps:  # A suite without them keeps the definition of its earlier records.
            commands.append([[step.run, step.copy, step.to] for step in self.image_steps])
        pattern = self.numbers.pattern if self.numbers else None
        comparison = [self.baseline, reference.hex(), self.rtol, self.atol, pattern]
        return digest_of(_plain_data(commands), self.matrix, comparison)[:16]

    def problems(self) -> Iterator[tuple[str, str]]:
        if not _is_name(self.name) or self.name == IMPORTS:
            message = "a suite needs a `name` of up to 60 letters, digits, spaces and hyphens"
            yield "name", f"{message}, other than {IMPORTS!r}"
        if not self.command.text.strip():
            yield "command", "a suite needs a `command`"
        for name in self.files or ():
            if not _is_inside_project(name):
                yield "files", f"{name!r} is not a path inside the project"
        yield from self.runner_kind.problems(self)
        yield from self._matrix_problems()
        yield from self._comparison_problems()

    def _matrix_problems(self) -> Iterator[tuple[str, str]]:
        count = math.prod(map(len, self.matrix.values()))
        if not 0 < count <= MAX_CASES:
            yield "matrix", f"the matrix has {count:,} cases; it needs 1 to {MAX_CASES:,}"
        for name in self.matrix:
            if name in FIELDS or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                reason = "it must be a lower-case name that is not a cell's field"
                yield "matrix", f"{name!r} cannot be a field: {reason}"
        known = [*PORTABLE_FIELDS, *self.matrix]
        for name in unknown_fields([self.command], known):
            yield "command", kinds.unknown("field", name, known)
        for name in unknown_fields(self.environment.values(), known):
            yield "environment", kinds.unknown("field", name, known)

    def _comparison_problems(self) -> Iterator[tuple[str, str]]:
        if self.baseline is not None:
            if self.reference:
                yield "reference", "a suite has either a `baseline` or a `reference`"
            if not any(len(self.matrix.get(name, ())) > 1 for name in self.baseline):
                yield "baseline", "no other case would be compared with the baseline"
            for name, value in self.baseline.items():
                if value not in self.matrix.get(name, ()):
                    yield "baseline", f"the matrix has no {name} = {value!r}"
        for attribute in ("rtol", "atol"):
            if attribute in self.places and not self.reference:
                yield attribute, "a tolerance needs a `reference`"
        if self.numbers and self.baseline is None and not self.reference:
            yield "numbers", "numbers need a `baseline` or a `reference` to be compared with"


def case_name(case: Case) -> str:
    """Return a name such as "dtype=bf16,size=1024"."""
    parts = []
    for name, value in case.items():
        text = value if isinstance(value, str) else " ".join(value)
        parts.append(f"{name}={text}")
    return ",".join(parts) or "default"


def _plain_data(value: object) -> object:
    """Return the value with each template in it replaced by its text."""
    if isinstance(value, list | tuple):
        return list(map(_plain_data, value))
    if isinstance(value, Mapping):
        return {name: _plain_data(item) for name, item in value.items()}
    if isinstance(value, Template):
        return value.text
    return value
