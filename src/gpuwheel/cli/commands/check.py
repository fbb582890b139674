"""Declares `gpuwheel check`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from gpuwheel.checks.wheel_under_check import Destination, Expectations
from gpuwheel.cli import output
from gpuwheel.cli.reports.check import check_json, show_check_result
from gpuwheel.core.gpus import parse_driver, parse_gpu
from gpuwheel.pipeline.check import CheckOptions, check
from gpuwheel.pipeline.options import listed, parsed


@click.command("check")
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--gpu",
    multiple=True,
    metavar="LIST",
    help="Fail unless the wheel runs on these GPUs, such as 9.0,A100,gfx942.",
)
@click.option(
    "--driver",
    metavar="VERSION",
    help="Fail unless the wheel works with this NVIDIA driver, such as 580.",
)
@click.option(
    "--torch",
    metavar="VERSION",
    help="Check symbols and requirements against this torch: a version such as 2.8 or "
    "2.8.0+cu126, a torch wheel, or a site-packages folder.",
)
@click.option(
    "--for",
    "destinations",
    multiple=True,
    type=click.Choice(["pypi", "github"], case_sensitive=False),
    help="Also check the upload limits of PyPI or of GitHub releases.",
)
@click.option(
    "--waive",
    multiple=True,
    metavar="LIST",
    help="Ignore the findings of these rules. Overrides the setting `waive`.",
)
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="The settings file."
)
@click.option("--profile", metavar="NAME", help="Apply [profiles.NAME] on top of the settings.")
@output.json_option
def command(
    *,
    wheels: Sequence[Path],
    gpu: Sequence[str],
    driver: str | None,
    torch: str | None,
    destinations: Sequence[Destination],
    waive: Sequence[str],
    config: Path | None,
    profile: str | None,
    as_json: bool,
) -> int:
    """Check any wheel for faults, without running its code.

    WHEELS are wheel files, or folders of them [default: wheelhouse/].
    """
    gpus = [parsed("--gpu", parse_gpu, text) for text in listed(gpu)]
    branch = None if driver is None else parsed("--driver", parse_driver, driver)
    expectations = Expectations(gpus=gpus, driver=branch, destinations=destinations)
    options = CheckOptions(wheels, expectations, torch, waive, config, profile)
    report = check(options, output.show_event, partial(show_check_result, as_json=as_json))
    if as_json:
        output.show_json(check_json(report))
    return report.exit_status
