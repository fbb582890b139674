"""The command line. It parses the flags, calls `pipeline`, and prints; nothing else prints.

commands/ has a module for each command, and reports/ shows each command's report as text and as
JSON. options.py turns flags into typed options. Start with commands/plan.py.
"""

import contextlib
import errno
import gc
import importlib
import itertools
import os
import sys
from typing import NoReturn

import click

from gpuwheel.cli import output
from gpuwheel.core.errors import INTERRUPTED, Cancelled, GpuwheelError
from gpuwheel.core.system import SYSTEM
from gpuwheel.net.network import adopt_synonyms
from gpuwheel.pipeline.stopping import IdleShard, end_commands

_COMMANDS = (
    "init",
    "plan",
    "build",
    "combine",
    "exec",
    "inspect",
    "check",
    "test",
    "publish",
    "release",
    "ci",
    "doctor",
    "cache",
    "completion",
    "schema",
)
# This is each command's JSON for a shard with nothing to do.
_IDLE_JSON: dict[str, dict[str, object]] = {
    "build": {"wheels": [], "sdist": None, "failed": [], "unfinished": [], "stopped": []},
    "exec": {"runs": []},
    "release": {"build": None, "test": None, "publish": None},
}


class _Commands(click.Group):
    """Imports only the command that runs, so that the quick ones start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        """Run the command. With --json, stdout gets one object even if there is no result."""
        as_json = "--json" in itertools.takewhile(lambda word: word != "--", ctx.args)
        try:
            return self._invoke(ctx, as_json=as_json)
        except GpuwheelError as error:
            if as_json and output.JSON_SHOWN not in ctx.meta:
                with contextlib.suppress(OSError):  # The full disk may be the one of stdout.
                    output.show_json({"error": error.message, "fix": error.fix})
            raise

    def _invoke(self, ctx: click.Context, *, as_json: bool) -> object:
        try:
            return super().invoke(ctx)
        except IdleShard:
            output.say("this shard has no cell for this machine")
            if as_json:
                output.show_json(_IDLE_JSON[str(ctx.invoked_subcommand)])
            return 0
        except BrokenPipeError:  # click ends quietly on this, as after `| head`.
            raise
        except OSError as error:
            raise _from_system(error) from None


def _from_system(error: OSError) -> GpuwheelError:
    """Return an error of the operating system as one of ours."""
    message = str(error.strerror or error)
    if isinstance(error.filename, str | bytes):
        message += f": {os.fsdecode(error.filename)}"
    if error.errno != errno.ENOSPC:
        return GpuwheelError(message)
    return GpuwheelError(
        message,
        "Free some space there. `gpuwheel cache info` shows what gpuwheel itself keeps, and where.",
    )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpuwheel")
def gpuwheel() -> None:
    """Build CUDA wheels for a whole Python, torch and CUDA matrix."""


def main() -> NoReturn:
    """Run the command line, and turn each way of ending into a message and an exit status."""
    # At its default of 700, the garbage collector takes a quarter of the time that imports take.
    gc.set_threshold(50_000)
    adopt_synonyms()
    SYSTEM.interrupt_on_stop()
    try:
        sys.exit(gpuwheel.main(prog_name="gpuwheel", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, Cancelled, KeyboardInterrupt):
        end_commands()
        output.say("interrupted")
        sys.exit(INTERRUPTED)
    except OSError as error:
        _exit_with(_from_system(error))
    except GpuwheelError as error:
        _exit_with(error)


def _exit_with(error: GpuwheelError) -> NoReturn:
    output.show_error(error)
    sys.exit(error.exit_status)
