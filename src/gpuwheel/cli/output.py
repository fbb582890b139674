"""Plain output: messages go to stderr, and results to stdout."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence

import click

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.events import Event, Failure, Notice, StageStarted
from gpuwheel.pipeline.failures import emit_error

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# The place inside `::`, `##[` and `##vso[` where a space stops a CI runner from reading a command.
_CI_COMMAND = re.compile(r"(?m)(?<=:)(?=:)(?<![^\s]:)|(?<=##)(?=\[)|(?<=##vso)(?=\[)")
JSON_SHOWN = "gpuwheel.json_shown"

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object; all else goes to stderr."
)


def as_text(text: str) -> str:
    """Keep text from a project or a compiler from steering the terminal or the CI runner."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
    return _CI_COMMAND.sub(" ", text)


def say(text: str) -> None:
    """Print a message."""
    click.echo(as_text(text), err=True)


def labelled(severity: str, message: str, details: str = "", *, err: bool = True) -> None:
    """Print `message` after "error:" or "warning:", with the details indented below it."""
    colour = "red" if severity == "error" else "yellow"
    prefix = click.style(f"{severity}:", fg=colour, bold=True)
    parts = [part for part in (message, textwrap.indent(details, "  ")) if part]
    text = as_text("\n".join(parts))
    click.echo(f"{prefix} {text}", err=err)


def warn(message: str, details: str = "") -> None:
    """Print a warning."""
    labelled("warning", message, details)


def fail(message: str, details: str = "") -> None:
    """Print an error."""
    labelled("error", message, details)


def show_event(event: Event) -> None:
    """Print an event as a plain line. This is the `Emit` of a command with no live display."""
    if isinstance(event, Notice):
        text = f"{event.cell}: {event.text}" if event.cell else event.text
        if event.warning:
            warn(text, event.fix)
        else:
            say(text)
    elif isinstance(event, Failure):
        fail(event.message, event.details)
    elif isinstance(event, StageStarted) and not event.is_minor:
        say(f"{event.cell}: {event.stage}")


def show_error(error: GpuwheelError) -> None:
    """Print each problem that `error` holds, with its fix."""
    emit_error(error, show_event)


def show_table(rows: Sequence[Sequence[str]], *, err: bool = False) -> None:
    """Print `rows` under the first as a heading, leaving out the columns that are empty."""
    widths = {}
    for index, column in enumerate(zip(*rows, strict=True)):
        if any(column[1:]):
            widths[index] = max(map(len, column))
    lines = []
    for row in rows:
        padded = [row[index].ljust(width) for index, width in widths.items()]
        lines.append("  ".join(padded).rstrip())
    heading = click.style(lines[0], bold=True)
    click.echo(heading + "\n" + as_text("\n".join(lines[1:])), err=err)


def show_json(value: Mapping[str, object]) -> None:
    """Print a JSON object, with each item of a list on a line of its own.

    The `indent` option of the json module would switch to its far slower Python encoder.
    """
    members = [f"  {json.dumps(key)}: {_encode(member)}" for key, member in value.items()]
    # With `color`, click does not search the text for colours to strip.
    click.echo("{\n" + ",\n".join(members) + "\n}", color=True)
    context = click.get_current_context(silent=True)
    if context:
        context.meta[JSON_SHOWN] = True


def _encode(member: object) -> str:
    if isinstance(member, list | tuple) and member:
        return "[\n    " + ",\n    ".join(map(json.dumps, member)) + "\n  ]"
    return json.dumps(member)
