"""When a target publishes: conditions on the CI run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpuwheel.ci_service import CiEvent
from gpuwheel.settings import kinds
from gpuwheel.settings.keys import Item, items, key
from gpuwheel.settings.kinds import Kind

REPOSITORY = re.compile(r"[\w-]+/(?!\.+$)[\w.-]+", re.ASCII)
# One part of a filter pattern is * or **, or else a set or a character that ? or + may follow.
_PART = re.compile(r"(\*\*?)|(\[[A-Za-z0-9-]+\]|\\.|[^*?+\[\\])([?+]?)")


def _regex(pattern: str) -> re.Pattern[str]:
    """Compile one of GitHub's filter patterns, so that it means the same as in a trigger."""
    text = pattern.removeprefix("!")
    parts = list(_PART.finditer(text))
    is_fully_parsed = "".join(part[0] for part in parts) == text
    if text and is_fully_parsed:
        with suppress(re.error):
            return re.compile("".join(_part_as_regex(part) for part in parts))
    raise ValueError(f"{pattern!r} is not a filter pattern such as 'release-*' or 'v[0-9]+.*'")


def _part_as_regex(part: re.Match[str]) -> str:
    stars, atom, repeat = part.groups("")
    if stars == "**":
        return ".*"
    if stars == "*":
        return "[^/]*"
    if atom.startswith("["):
        return atom + repeat
    return re.escape(atom[-1]) + repeat


def passes(name: str, patterns: Sequence[str]) -> bool:
    """Whether `name` passes the filter. The last match decides, and a leading `!` means no."""
    name = kinds.normal_name(name)
    for pattern in reversed(patterns):
        if _regex(pattern).fullmatch(name):
            return not pattern.startswith("!")
    return False


def _pattern(text: str) -> str:
    pattern = kinds.literal(kinds.normal_name(text))
    _regex(pattern)  # It raises ValueError for a bad pattern.
    return pattern


def _repository(text: str) -> str:
    if not REPOSITORY.fullmatch(text):
        raise ValueError("expected OWNER/NAME")
    return text


PATTERNS = kinds.list_of("filter patterns", kinds.text_as("pattern", _pattern))
OWNER_AND_NAME = kinds.text_as("`OWNER/NAME`", _repository)
_EVENT = kinds.choice("push", "manual", "schedule", "release")


@dataclass(frozen=True)
class Condition(Item):
    """One table of a target's `when`. It holds if all of its keys do."""

    event: tuple[str, ...] = key(
        kinds.list_of(f"{_EVENT.name}, or several", _EVENT), (), "What started the run."
    )
    branch: tuple[str, ...] = key(PATTERNS, (), "The run is for such a branch.")
    tag: tuple[str, ...] = key(
        PATTERNS, (), "The run is for such a tag. With `branch`, either will do."
    )
    repository: str | None = key(
        OWNER_AND_NAME, None, "The run is in this repository, and not in a fork."
    )

    def holds(self, ci_event: CiEvent) -> bool:
        # No pull request may publish: `pull_request_target` has the ref of its base branch.
        if not ci_event.event or ci_event.is_pull_request:
            return False
        if self.event and ci_event.event not in self.event:
            return False
        if self.repository and self.repository.lower() != ci_event.repository.lower():
            return False
        return self._allows_ref(ci_event.ref)

    def _allows_ref(self, ref: str) -> bool:
        if not self.branch and not self.tag:
            return True
        if ref.startswith("refs/heads/"):
            return passes(ref.removeprefix("refs/heads/"), self.branch)
        if ref.startswith("refs/tags/"):
            return passes(ref.removeprefix("refs/tags/"), self.tag)
        return False

    def problems(self) -> Iterator[tuple[str, str]]:
        message = "an empty list would hold for every run; switch a target off with `when = []`"
        for attribute in self.places:
            if not getattr(self, attribute):
                yield attribute, message


_ONE_TABLE = items(Condition).schema["items"]
_SCHEMA = {"anyOf": [_ONE_TABLE, {"type": "array", "items": _ONE_TABLE}]}
CONDITIONS = Kind("table, or tables", tuple, _SCHEMA, Condition)
