"""gpuwheel doctor"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click
from packaging.utils import canonicalize_name

from gpuwheel.cli import output
from gpuwheel.cli.options import (
    PATH_OR_TEXT,
)
from gpuwheel.cli.reports.doctor import DoctorReport, doctor_report_json, show_doctor_report
from gpuwheel.core.arch import Arch
from gpuwheel.core.environment import Driver, Environment, Gpu
from gpuwheel.core.errors import UsageError
from gpuwheel.core.gpus import known_gpus, parse_driver, parse_gpu
from gpuwheel.core.host import cancelling
from gpuwheel.doctor import examine
from gpuwheel.hosts.local import LocalHost
from gpuwheel.pipeline.options import listed, parsed
from gpuwheel.settings.kinds import unknown
from gpuwheel.sources.project import requirement_name
from gpuwheel.toolchain.python.inspection import find_interpreter, inspect_environment
from gpuwheel.wheels.installed import InstalledPackage, installed_packages

if TYPE_CHECKING:
    from gpuwheel.doctor.best_wheel import BestWheel


@click.command("doctor")
@click.argument("package", required=False)
@click.option(
    "--interpreter",
    type=PATH_OR_TEXT,
    help="The environment, or its Python [default: the one on PATH].",
)
@click.option(
    "--index",
    metavar="URL",
    help="Name the wheel that fits: in an index, a page, a folder or GitHub releases.",
)
@click.option(
    "--gpu",
    multiple=True,
    metavar="LIST",
    help="Judge for these GPUs, as in 9.0,A100, and not this machine's.",
)
@click.option("--driver", metavar="VERSION", help="Likewise for NVIDIA's driver, as in 580.")
@output.json_option
def command(
    package: str | None, interpreter: str | None, index: str | None, as_json: bool, **machine: Any
) -> int:
    """Say why PACKAGE fails in an environment, and what mends it. The default is every GPU extension there.

    It imports each package, in a process of its own.
    """
    with cancelling(LocalHost()) as host:
        environment = _supposing(
            inspect_environment(host, find_interpreter(interpreter, "--interpreter")), **machine
        )
        packages = installed_packages(environment.path)
        name, chosen = _chosen(packages, package, environment, may_be_absent=index is not None)
        reports = []
        for report in examine.examine(host, environment, packages, chosen):
            output.say(f"examined {report.package}")
            reports.append(report)
        loads = examine.loaded_libraries(host, environment, reports)
    failing = [report.package.name for report in reports if report.has_errors]
    sought = (
        [] if index is None else [name] if name else [name for name in failing if name != "torch"]
    )
    fits = [
        _fit(str(index), name, environment, packages.get(name), name in failing) for name in sought
    ]
    doctor_report = DoctorReport(
        environment, loads, list(examine.machine_faults(environment, loads)), reports, fits
    )
    if as_json:
        output.show_json(doctor_report_json(doctor_report))
    else:
        show_doctor_report(doctor_report)
    return int(bool(failing or doctor_report.faults) or any(fit.candidate is None for fit in fits))


def _supposing(environment: Environment, gpu: Sequence[str], driver: str | None) -> Environment:
    if gpu:
        gpus = [parsed("--gpu", _supposed_gpu, text) for text in listed(gpu)]
        environment = replace(environment, gpus=gpus, is_supposed=True)
    if driver is not None:
        branch = parsed("--driver", parse_driver, driver)
        environment = replace(environment, driver=Driver(str(branch), branch), is_supposed=True)
    return environment


def _supposed_gpu(text: str) -> Gpu:
    arch = parse_gpu(text)
    try:
        Arch.parse(text)
    except ValueError:
        return Gpu(text, arch)
    return Gpu(known_gpus().get(arch, [arch.long_name])[0], arch)


def _chosen(
    packages: Mapping[str, InstalledPackage],
    given: str | None,
    environment: Environment,
    *,
    may_be_absent: bool,
) -> tuple[str | None, list[InstalledPackage]]:
    if given is None:
        return None, examine.gpu_extensions(packages)
    given = re.sub(r"==[\w.+*]+$", "", given.strip())  # as `pip freeze` lists it
    if not requirement_name(given) or re.search(r"[^\w. -]", given):
        raise UsageError(f"{given!r} is not the name of a package")
    if found := examine.named_package(packages, given):
        return found.name, [found]
    if may_be_absent:
        return canonicalize_name(given), []
    message = f"{unknown('package', given, packages)} ({environment.executable})"
    raise UsageError(
        message,
        "Choose another environment with --interpreter, or find a wheel for this one with --index.",
    )


def _fit(
    index: str,
    name: str,
    environment: Environment,
    installed: InstalledPackage | None,
    is_broken: bool,
) -> "BestWheel":
    from gpuwheel.doctor.best_wheel import find_best_wheel  # it brings an HTTP client

    return find_best_wheel(index, name, environment, installed, is_broken=is_broken)
