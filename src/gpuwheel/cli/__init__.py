"""The command line: arguments in, calls, output. Nothing else in gpuwheel prints."""

import contextlib
import errno
import importlib
import itertools
import os
import sys
from typing import NoReturn

import click

from gpuwheel.cli import output
from gpuwheel.core.errors import Cancelled, GpuwheelError
from gpuwheel.core.system import SYSTEM
from gpuwheel.net.network import adopt_synonyms
from gpuwheel.pipeline.errors import IdleShard

_COMMANDS = (
    "init",
    "plan",
    "build",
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
_INTERRUPTED = 130
# What each command's JSON holds when it has done nothing.
_NOTHING: dict[str, dict[str, object]] = {
    "build": {"wheels": [], "sdist": None, "failed": [], "unfinished": [], "stopped": []},
    "exec": {"runs": []},
    "release": dict.fromkeys(("build", "test", "publish")),
}


class _Commands(click.Group):
    """Imports only the command that runs, so that the quick ones start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            importlib.import_module(f"gpuwheel.cli.commands.{cmd_name}").command
            if cmd_name in _COMMANDS
            else None
        )

    def invoke(self, ctx: click.Context) -> object:
        """With --json, stdout holds one object even if the command stops before it has a result."""
        as_json = "--json" in itertools.takewhile(lambda word: word != "--", ctx.args)
        try:
            try:
                return super().invoke(ctx)
            except IdleShard:
                output.say("this shard has no cell for this machine")
                if as_json:
                    output.show_json(_NOTHING[str(ctx.invoked_subcommand)])
                return 0
            except BrokenPipeError:  # click ends quietly, as after `| head`
                raise
            except OSError as error:
                raise _from_system(error) from None
        except GpuwheelError as error:
            if as_json and output.JSON_SHOWN not in ctx.meta:
                with contextlib.suppress(OSError):  # stdout may be what is full
                    output.show_json({"error": error.message, "fix": error.fix})
            raise


def _from_system(error: OSError) -> GpuwheelError:
    fix = (
        "Free some space there. `gpuwheel cache info` shows what gpuwheel itself keeps, and where."
    )
    place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
    return GpuwheelError(f"{error.strerror or error}{place}", fix * (error.errno == errno.ENOSPC))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpuwheel")
def gpuwheel() -> None:
    """Build CUDA wheels for a whole Python, torch and CUDA matrix."""


def _end_leftovers() -> None:
    from gpuwheel.hosts.local import end_leftovers  # slow to import

    end_leftovers()


def main() -> NoReturn:
    adopt_synonyms()
    SYSTEM.interrupt_on_stop()
    try:
        sys.exit(gpuwheel.main(prog_name="gpuwheel", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, Cancelled, KeyboardInterrupt):
        _end_leftovers()
        output.say("interrupted")
        sys.exit(_INTERRUPTED)
    except (GpuwheelError, OSError) as error:
        output.show_error(told := _from_system(error) if isinstance(error, OSError) else error)
        sys.exit(told.exit_status)
