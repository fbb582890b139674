"""The model of one [[tasks]] table."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuwheel.settings import kinds
from gpuwheel.settings.keys import Item, key
from gpuwheel.settings.selector import Selector
from gpuwheel.settings.template import ALL_FIELDS, Template, unknown_fields

TASK_FIELDS = ("build", "prefix", "jobs")


def _template(text: str) -> Template:
    # Task.problems checks the fields, since a task has some of its own.
    return Template(text, is_checked=True)


_COMMANDS = kinds.list_of("shell commands (templates)", kinds.text_as("template", _template))


@dataclass(frozen=True)
class Task(Item):
    """Commands that `gpuwheel exec --task` runs with a cell's toolchain."""

    name: str = key(kinds.TEXT, "", "The name to pass to `gpuwheel exec --task`. Required.")
    select: Selector = key(
        kinds.SELECTOR, Selector({}), "The cells to run the task in. Default: all."
    )
    run: tuple[Template, ...] = key(
        _COMMANDS,
        (),
        "Commands to run in order, in a new copy of the project. They can also use the fields "
        "`{build}`, `{prefix}` and `{jobs}`. Required.",
    )
    installed: tuple[Template, ...] = key(
        _COMMANDS,
        (),
        "Commands that test the installed files. They run after the project's copy and `{build}` "
        "are deleted, when only `{prefix}` is left.",
    )
    environment: Mapping[str, Template] = key(
        kinds.variables(_template),
        {},
        "Environment variables for the task. They win over the cell's.",
    )
    driver_stub: bool = key(
        kinds.BOOLEAN,
        False,
        "On a machine without an NVIDIA driver, let programs load the toolkit's stub as "
        "`libcuda.so.1`. Default: `false`.",
    )

    def problems(self) -> Iterator[tuple[str, str]]:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", self.name):
            yield "name", "a task needs a `name` of up to 60 letters, digits and hyphens"
        if not self.run:
            yield "run", "a task needs `run`"
        known = [*(name for name in ALL_FIELDS if name != "wheel"), *TASK_FIELDS]
        templates_of = {
            "run": self.run,
            "installed": self.installed,
            "environment": self.environment.values(),
        }
        for attribute, templates in templates_of.items():
            for name in unknown_fields(templates, known):
                yield attribute, kinds.unknown("field", name, known)
