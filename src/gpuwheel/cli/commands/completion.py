"""Declares `gpuwheel completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def command(context: click.Context, /, shell: str) -> None:
    """Print a tab completion script for bash, zsh or fish.

    \b
    bash, zsh:  eval "$(gpuwheel completion bash)"
    fish:       gpuwheel completion fish | source
    """
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    root_command = context.find_root().command
    completion = completion_class(root_command, {}, "gpuwheel", "_GPUWHEEL_COMPLETE")
    click.echo(completion.source())
