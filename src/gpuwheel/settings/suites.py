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
from gpuwheel.settings.template import FIELDS, Template, Value

IMPORTS = "import"  # the name under which the import of every module is recorded
MAX_CASES = 1000

Case = Mapping[str, Value]


def _value(given: object) -> Value:
    return tuple(map(kinds.as_word, given)) if isinstance(given, list) else kinds.as_word(given)


def _matrix(table: object) -> dict[str, tuple[Value, ...]]:
    return {
        name: tuple(dict.fromkeys(map(_value, kinds.as_list(v))))
        for name, v in kinds.as_table(table).items()
    }


def _gpu(given: object) -> bool | str:
    return {"true": True, "false": False}.get(word := kinds.as_word(given).strip(), word)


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
    """Scripts such as Thai and Devanagari write letters with marks that `\\w` does not match."""
    letters = "".join(c for c in text if not unicodedata.category(c).startswith("M"))
    return len(text) <= 60 and bool(re.fullmatch(r"\w[\w .-]*", letters))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    if not pattern.groups:
        raise ValueError(f"{text!r} has no group, as in 'loss (?P<loss>\\S+)'")
    return pattern


_TEMPLATE = kinds.text_as("template", Template)  # its fields are checked once the matrix is known
_TOLERANCE = kinds.text_as("number", _tolerance)


@dataclass(frozen=True)
class ImageStep(Item):
    run: Template | None = key(kinds.TEMPLATE, None, "A script for `sh -e`.")
    copy: str = key(kinds.TEXT, "", "In place of `run`: a file or folder of the project.")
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
    name: str = key(kinds.NAME, "", "Names it in results. Required.")
    command: Template = key(
        _TEMPLATE, Template(""), "The shell command of each case. It runs in `{project}`. Required."
    )
    requires: tuple[Template, ...] = key(kinds.REQUIREMENTS, (), "Installed beside the wheel.")
    files: tuple[str, ...] | None = key(
        kinds.list_of("paths or globs", kinds.TEXT),
        None,
        "What `{project}` holds of the project. Default: all but what would hide the installed package.",
    )
    environment: Mapping[str, Template] = key(
        kinds.variables(Template), {}, "Variables for `setup` and the cases."
    )
    environment_pass: tuple[str, ...] = key(
        kinds.GLOBS, (), "Variables of your shell that they may see."
    )
    setup: tuple[Template, ...] = key(
        kinds.list_of("shell commands (templates)", kinds.TEMPLATE),
        (),
        "Run once, before the suite's first case. What it leaves in `{project}` is there for every wheel.",
    )
    select: Selector = key(kinds.SELECTOR, Selector({}), "The wheels that it tests. Default: all.")
    timeout: float = key(
        kinds.text_as("time", _timeout),
        3600,
        "For `setup` and for each case, as in `5m`. Default: `1h`.",
    )
    matrix: Mapping[str, tuple[Value, ...]] = key(
        Kind("table of lists", _matrix, {"type": "object"}),
        {},
        "One case for each combination. Each key is a template field. A value is one word, or a list of words.",
    )
    max_parallel: int | None = key(
        kinds.POSITIVE,
        None,
        "Cases at a time. Default: one for each GPU.",
    )
    baseline: Case | None = key(
        Kind(
            "table",
            lambda table: {k: _value(v) for k, v in kinds.as_table(table).items()},
            {"type": "object"},
        ),
        None,
        "Each case must report, bit for bit, the numbers of the case that has these values and shares its others.",
    )
    reference: Template | None = key(
        kinds.TEMPLATE,
        None,
        "A JSON file, beside the settings, with the numbers that each case must report.",
    )
    rtol: float = key(_TOLERANCE, 0.0, "The relative tolerance against `reference`. Default: 0.")
    atol: float = key(_TOLERANCE, 0.0, "The absolute one, added to it. Default: 0.")
    numbers: re.Pattern[str] | None = key(
        kinds.text_as("regular expression", _pattern),
        None,
        "Its groups pick the numbers from a case's output. Default: the case writes JSON to `$GPUWHEEL_NUMBERS`.",
    )
    gpu: bool | str = key(
        Kind("boolean or text", _gpu, {"type": ["boolean", "string"]}),
        True,
        '`true` (default): each case gets one GPU. A type such as `"L4"`: one of that type. `"all"`: all of them. '
        "`false`: none.",
    )
    runner: str = key(kinds.choice(*RUNNERS), "local", "Where it runs.")
    image: Template | None = key(kinds.TEMPLATE, None, "The image, for `container` and `modal`.")
    image_python: Python | None = key(
        kinds.text_as("version", Python.parse),
        None,
        "For `modal`: a Python to add to the image, which needs one. The tests still use the wheel's.",
    )
    image_steps: tuple[ImageStep, ...] = key(
        items(ImageStep),
        (),
        "For `modal`: [steps that extend the image](guides/testing.md#a-modal-image), "
        "each with `run`, or `copy` and `to`.",
    )
    memory: int | None = key(
        kinds.text_as("size", _memory),
        None,
        "For `modal`: the memory to reserve for each case that runs at a time, as in `8G`.",
    )
    host: str | None = key(
        kinds.TEXT,
        None,
        "For `ssh`: a name from your ssh configuration, or `ssh://USER@HOST:PORT`.",
    )
    runner_options: tuple[str, ...] = key(
        kinds.list_of("words", kinds.TEXT),
        (),
        "More arguments for `ssh`, or for the container engine's `run`.",
    )
    runs_on: tuple[str, ...] = key(
        kinds.LABELS,
        (),
        "The CI runner for its job. See [CI](guides/ci.md#runners) for the default.",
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
        return [
            dict(zip(self.matrix, values, strict=True))
            for values in itertools.product(*self.matrix.values())
        ]

    def definition(self, reference: bytes) -> str:
        """Changes when what the suite demands does, but not with where or how fast it runs."""
        commands: list[object] = [
            self.command,
            self.setup,
            self.requires,
            self.files,
            self.environment,
            self.image,
            self.gpu,
        ]
        if self.image_steps:  # a suite without them keeps the definition of its earlier records
            commands.append([[step.run, step.copy, step.to] for step in self.image_steps])
        texts = _texts(commands)
        judging = [
            self.baseline,
            reference.hex(),
            self.rtol,
            self.atol,
            self.numbers and self.numbers.pattern,
        ]
        return digest_of(texts, self.matrix, judging)[:16]

    def problems(self) -> Iterator[tuple[str, str]]:
        if not _is_name(self.name) or self.name == IMPORTS:
            yield (
                "name",
                f"a suite needs a `name` of up to 60 letters, digits, spaces and hyphens, other than {IMPORTS!r}",
            )
        if not self.command.text.strip():
            yield "command", "a suite needs a `command`"
        for name in self.files or ():
            if not _is_inside_project(name):
                yield "files", f"{name!r} is not a path inside the project"
        if self.runner == "container" and not self.image:
            yield "runner", "a container needs an `image`"
        if self.runner == "container" and self.image_steps:
            yield (
                "image_steps",
                "only Modal runs `image-steps`; a container needs a finished `image`",
            )
        if self.runner == "ssh" and (not self.host or self.host.startswith("-")):
            yield "host", "the ssh runner needs a `host`"
        yield from self._problems_with_cases()

    def _problems_with_cases(self) -> Iterator[tuple[str, str]]:
        if not 0 < (count := math.prod(map(len, self.matrix.values()))) <= MAX_CASES:
            yield "matrix", f"the matrix has {count:,} cases; it needs 1 to {MAX_CASES:,}"
        for name in self.matrix:
            if name in FIELDS or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                yield (
                    "matrix",
                    f"{name!r} cannot be a field: it must be a lower-case name that is not a cell's field",
                )
        for attribute, templates in {
            "command": [self.command],
            "environment": self.environment.values(),
        }.items():
            for name in sorted(
                {field for t in templates for field in t.fields} - {*FIELDS, *self.matrix}
            ):
                yield attribute, kinds.unknown("field", name, [*FIELDS, *self.matrix])
        if self.baseline is not None and self.reference:
            yield "reference", "a suite has either a `baseline` or a `reference`"
        if self.baseline is not None and not any(
            len(self.matrix.get(name, ())) > 1 for name in self.baseline
        ):
            yield "baseline", "no other case would be compared with the baseline"
        for name, value in (self.baseline or {}).items():
            if value not in self.matrix.get(name, ()):
                yield "baseline", f"the matrix has no {name} = {value!r}"
        for attribute in ("rtol", "atol"):
            if attribute in self.places and not self.reference:
                yield attribute, "a tolerance needs a `reference`"
        if self.numbers and self.baseline is None and not self.reference:
            yield "numbers", "numbers need a `baseline` or a `reference` to be compared with"


def case_name(case: Case) -> str:
    texts = (
        f"{name}={value if isinstance(value, str) else ' '.join(value)}"
        for name, value in case.items()
    )
    return ",".join(texts) or "default"


def _texts(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_texts, value))
    if isinstance(value, Mapping):
        return {name: _texts(item) for name, item in value.items()}
    return value.text if isinstance(value, Template) else value
