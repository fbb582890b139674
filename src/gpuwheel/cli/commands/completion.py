"""gpuwheel completion"""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def command(context: click.Context, /, shell: str) -> None:
    """Print the script that makes SHELL complete commands, flags and versions.

    \b
    bash, zsh:  eval "$(gpuwheel completion bash)"
    fish:       gpuwheel completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(
        completion(context.find_root().command, {}, "gpuwheel", "_GPUWHEEL_COMPLETE").source()
    )
