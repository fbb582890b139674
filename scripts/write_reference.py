"""Writes the parts of the manual that come from the code: the keys, the rules and the schema."""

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
_RULES_INTRODUCTION = """\
# Rules

<!-- `make docs` writes this page, from the rules themselves. -->

`check`, `build` and `publish` apply these rules to each wheel. An error means that the wheel will
fail for some user. [Inspect and check a wheel](../guides/checking.md) shows how to run the rules,
and how to ignore one."""


def _row(texts: Sequence[str]) -> str:
    escaped = [text.replace("|", r"\|") for text in texts]
    return "| " + " | ".join(escaped) + " |"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    separator = ["---"] * len(heading)
    return "\n".join(_row(texts) for texts in [heading, separator, *rows])


def _key_table(keys: Iterable[Key]) -> str:
    # The links in a key's text start from docs/, and the page is one folder below that.
    rows = [(f"`{key.name}`", key.kind.name, key.doc.replace("](", "](../")) for key in keys]
    return _table(("Key", "Value", "Meaning"), rows)


def _key_sections() -> list[str]:
    """Return the headings, paragraphs and tables that list every key and template field."""
    cell_keys = keys_of(CellSettings)
    matrix_keys = [key for key in keys_of(Settings).values() if key.name not in cell_keys]
    fields = [(f"`{{{name}}}`", meaning) for name, meaning in ALL_FIELDS.items()]
    return [
        "## Keys of the whole matrix",
        _key_table(matrix_keys),
        "## Keys of a cell",
        "Set these at the top level for all cells, or in `[[overrides]]` for some of them.",
        _key_table(cell_keys.values()),
        "## Keys of a task",
        "These go into a `[[tasks]]` table.",
        _key_table(keys_of(Task).values()),
        "## Keys of a suite",
        "These go into a `[[suites]]` table.",
        _key_table(keys_of(Suite).values()),
        "## Keys of a publishing target",
        "These go into a `[[publish]]` table.",
        _key_table(keys_of(TargetSettings).values()),
        "## Keys of a condition",
        "These go into a target's `when`. A table matches if all of its keys do.",
        _key_table(keys_of(Condition).values()),
        "## Keys of `[ci]`",
        _key_table(keys_of(CiSettings).values()),
        "## Keys of `[[ci.steps]]`",
        _key_table(keys_of(WorkflowStep).values()),
        "## Template fields",
        _table(("Field", "Value"), fields),
    ]


def _settings_page(current: str) -> str:
    """Return the settings page, with the text between its two markers written again."""
    before, _, rest = current.partition(_START)
    _, found, after = rest.partition(_END)
    if not found:
        raise SystemExit(f"docs/reference/settings.md needs these two lines:\n{_START}\n{_END}")
    return before + "\n\n".join([_START, *_key_sections(), _END]) + after


def _rules_page() -> str:
    blocks = [_RULES_INTRODUCTION]
    for module, rules in GROUPS.items():
        rows = [(f"`{rule.name}`", rule.severity, rule.meaning, rule.fix) for rule in rules]
        blocks.append(f"## {module.__doc__}")
        blocks.append(_table(("Rule", "Severity", "Problem", "Fix"), rows))
    return "\n\n".join(blocks) + "\n"


def generated() -> dict[Path, str]:
    """Return the text that each generated file should have."""
    settings = DOCS / "reference/settings.md"
    return {
        DOCS / "reference/rules.md": _rules_page(),
        settings: _settings_page(settings.read_text(encoding="utf-8")),
        DOCS / "gpuwheel.schema.json": schema_text(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
