"""The values of a suite's `runner`, with what planning needs to know of each.

The code that runs a suite there is in gpuwheel.testing.runners.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuwheel.settings.suites import Suite

# Each problem is the attribute to blame and a message.
_Problems = Iterator[tuple[str, str]]


def _no_problems(suite: "Suite") -> _Problems:
    yield from ()


def _container_problems(suite: "Suite") -> _Problems:
    if not suite.image:
        yield "runner", "a container needs an `image`"
    if suite.image_steps:
        yield "image_steps", "only Modal runs `image-steps`; a container needs a finished `image`"


def _ssh_problems(suite: "Suite") -> _Problems:
    if not suite.host or suite.host.startswith("-"):
        yield "host", "the ssh runner needs a `host`"


@dataclass(frozen=True)
class RunnerKind:
    """The facts about one kind of runner that are needed before it starts."""

    # Whether it runs on this machine's operating system. All others run Linux.
    is_native: bool = False
    # Whether it uses the GPUs of another machine than the one that runs gpuwheel.
    is_remote: bool = False
    # Whether the machine that runs gpuwheel must have been set up to log in there.
    needs_login: bool = False
    # These variables hold its credentials.
    secrets: tuple[str, ...] = ()
    # It needs these extras of gpuwheel installed.
    extras: tuple[str, ...] = ()
    # This yields what keeps a suite from running on it.
    problems: Callable[["Suite"], _Problems] = _no_problems


RUNNERS = {
    "local": RunnerKind(is_native=True),
    "container": RunnerKind(problems=_container_problems),
    "ssh": RunnerKind(is_remote=True, needs_login=True, problems=_ssh_problems),
    "modal": RunnerKind(
        is_remote=True, secrets=("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"), extras=("modal",)
    ),
}
