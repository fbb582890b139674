"""Declares `gpuwheel schema`."""

import click

from gpuwheel.settings.schema import schema_text


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the settings, for an editor."""
    click.echo(schema_text(), nl=False)
