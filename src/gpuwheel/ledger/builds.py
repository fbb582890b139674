"""The record of one build."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpuwheel.checks.rule import Finding
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.ledger import files

RECIPE = "recipe"  # This entry of a record's `tools` names the recipe that was applied.
SWITCHES = "switches"  # This one has each switch that gpuwheel set by itself, as NAME=value.


@dataclass(frozen=True)
class BuildRecord:
    """How one wheel was built, and what the rules found in it."""

    wheel: str
    sha256: str
    cell: Mapping[str, Any]
    commit: str | None
    tools: Mapping[str, Sequence[str]]  # This gives each tool's packages as exact pins.
    findings: Sequence[Finding]
    waived: Sequence[Finding]
    gpuwheel: str
    time: str
    twin: bool = False  # Whether it is the copy without a label, for PyPI.
    matched: bool = False  # Whether it was built with --match, which lifts `exclude` and `only`.
    package: str = ""  # This is its package's name in a fleet, if it was built in one.
    # A combined wheel is made of the wheels with these digests. Its `cell` is that of the last.
    combines: Sequence[str] = ()

    @property
    def project(self) -> str:
        """The normalised name by which a fleet knows the wheel's project."""
        return self.package or canonicalize_name(self.wheel.partition("-")[0])


def write_record(wheelhouse: Path, record: BuildRecord) -> Path:
    fields = asdict(record)
    if not record.matched:
        del fields["matched"]
    title = record.cell["id"]
    if record.combines:
        title = f"{Cell.from_json(record.cell).python.tag}-combined-{record.cell['platform']}"
    else:
        del fields["combines"]
    if record.package:
        title = f"{record.package}-{title}"
    else:
        del fields["package"]
    return files.write(wheelhouse, "build", title, fields)


def read_record(path: Path) -> BuildRecord:
    return files.read(path, "build", _parse)


def _parse(data: dict[str, Any]) -> BuildRecord:
    tools = {}
    for tool, pins in data["tools"].items():
        tools[tool] = [str(pin) for pin in pins]
    return BuildRecord(
        wheel=data["wheel"],
        sha256=data["sha256"],
        cell=dict(data["cell"], id=Cell.from_json(data["cell"]).id),
        commit=data["commit"],
        tools=tools,
        findings=[Finding(**finding) for finding in data["findings"]],
        waived=[Finding(**finding) for finding in data["waived"]],
        gpuwheel=data["gpuwheel"],
        time=str(data["time"]),
        twin=bool(data["twin"]),
        matched=bool(data.get("matched")),
        package=str(data.get("package", "")),
        combines=tuple(map(str, data.get("combines", ()))),
    )


def had_no_recipe(records: Mapping[str, BuildRecord]) -> bool:
    """Whether these records were built without a recipe, so that none may change their rebuild."""
    return bool(records) and not any(RECIPE in record.tools for record in records.values())


def read_records(paths: Sequence[Path]) -> list[BuildRecord]:
    """Return the cells' records, oldest first. A path is a record, a ledger or a wheelhouse."""
    records: list[BuildRecord] = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [*sorted(path.glob("build-*.json")), *files.find(path, "build")]
        if not found:
            raise UsageError(f"{path} holds no build records")
        of_cells = [record for record in map(read_record, found) if not record.combines]
        if not of_cells:
            raise UsageError(
                f"{path} is the record of a combined wheel, which names no tools",
                "Give the records of the wheels that it was made of, or their whole ledger.",
            )
        records += of_cells
    # A twin counts as earlier than the wheel it copies.
    return sorted(records, key=lambda record: (record.time, not record.twin))


def newest_records(paths: Sequence[Path], project: str = "") -> dict[str, BuildRecord]:
    """Return the last record of each cell. Where projects share a ledger, only `project` counts."""
    records = read_records(paths)
    projects = sorted({record.project for record in records})
    if project in projects:
        records = [record for record in records if record.project == project]
    elif len(projects) > 1 and any(record.package for record in records):
        raise UsageError(
            f"the records are of several packages: {', '.join(projects)} (--locked)",
            "Name the files of this project's records.",
        )
    return {record.cell["id"]: record for record in records}
