"""Writes the table into the scoreboard's page. The text around it stays."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from board import Package, PackageList, Result, Stage

START = "<!-- `make scoreboard` writes what follows, from scripts/scoreboard/results.json. -->"
END = "<!-- End of what `make scoreboard` writes. -->"
_NOT_TRIED = "not tried"
_HEADING = ("Package", "Version", "Stage reached", "Settings needed", "Ran on a GPU", "Notes")


def write_table(page: Path, listed: PackageList, results: Mapping[str, Result]) -> None:
    text = page.read_text(encoding="utf-8")
    before, start, rest = text.partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise SystemExit(f"{page} lacks the two comments between which the table goes")
    page.write_text(f"{before}{START}\n\n{table(listed, results)}\n\n{END}{after}", "utf-8")


def table(listed: PackageList, results: Mapping[str, Result]) -> str:
    """Return the cell that was built, the number of packages at each stage, and a row for each."""
    cell = (
        f"Each package is built for Python {listed.python}, CUDA {listed.cuda} and architecture "
        f"{listed.arch}, and for torch {listed.torch} if it uses torch."
    )
    counts = Counter(result.stage for result in results.values())
    totals = []
    for stage in (*reversed(Stage), None):
        if counts[stage]:
            totals.append(f"**{stage or _NOT_TRIED}**: {counts[stage]}")
    summary = f"Of {len(results)} packages, {'; '.join(totals)}."

    rows = [_HEADING, ("---",) * len(_HEADING)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    for name, package in sorted(listed.packages.items()):
        lines.append(f"| {' | '.join(_row(package, results[name]))} |")
    return "\n".join([cell, "", summary, "", *lines])


def _row(package: Package, result: Result) -> list[str]:
    gpus = []
    for gpu, has_passed in sorted(result.gpus.items()):
        gpus.append(_text(gpu) if has_passed else f"failed on {_text(gpu)}")
    notes = [_text(package.note)]
    if result.attempt and not result.was_imported:
        if result.attempt.kernels_first:
            notes.append("Tried with `--kernels-first`.")
        if result.attempt.error:
            notes.append(f"Stopped: {_code(result.attempt.error)}")
    return [
        package.name,
        package.version,
        result.stage or _NOT_TRIED,
        _settings(result),
        ", ".join(gpus) or "no",
        " ".join(notes).strip(),
    ]


def _settings(result: Result) -> str:
    """Return what the package needed. A build that reached nothing cannot tell."""
    attempt = result.attempt
    if attempt is None or attempt.stage is Stage.NOTHING:
        return "not known" if result.stage else ""
    needed = ["a recipe"] if attempt.used_recipe else []
    for line in attempt.settings.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            needed.append(_code(line))
    return ", ".join(needed) or "none"


def _text(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|])", r"\\\1", " ".join(text.split()))


def _code(text: str) -> str:
    plain = " ".join(text.replace("`", "'").split()).replace("|", r"\|")
    return f"`{plain}`"
