"""gpuwheel check"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gpuwheel.checks.judge import Verdict, judge, require_rules
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.cli import output
from gpuwheel.cli.wheels import annotate, find_wheels, finding_json, show_findings
from gpuwheel.core import units
from gpuwheel.core.errors import UsageError
from gpuwheel.core.gpus import parse_driver, parse_gpu
from gpuwheel.pipeline.options import listed, parsed
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.settings.model import CellSettings, Settings
from gpuwheel.wheels.wheel import Wheel, read_wheel


@click.command("check")
@click.argument("wheels", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--gpu",
    multiple=True,
    metavar="LIST",
    help="Demand that it runs on these, as in 9.0,A100,gfx942.",
)
@click.option(
    "--driver", metavar="VERSION", help="Demand that this NVIDIA driver loads it, as in 580."
)
@click.option(
    "--torch",
    metavar="VERSION",
    help="Check symbols and requirements against this torch: 2.8, 2.8.0+cu126, torch's wheel or its site-packages.",
)
@click.option(
    "--for",
    "destinations",
    multiple=True,
    type=click.Choice(["pypi", "github"], case_sensitive=False),
    help="Apply the limits of this destination.",
)
@click.option(
    "--waive",
    multiple=True,
    metavar="LIST",
    help="Replaces `waive`: rules whose findings do not count.",
)
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="The settings file."
)
@click.option("--profile", metavar="NAME", help="Lay [profiles.NAME] over the settings.")
@output.json_option
def command(wheels: Sequence[Path], torch: str | None, as_json: bool, **options: Any) -> int:
    """Judge any wheel by the rules, without running any of it. A folder stands for its wheels."""
    flags = [("--waive", "waive", list(options["waive"]))] if options["waive"] else []
    settings = load_settings(
        options["config"] or find_settings_file(Path.cwd()), options["profile"], flags
    )
    require_rules(settings.waive, settings.where("waive"))
    expectations = Expectations(
        gpus=[parsed("--gpu", parse_gpu, text) for text in listed(options["gpu"])],
        driver=parsed("--driver", parse_driver, options["driver"])
        if options["driver"] is not None
        else None,
        destinations=options["destinations"],
    )
    verdicts: dict[Path, Verdict] = {}
    unreadable: dict[Path, UsageError] = {}
    for path in find_wheels(wheels):
        try:
            wheel, own = _read(path, settings)
        except UsageError as error:
            output.show_error(unreadable.setdefault(path, error))
            continue
        require_rules(own.waive, own.where("waive"))
        checked = WheelUnderCheck(wheel, expectations)
        if torch is not None:
            from gpuwheel.cli.named_torch import with_torch  # it brings uv and an HTTP client

            checked = with_torch(checked, torch, settings)
        verdicts[path] = judge(checked, own.waive)
        _show(path, verdicts[path], as_json=as_json)
    if as_json:
        output.show_json(
            {
                "findings": [
                    finding_json(path, f)
                    for path, verdict in verdicts.items()
                    for f in verdict.findings
                ],
                "waived": [
                    finding_json(path, f)
                    for path, verdict in verdicts.items()
                    for f in verdict.waived
                ],
                "unreadable": [
                    {"wheel": path.name, "error": error.message}
                    for path, error in unreadable.items()
                ],
            }
        )
    return (
        UsageError.exit_status
        if unreadable
        else int(any(verdict.errors for verdict in verdicts.values()))
    )


def _read(path: Path, settings: Settings) -> tuple[Wheel, CellSettings]:
    """Return the wheel and its cell's settings. The cell matters only for a `waive`."""
    if not any("waive" in each.layer.values for each in settings.overrides):
        return read_wheel(path), settings
    from gpuwheel.ledger.recorded_wheel import open_recorded_wheels  # slow to import

    (recorded_wheel,) = open_recorded_wheels([path], settings)
    return recorded_wheel.wheel, settings.for_cell(recorded_wheel.cell)


def _show(path: Path, verdict: Verdict, *, as_json: bool) -> None:
    errors = len(verdict.errors)
    counts = [units.count(errors, "error"), units.count(len(verdict.findings) - errors, "warning")]
    counts += [f"{len(verdict.waived)} waived"] if verdict.waived else []
    click.echo(output.as_text(f"{path.name}: {', '.join(counts)}"), err=as_json)
    show_findings("", verdict.findings)
    annotate(path.name, verdict.findings)
