"""The table of wheels in a release's notes. What people wrote around it stays."""

import re
from collections.abc import Mapping, Sequence

from gpuwheel.publish.artifact import Artifact

_START, _END = "<!-- gpuwheel: start -->", "<!-- gpuwheel: end -->"
_TABLE = re.compile(f"{_START}.*?{_END}", re.DOTALL)
_HEADING = (
    "| Wheel | Size | Python | torch | Built for | GPU code | Tested |\n" + "| --- " * 7 + "|"
)
_ROOM = 100_000  # GitHub refuses very long notes


def with_table(body: str, sizes: Mapping[str, int], artifacts: Sequence[Artifact]) -> str:
    """One row for each wheel among the assets in `sizes`. A row that an earlier run wrote is kept."""
    old = _TABLE.search(body)
    rows = {artifact.name: _row(artifact) for artifact in artifacts if artifact.is_wheel}
    rows |= {
        m[1]: m[0]
        for m in re.finditer(
            r"(?m)^\| `([^`]+)` \| .* \| [^|\n]+ \|(?=\r?$)", old[0] if old else ""
        )
    }
    names = sorted(name for name in sizes if name.endswith(".whl"))
    lines: list[str] = []
    length = 0
    for name in names:
        line = rows.get(name) or f"| {_code(name)} | {_size(sizes[name])} |" + " |" * 5
        if (length := length + len(line)) > _ROOM:
            lines.append(f"\nThe other {len(names) - len(lines)} wheels are among the assets.")
            break
        lines.append(line)
    table = "\n".join([_START, "## Wheels", "", _HEADING, *lines, "", _END])
    return (
        _TABLE.sub(lambda _: table, body, count=1)
        if old
        else f"{body.rstrip()}\n\n{table}".lstrip()
    )


def _row(artifact: Artifact) -> str:
    cell = artifact.recorded_wheel.cell
    columns = (
        _code(artifact.name),
        _size(artifact.recorded_wheel.wheel.size),
        ", ".join(map(str, (cell.python, *cell.also_pythons))),
        ", ".join(str(torch) for torch in (cell.torch, *cell.also_torches) if torch),
        str(cell.accelerator),
        _code(str(artifact.targets).replace(";", " ")),
        ", ".join(map(_code, artifact.tested_on))
        or ("without a GPU" if artifact.suites else "untested"),
    )
    return f"| {' | '.join(columns)} |"


def _code(text: str) -> str:
    """Markdown leaves a code span alone, as long as nothing in it ends the span, the row or the table."""
    plain = re.sub(r"[`|<>\s]+", " ", text).strip()
    return f"`{plain}`" if plain else ""


def _size(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"
