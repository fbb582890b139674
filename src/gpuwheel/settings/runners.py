"""The values of a suite's `runner`, with what planning needs to know of each.

The code that runs a suite there is in gpuwheel.testing.runners.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunnerKind:
    """The facts about one kind of runner that are needed before it starts."""

    # Whether it runs on this machine's operating system. All others run Linux.
    is_native: bool = False
    # Whether it uses the GPUs of another machine than the one that runs gpuwheel.
    is_remote: bool = False
    # Whether the machine that runs gpuwheel must have been set up to log in there.
    needs_login: bool = False
    # The variables that hold its credentials.
    secrets: tuple[str, ...] = ()
    # The extras of gpuwheel that it needs installed.
    extras: tuple[str, ...] = ()


RUNNERS = {
    "local": RunnerKind(is_native=True),
    "container": RunnerKind(),
    "ssh": RunnerKind(is_remote=True, needs_login=True),
    "modal": RunnerKind(
        is_remote=True, secrets=("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"), extras=("modal",)
    ),
}
