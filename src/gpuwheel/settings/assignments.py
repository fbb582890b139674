"""Reads the KEY=VALUE texts of --set into a table, such as a settings file would give."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any

from gpuwheel.core.errors import UsageError
from gpuwheel.settings.kinds import normal_key


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Return the table of all `assignments`. Of two for the same key, the later one counts."""
    table: dict[str, Any] = {}
    for assignment in assignments:
        dotted, equals, text = assignment.partition("=")
        if not (equals and dotted.strip()):
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        first, _, inner = dotted.strip().partition(".")
        key, inner = normal_key(first), inner.strip("\"'")
        if not inner:
            table[key] = _value(text.strip())
            continue
        if not isinstance(table.get(key), dict):
            table[key] = {}
        value = _value(text.strip())
        if key == "environment" and not isinstance(value, str):
            value = text.strip()  # A variable holds text, even if that looks like a list.
        table[key][inner] = value
    return table


def _value(text: str) -> object:
    """Return a list, a table or a quoted text as TOML reads it, and anything else as it is."""
    if not text.startswith(("[", "{", '"', "'")):
        return text
    try:
        return tomllib.loads(f"value = {text}", parse_float=str)["value"]
    except tomllib.TOMLDecodeError:
        # The shell turns ["nccl","cudnn"] into [nccl,cudnn].
        if re.fullmatch(r"""\[(?! )[^][{}"']*\]""", text):
            return [word.strip() for word in text[1:-1].split(",") if word.strip()]
        return text  # It may be a template, such as {accelerator}.
