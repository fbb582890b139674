"""Writes a build's timings as one HTML page, which needs no other file and no network."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import units
from gpuwheel.core.events import COMPILING
from gpuwheel.core.files import replacing
from gpuwheel.pipeline.timings.figures import Stage, TimedStep, Timings
from gpuwheel.pipeline.timings.log import tool_and_arch

# These name the colours of the style sheet.
_STAGE_KINDS = {
    "preparing": "prepare",
    "before-build": "prepare",
    "listing files": "prepare",
    COMPILING: "compile",
    "finishing": "finish",
    "after-build": "finish",
    "making the sdist": "finish",
    "delivering": "finish",
    "checking": "check",
}
_TOOL_KINDS = {
    "preprocess": "preprocess",
    "cudafe++": "front",
    "cicc": "device",
    "clang": "device",
    "ptxas": "assemble",
    "lld": "assemble",
    "host": "host",
    "host clang": "host",
}


@dataclass(frozen=True)
class _CellRow:
    """The stages of one cell, or those before the first cell."""

    name: str
    result: str
    stages: Sequence[Stage]
    seconds: float
    by_kind: Mapping[str, float]  # These are the seconds that each kind of stage took.


def write_page(path: Path, title: str, timings: Timings, results: Mapping[str, str]) -> None:
    """Write the page. `results` has a word such as "built" for each cell's id."""
    import jinja2  # A build without --timings has no use for it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuwheel.pipeline.timings"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"time": _time, "size": units.size, "count": _count, "kind": _kind}
    text = environment.get_template("timings.html").render(
        title=title,
        outcome=_outcome(results),
        timings=timings,
        rows=_cell_rows(timings, results),
        data=_script_data(timings),
    )
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode(errors="replace"))


def _outcome(results: Mapping[str, str]) -> str:
    """Return a text such as "3 cells: 2 built, 1 failed"."""
    counts = [f"{number} {result}" for result, number in Counter(results.values()).items()]
    return f"{units.count(len(results), 'cell')}: {', '.join(counts)}"


def _count(number: int, noun: str) -> str:
    return units.count(number, noun).replace(str(number), f"{number:,}")


def _time(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    return units.duration(seconds)


def _kind(stage: Stage) -> str:
    return _STAGE_KINDS.get(stage.stage, "fetch")


def _cell_rows(timings: Timings, results: Mapping[str, str]) -> list[_CellRow]:
    """Return a row for each cell that was started, in the order of their starts."""
    stages = defaultdict(list)
    for stage in timings.stages:
        stages[stage.cell].append(stage)
    steps = defaultdict(list)
    for step in timings.steps:
        steps[step.cell].append(step)

    rows = []
    for cell, own_stages in stages.items():
        by_kind: dict[str, float] = defaultdict(float)
        for stage in own_stages:
            by_kind[_kind(stage)] += stage.seconds
            if stage.stage == COMPILING and cell:
                busy = _busy_seconds(stage, steps[cell])
                by_kind["steps"] += busy
                by_kind["script"] += stage.seconds - busy
        seconds = sum(stage.seconds for stage in own_stages)
        rows.append(_CellRow(cell or "", results.get(cell or "", ""), own_stages, seconds, by_kind))
    return rows


def _busy_seconds(stage: Stage, steps: Sequence[TimedStep]) -> float:
    """Return for how much of `stage` at least one of `steps` ran. They are sorted by start."""
    busy = 0.0
    counted_until, stage_end = stage.start, stage.start + stage.seconds
    for step in steps:
        start = max(step.start, counted_until)
        end = min(step.start + step.seconds, stage_end)
        if end > start:
            busy += end - start
            counted_until = end
    return busy


def _script_data(timings: Timings) -> dict[str, object]:
    """Return the steps for timings.js. There may be 100,000, so each name is given only once."""
    names: dict[str, int] = {}
    kinds: dict[str, str] = {}
    rows = []
    for step in timings.steps:
        if step.step not in kinds:
            tool, _ = tool_and_arch(step.step)
            kinds[step.step] = _TOOL_KINDS.get(tool, "other")
        texts = (step.cell, step.source, step.step)
        numbers = [names.setdefault(text, len(names)) for text in texts]
        times = (step.start, step.seconds, step.cpu_seconds)
        rows.append([*numbers, *times, step.peak_memory >> 20, int(step.succeeded)])
    return {"seconds": timings.seconds, "names": list(names), "kinds": kinds, "steps": rows}
