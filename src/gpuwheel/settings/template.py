"""Templates, in which fields such as `{python}` are replaced with a cell's values."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from gpuwheel import ci_service
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError

Value = str | tuple[str, ...]  # A field's value is one word, or several.

FIELDS = {
    "cell": "the cell's id, as `gpuwheel plan` lists it",
    "python": "the Python version: `3.12`, `3.14t`",
    "python_tag": "the Python tag: `cp312`, `cp314t`",
    "torch": "the torch version: `2.11`, `2.5.1`; for a nightly, the version that was downloaded",
    "torch_series": "the torch version without its patch: `2.5` for 2.5.1",
    "cuda": "the CUDA version: `12.8`",
    "rocm": "the ROCm version: `7.1`",
    "toolkit": "the version of the toolkit that compiles: `12.8`, `12.8.1`",
    "accelerator": "what the wheel is built for: `cu128`, `rocm7.1`, `cpu`",
    "torch_build": "what the cell's torch was built for: `cu128`, `rocm7.1`, `cpu`",
    "cxx11_abi": "whether the C++11 ABI is used: `TRUE` or `FALSE`",
    "platform": "the platform: `linux_x86_64`",
    "archs": "the GPU architectures: `8.0;9.0a;12.0+PTX`",
    "version": "the project's version, without the local version after the `+`",
    "commit": "the first seven digits of the source's git commit",
    "project": "the folder with the cell's copy of the project",
    "wheel": "the finished wheel (in `after-build`, and in a suite's `command`)",
}

# The run decides these. They are not reserved: a suite's matrix may have keys of the same names.
RUN_FIELDS = {
    "ref": "the branch or tag: `$GITHUB_REF_NAME`, or in a build the one that git has checked out",
    "cuda_home": "the folder of the cell's CUDA and its `cuda-libraries` (in a build or a task)",
    "rocm_home": "the folder of the cell's ROCm (in a build or a task)",
}
ALL_FIELDS = FIELDS | RUN_FIELDS
# These are known outside a build too, so labels, suites and publishing targets can use them.
PORTABLE_FIELDS = (*FIELDS, "ref")

# ${name} belongs to the shell, and braces around anything but a lower-case name are plain text.
_FIELD = re.compile(r"\{(\{[a-z][a-z0-9_-]*\})\}|(?<!\$)\{([a-z][a-z0-9_-]*)\}")

# These match what is special to the shell inside each kind of quotes. Escapes and comments are
# matched only so that they are skipped.
_SHELL_SYNTAX = {
    "'": re.compile("'"),
    '"': re.compile(r'\\[\s\S]|["`]|\$\('),
    "": re.compile(r"""\\[\s\S]|(?<![^\s;])#.*|['"`()]"""),
}

_ONLY_IN_A_BUILD = (
    "The folder exists only while a cell builds. "
    "Use it in `environment`, `config-settings`, a hook or a task."
)
_WHY_UNKNOWN = {
    "version": (
        "The project works out its version while it builds. "
        "Set `version-command` to know it before."
    ),
    "commit": "The source is not in a git repository.",
    "ref": "No branch or tag is known here. Set GITHUB_REF_NAME to its name.",
    "cuda_home": _ONLY_IN_A_BUILD,
    "rocm_home": _ONLY_IN_A_BUILD,
}


@dataclass(frozen=True)
class Template:
    """A text with fields. `{{name}}` gives the plain text `{name}`."""

    text: str
    # In a checked template every field needs a value. In any other, an unknown one stays as text.
    is_checked: bool = field(default=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return a checked template, or raise ValueError if a field is unknown."""
        for _, name in _FIELD.findall(text):
            if name and name.replace("-", "_") not in ALL_FIELDS:
                raise ValueError(
                    f"{{{name}}} is not one of the fields {', '.join(ALL_FIELDS)}; "
                    f"write {{{{{name}}}}} to keep it as text"
                )
        return cls(text, is_checked=True)

    @property
    def fields(self) -> set[str]:
        return {name.replace("-", "_") for _, name in _FIELD.findall(self.text) if name}

    def render(self, values: Mapping[str, Value]) -> str:
        return self._fill(values, lambda value, _before: value)

    def render_shell(self, values: Mapping[str, Value]) -> str:
        """Render a shell command, in which each value is literal text inside any quotes."""
        return self._fill(values, _quote)

    def _fill(self, values: Mapping[str, Value], quote: Callable[[str, str], str]) -> str:
        def fill(match: re.Match[str]) -> str:
            escaped, typed = match.groups()
            if escaped:
                return str(escaped)
            name = typed.replace("-", "_")
            if name not in FIELDS and name not in values and not self.is_checked:
                return match[0]  # It may be part of a command's argument.
            if name not in values:
                raise UsageError(
                    f"{{{name}}} has no value in {self.text!r}", _WHY_UNKNOWN.get(name, "")
                )
            value = values[name]
            before = self.text[: match.start()]
            if isinstance(value, str):
                return quote(value, before)
            return " ".join(quote(word, before) for word in value)

        return _FIELD.sub(fill, self.text)


def _quote(value: str, before: str) -> str:
    """Quote a value that follows `before`. An open quote is closed for it, and opened again."""
    quoted = shlex.quote(value)
    if value == quoted:
        return value
    mark = _open_quote(before)
    return f"{mark}{quoted}{mark}"


def _open_quote(script: str) -> str:
    """Return the quotation mark that is open at the end of `script`, or "" if none is.

    Quoting starts afresh inside `$(...)` and backticks.
    """
    closers = [""]  # These are the tokens that would close what is open, with the innermost last.
    position = 0
    while True:
        innermost = closers[-1]
        quote = innermost if innermost in ("'", '"') else ""
        match = _SHELL_SYNTAX[quote].search(script, position)
        if not match:
            return quote
        token = match[0]
        position = match.end()
        if token == innermost:
            closers.pop()
        elif token in ("(", "$("):
            closers.append(")")
        elif token in ("'", '"', "`"):
            closers.append(token)


def unknown_fields(templates: Iterable[Template], known: Iterable[str]) -> list[str]:
    """Return the fields of the templates that are not among `known`, in sorted order."""
    used: set[str] = set()
    for template in templates:
        used |= template.fields
    return sorted(used.difference(known))


def cell_values(cell: Cell) -> dict[str, str]:
    """Return the fields that are known without a build. An axis that the cell lacks is empty."""
    torch_series = None
    if cell.torch and cell.torch.release.parts:
        torch_series = cell.torch.release.series
    values = {
        "cell": cell.id,
        "python": cell.python,
        "python_tag": cell.python.tag,
        "torch": cell.torch,
        "torch_series": torch_series,
        "cuda": cell.cuda,
        "rocm": cell.rocm,
        "toolkit": cell.toolkit,
        "accelerator": cell.accelerator,
        "torch_build": cell.torch_build,
        "cxx11_abi": str(compat.cxx11_abi(cell)).upper(),
        "platform": cell.platform,
        "archs": cell.targets,
    }
    ref = ci_service.event().ref_name
    if ref:
        values["ref"] = ref
    return {name: str(value or "") for name, value in values.items()}
