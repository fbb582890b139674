"""Writes the reference in docs/reference/settings.md, and docs/gpuwheel.schema.json, from the settings model."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuwheel.checks.judge import GROUPS
from gpuwheel.settings.ci import CiSettings, WorkflowStep
from gpuwheel.settings.conditions import Condition
from gpuwheel.settings.keys import Key, keys_of
from gpuwheel.settings.model import CellSettings, Settings
from gpuwheel.settings.schema import schema_text
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.tasks import Task
from gpuwheel.settings.template import ALL_FIELDS

DOCS = Path(__file__).resolve().parents[1] / "docs"
_START = "<!-- `make docs` writes what follows, from the settings model. -->"
_END = "<!-- End of what `make docs` writes. -->"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(
        "| " + " | ".join(text.replace("|", r"\|") for text in line) + " |" for line in lines
    )


def _key_table(keys: Iterable[Key]) -> str:
    # The links in a key's text start from docs/, and the page is one folder below that.
    rows = [(f"`{key.name}`", key.kind.name, key.doc.replace("](", "](../")) for key in keys]
    return _table(("Key", "Value", "Meaning"), rows)


def _reference() -> list[str]:
    per_cell = keys_of(CellSettings)
    return [
        "## Keys of the whole matrix",
        _key_table(key for key in keys_of(Settings).values() if key.name not in per_cell),
        "## Keys of a cell",
        "These may also stand in `[[overrides]]`.",
        _key_table(per_cell.values()),
        "## Keys of a task",
        _key_table(keys_of(Task).values()),
        "## Keys of a suite",
        _key_table(keys_of(Suite).values()),
        "## Keys of a publishing target",
        _key_table(keys_of(TargetSettings).values()),
        "## Keys of a condition",
        "A target's `when` holds these. All that one table gives must hold.",
        _key_table(keys_of(Condition).values()),
        "## Keys of `[ci]`",
        _key_table(keys_of(CiSettings).values()),
        "## Keys of `[[ci.steps]]`",
        _key_table(keys_of(WorkflowStep).values()),
        "## Template fields",
        _table(
            ("Field", "Value"), ((f"`{{{name}}}`", meaning) for name, meaning in ALL_FIELDS.items())
        ),
    ]


def _page(current: str) -> str:
    before, _, rest = current.partition(_START)
    _, found, after = rest.partition(_END)
    if not found:
        raise SystemExit(f"docs/reference/settings.md needs these two lines:\n{_START}\n{_END}")
    return before + "\n\n".join([_START, *_reference(), _END]) + after


def _rules() -> str:
    lines = ["# Rules", "", "<!-- `make docs` writes this page, from the rules themselves. -->", ""]
    lines.append(
        "An error means that some user's install will fail. "
        "[Checking](../guides/checking.md) says how to run and waive them."
    )
    for module, rules in GROUPS.items():
        lines += [
            "",
            f"## {module.__doc__}",
            "",
            "| Rule | Severity | Finds | Fix |",
            "| --- | --- | --- | --- |",
        ]
        lines += [
            f"| `{rule.name}` | {rule.severity} | {rule.meaning} | {rule.fix} |" for rule in rules
        ]
    return "\n".join(lines) + "\n"


def generated() -> dict[Path, str]:
    """What each file should hold."""
    page = DOCS / "reference/settings.md"
    return {
        DOCS / "reference/rules.md": _rules(),
        page: _page(page.read_text(encoding="utf-8")),
        DOCS / "gpuwheel.schema.json": schema_text(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
