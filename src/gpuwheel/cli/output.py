"""Plain output: messages on stderr, results on stdout."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence

import click

from gpuwheel.core.errors import CommandError, GpuwheelError, SettingsError

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_CI_COMMAND = re.compile(r"(?m)(?<=:)(?=:)(?<![^\s]:)|(?<=##)(?=\[)|(?<=##vso)(?=\[)")
_OUTPUT_LINES = 15
JSON_SHOWN = "gpuwheel.json_shown"

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object; all else goes to stderr."
)


def as_text(text: str) -> str:
    """Keep text from a project or a compiler from steering the terminal or the CI runner."""
    text = _CONTROLS.sub(
        lambda match: ascii(match[0])[1:-1], _COLOURS.sub("", text).replace("\r\n", "\n")
    )
    return _CI_COMMAND.sub(" ", text)


def say(text: str) -> None:
    click.echo(as_text(text), err=True)


def labelled(severity: str, message: str, details: str = "", *, err: bool = True) -> None:
    label = click.style(f"{severity}:", fg="red" if severity == "error" else "yellow", bold=True)
    text = "\n".join(filter(None, (message, textwrap.indent(details, "  "))))
    click.echo(f"{label} {as_text(text)}", err=err)


def warn(message: str, details: str = "") -> None:
    labelled("warning", message, details)


def fail(message: str, details: str = "") -> None:
    labelled("error", message, details)


def show_error(error: GpuwheelError) -> None:
    for problem in error.problems if isinstance(error, SettingsError) else (error,):
        printed = (
            problem.output.strip().splitlines()[-_OUTPUT_LINES:]
            if isinstance(problem, CommandError)
            else []
        )
        fail(problem.message, "\n".join(printed) or problem.fix)


def show_table(rows: Sequence[Sequence[str]], *, err: bool = False) -> None:
    """Print `rows` under the first as a heading, leaving out the columns that are empty."""
    widths = [max(map(len, column)) if any(column[1:]) else 0 for column in zip(*rows, strict=True)]
    heading, *lines = (
        "  ".join(
            text.ljust(width) for text, width in zip(row, widths, strict=True) if width
        ).rstrip()
        for row in rows
    )
    click.echo(click.style(heading, bold=True) + "\n" + as_text("\n".join(lines)), err=err)


def show_json(value: Mapping[str, object]) -> None:
    """Print each item of a list on a line of its own. `indent` would take json's far slower Python encoder."""

    def encode(member: object) -> str:
        if isinstance(member, list | tuple) and member:
            return "[\n    " + ",\n    ".join(map(json.dumps, member)) + "\n  ]"
        return json.dumps(member)

    members = ",\n".join(f"  {json.dumps(key)}: {encode(member)}" for key, member in value.items())
    click.echo(f"{{\n{members}\n}}", color=True)  # JSON has no colours for click to search for
    if context := click.get_current_context(silent=True):
        context.meta[JSON_SHOWN] = True
