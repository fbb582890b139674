"""Templates: text in which `{python}` and the like stand for a cell's values."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from gpuwheel import ci_service
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError

Value = str | tuple[str, ...]  # one word, or several

FIELDS = {
    "cell": "the cell's id",
    "python": "`3.12`, `3.14t`",
    "python_tag": "`cp312`, `cp314t`",
    "torch": "as in the cell's id: `2.11`, `2.5.1`; for a nightly, the version that was fetched",
    "torch_series": "`2.5`, also for 2.5.1",
    "cuda": "`12.8`",
    "rocm": "`7.1`",
    "toolkit": "the toolkit that compiles: `12.8`, `12.8.1`",
    "accelerator": "`cu128`, `rocm7.1`, `cpu`",
    "torch_build": "the same, for the cell's torch",
    "cxx11_abi": "`TRUE` or `FALSE`",
    "platform": "`linux_x86_64`",
    "archs": "`8.0;9.0a;12.0+PTX`",
    "version": "the project's version, without the label",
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

# ${name} belongs to the shell, and braces around anything but a lower-case name are plain text.
_FIELD = re.compile(r"\{(\{[a-z][a-z0-9_-]*\})\}|(?<!\$)\{([a-z][a-z0-9_-]*)\}")

# What the shell takes notice of inside each kind of quotes. Escapes and comments are matched to be passed over.
_SHELL_SYNTAX = {
    "'": re.compile("'"),
    '"': re.compile(r'\\[\s\S]|["`]|\$\('),
    "": re.compile(r"""\\[\s\S]|(?<![^\s;])#.*|['"`()]"""),
}

_WHY_UNKNOWN = {
    "version": "The project works out its version while it builds. Set `version-command` to know it before.",
    "commit": "The source is not in a git repository.",
    "ref": "No branch or tag is known here. Set GITHUB_REF_NAME to its name.",
    **dict.fromkeys(
        ("cuda_home", "rocm_home"),
        "The folder exists only while a cell builds. Use it in `environment`, `config-settings`, a hook or a task.",
    ),
}


@dataclass(frozen=True)
class Template:
    text: str
    is_checked: bool = field(default=False, compare=False)  # if so, every field needs a value

    @classmethod
    def parse(cls, text: str) -> Self:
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
        """Render a shell command, in which each value is literal text whatever quotes it stands in."""
        return self._fill(values, _quote)

    def _fill(self, values: Mapping[str, Value], quote: Callable[[str, str], str]) -> str:
        def fill(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            name = match[2].replace("-", "_")
            if name not in FIELDS and name not in values and not self.is_checked:
                return match[0]  # as in a command's argument
            if name not in values:
                raise UsageError(
                    f"{{{name}}} has no value in {self.text!r}", _WHY_UNKNOWN.get(name, "")
                )
            words = [value] if isinstance(value := values[name], str) else value
            return " ".join(quote(word, self.text[: match.start()]) for word in words)

        return _FIELD.sub(fill, self.text)


def _quote(value: str, before: str) -> str:
    quoted = shlex.quote(value)
    if value == quoted:
        return value
    mark = _open_quote(before)
    return f"{mark}{quoted}{mark}"


def _open_quote(script: str) -> str:
    """The quotation mark that is open at the end of `script`. Quoting starts afresh inside `$(...)`."""
    closers = [""]
    position = 0
    while match := _SHELL_SYNTAX.get(closers[-1], _SHELL_SYNTAX[""]).search(script, position):
        token, position = match[0], match.end()
        if token == closers[-1]:
            closers.pop()
        elif token in ("'", '"', "`", "(", "$("):
            closers.append(")" if token.endswith("(") else token)
    return closers[-1] if closers[-1] in ("'", '"') else ""


def cell_values(cell: Cell) -> dict[str, str]:
    """Return the fields that are known without a build. An axis that the cell lacks is empty."""
    values = {
        "cell": cell.id,
        "python": cell.python,
        "python_tag": cell.python.tag,
        "torch": cell.torch,
        "torch_series": cell.torch and cell.torch.release.parts and cell.torch.release.series,
        "cuda": cell.cuda,
        "rocm": cell.rocm,
        "toolkit": cell.toolkit,
        "accelerator": cell.accelerator,
        "torch_build": cell.torch_build,
        "cxx11_abi": str(compat.cxx11_abi(cell)).upper(),
        "platform": cell.platform,
        "archs": cell.targets,
    }
    if ref := ci_service.event().ref_name:
        values["ref"] = ref
    return {name: str(value or "") for name, value in values.items()}
