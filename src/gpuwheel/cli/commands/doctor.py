"""Declares `gpuwheel doctor`."""

from collections.abc import Sequence

import click

from gpuwheel.cli import output
from gpuwheel.cli.options import PATH_OR_TEXT
from gpuwheel.cli.reports.doctor import doctor_json, show_doctor_report
from gpuwheel.core.arch import Arch
from gpuwheel.core.environment import Gpu
from gpuwheel.core.gpus import known_gpus, parse_driver, parse_gpu
from gpuwheel.pipeline.doctor import DoctorOptions, diagnose
from gpuwheel.pipeline.options import listed, parsed


@click.command("doctor")
@click.argument("package", required=False)
@click.option(
    "--interpreter",
    type=PATH_OR_TEXT,
    help="The environment to examine, or its Python [default: the Python on PATH].",
)
@click.option(
    "--index",
    metavar="URL",
    help="Find a wheel that fits in this index, web page, folder or GitHub repository's releases.",
)
@click.option(
    "--gpu",
    multiple=True,
    metavar="LIST",
    help="Assume these GPUs instead of this machine's, such as 9.0,A100.",
)
@click.option(
    "--driver",
    metavar="VERSION",
    help="Assume this NVIDIA driver instead of this machine's, such as 580.",
)
@output.json_option
def command(
    *,
    package: str | None,
    interpreter: str | None,
    index: str | None,
    gpu: Sequence[str],
    driver: str | None,
    as_json: bool,
) -> int:
    """Explain why an installed package fails, and how to fix it.

    Without PACKAGE, every GPU extension in the environment is examined. Each package is imported
    in a separate process.
    """
    gpus = [parsed("--gpu", _assumed_gpu, text) for text in listed(gpu)]
    branch = None if driver is None else parsed("--driver", parse_driver, driver)
    report = diagnose(DoctorOptions(package, interpreter, index, gpus, branch), output.show_event)
    if as_json:
        output.show_json(doctor_json(report))
    else:
        show_doctor_report(report)
    return report.exit_status


def _assumed_gpu(text: str) -> Gpu:
    """Return the GPU for a product name such as A100, or for an architecture such as 9.0."""
    arch = parse_gpu(text)
    try:
        Arch.parse(text)
    except ValueError:  # The text is a product name, so the GPU keeps it.
        return Gpu(text, arch)
    names = known_gpus().get(arch, [arch.long_name])
    return Gpu(names[0], arch)
