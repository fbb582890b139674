"""The table of wheels in a release's notes. What people wrote around it stays."""

import re
from collections.abc import Mapping, Sequence

from gpuwheel.publish.artifact import Artifact

_START = "<!-- gpuwheel: start -->"
_END = "<!-- gpuwheel: end -->"
_TABLE = re.compile(f"{_START}.*?{_END}", re.DOTALL)
_HEADING = (
    "| Wheel | Size | Python | torch | Built for | GPU code | Tested |\n"
    "| --- | --- | --- | --- | --- | --- | --- |"
)
# This matches a row whose last column is filled in, and captures the wheel's name.
_FULL_ROW = re.compile(r"(?m)^\| `([^`]+)` \| .* \| [^|\n]+ \|(?=\r?$)")
_LONGEST_TABLE = 100_000  # GitHub refuses very long notes.


def with_table(body: str, sizes: Mapping[str, int], artifacts: Sequence[Artifact]) -> str:
    """Return the notes `body` with a row for each wheel among the assets that `sizes` lists.

    A full row that an earlier run wrote is kept.
    """
    rows = {artifact.name: _row(artifact) for artifact in artifacts if artifact.is_wheel}
    old_table = _TABLE.search(body)
    if not old_table:
        return f"{body.rstrip()}\n\n{_table(sizes, rows)}".lstrip()
    for match in _FULL_ROW.finditer(old_table[0]):
        rows[match[1]] = match[0]
    return body[: old_table.start()] + _table(sizes, rows) + body[old_table.end() :]


def _table(sizes: Mapping[str, int], rows: Mapping[str, str]) -> str:
    """Return the table. A wheel that is not in `rows` gets only its name and size."""
    names = sorted(name for name in sizes if name.endswith(".whl"))
    lines: list[str] = []
    length = 0
    for name in names:
        line = rows.get(name) or f"| {_code(name)} | {_size(sizes[name])} | | | | | |"
        length += len(line)
        if length > _LONGEST_TABLE:
            lines.append(f"\nThe other {len(names) - len(lines)} wheels are among the assets.")
            break
        lines.append(line)
    return "\n".join([_START, "## Wheels", "", _HEADING, *lines, "", _END])


def _row(artifact: Artifact) -> str:
    accelerators = dict.fromkeys(str(cell.accelerator) for cell in artifact.recorded_wheel.cells)
    tested = ", ".join(map(_code, artifact.tested_on))
    if not tested:
        tested = "without a GPU" if artifact.suites else "untested"
    columns = (
        _code(artifact.name),
        _size(artifact.recorded_wheel.wheel.size),
        ", ".join(artifact.pythons),
        ", ".join(artifact.torches),
        ", ".join(accelerators),
        _code(str(artifact.targets).replace(";", " ")),
        tested,
    )
    return f"| {' | '.join(columns)} |"


def _code(text: str) -> str:
    """Return `text` as a code span, without anything that would end the span, row or table."""
    plain = re.sub(r"[`|<>\s]+", " ", text).strip()
    return f"`{plain}`" if plain else ""


def _size(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"
