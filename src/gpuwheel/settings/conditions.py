"""When a target publishes: conditions on the run of GitHub Actions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuwheel.ci_service import CiEvent
from gpuwheel.settings import kinds
from gpuwheel.settings.keys import Item, items, key
from gpuwheel.settings.kinds import Kind

REPOSITORY = re.compile(r"[\w-]+/(?!\.+$)[\w.-]+", re.ASCII)
_PART = re.compile(r"(\*\*?)|(\[[A-Za-z0-9-]+\]|\\.|[^*?+\[\\])([?+]?)")


def _regex(pattern: str) -> re.Pattern[str]:
    """GitHub's filter patterns, so that one text means the same in a trigger and in a condition."""
    text = pattern.removeprefix("!")
    parts = list(_PART.finditer(text))
    try:
        if not text or "".join(part[0] for part in parts) != text:
            raise re.error("stray character")
        return re.compile("".join(_translated(*part.groups("")) for part in parts))
    except re.error:
        raise ValueError(
            f"{pattern!r} is not a filter pattern such as 'release-*' or 'v[0-9]+.*'"
        ) from None


def _translated(stars: str, atom: str, repeat: str) -> str:
    if stars:
        return ".*" if stars == "**" else "[^/]*"
    return (atom if atom.startswith("[") else re.escape(atom[-1])) + repeat


def passes(name: str, patterns: Sequence[str]) -> bool:
    """The last pattern that matches decides, and one that starts with `!` says no."""
    name = kinds.normal_name(name)
    return next(
        (not p.startswith("!") for p in reversed(patterns) if _regex(p).fullmatch(name)), False
    )


def _pattern(text: str) -> str:
    pattern = kinds.literal(kinds.normal_name(text))
    _regex(pattern)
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
        if (
            not ci_event.event or ci_event.is_pull_request
        ):  # `pull_request_target` has the ref of its base branch
            return False
        refs = {"refs/heads/": self.branch, "refs/tags/": self.tag}
        is_for_ref = any(
            ci_event.ref.startswith(start) and passes(ci_event.ref.removeprefix(start), patterns)
            for start, patterns in refs.items()
        )
        return (
            (not self.event or ci_event.event in self.event)
            and (is_for_ref or not (self.branch or self.tag))
            and (self.repository or ci_event.repository).lower() == ci_event.repository.lower()
        )

    def problems(self) -> Iterator[tuple[str, str]]:
        for attribute in self.places:
            if not getattr(self, attribute):
                yield (
                    attribute,
                    "an empty list would hold for every run; switch a target off with `when = []`",
                )


_ONE = items(Condition).schema["items"]
CONDITIONS = Kind(
    "table, or tables", tuple, {"anyOf": [_ONE, {"type": "array", "items": _ONE}]}, Condition
)
