"""The model of one [[tasks]] table."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuwheel.settings import kinds
from gpuwheel.settings.keys import Item, key
from gpuwheel.settings.selector import Selector
from gpuwheel.settings.template import ALL_FIELDS, Template

TASK_FIELDS = ("build", "prefix", "jobs")


def _template(text: str) -> Template:
    return Template(text, is_checked=True)  # by Task.problems, which knows the fields of a task


_COMMANDS = kinds.list_of("shell commands (templates)", kinds.text_as("template", _template))


@dataclass(frozen=True)
class Task(Item):
    name: str = key(kinds.TEXT, "", "Names it for `exec --task`. Required.")
    select: Selector = key(kinds.SELECTOR, Selector({}), "The cells that it runs in. Default: all.")
    run: tuple[Template, ...] = key(
        _COMMANDS,
        (),
        "Run in order, in a new copy of the project, with `{build}`, `{prefix}` and `{jobs}`. Required.",
    )
    installed: tuple[Template, ...] = key(
        _COMMANDS,
        (),
        "Run after that copy and `{build}` are deleted, so that only `{prefix}` is left.",
    )
    environment: Mapping[str, Template] = key(
        kinds.variables(_template), {}, "Variables, over the cell's."
    )
    driver_stub: bool = key(
        kinds.BOOLEAN,
        False,
        "Let programs load the toolkit's stub as `libcuda.so.1`, where there is no driver.",
    )

    def problems(self) -> Iterator[tuple[str, str]]:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", self.name):
            yield "name", "a task needs a `name` of up to 60 letters, digits and hyphens"
        if not self.run:
            yield "run", "a task needs `run`"
        known = [*(name for name in ALL_FIELDS if name != "wheel"), *TASK_FIELDS]
        texts = {
            "run": self.run,
            "installed": self.installed,
            "environment": self.environment.values(),
        }
        for attribute, templates in texts.items():
            for name in sorted(
                {field for template in templates for field in template.fields} - set(known)
            ):
                yield attribute, kinds.unknown("field", name, known)
