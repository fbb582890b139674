"""gpuwheel doctor"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import click
from packaging.utils import canonicalize_name

from gpuwheel.cli import output
from gpuwheel.cli.options import PATH_OR_TEXT, listed, parsed
from gpuwheel.core.environment import Driver, Environment, Gpu
from gpuwheel.core.errors import UsageError
from gpuwheel.core.gpus import gpu_title, parse_driver, parse_gpu
from gpuwheel.core.host import cancelling
from gpuwheel.doctor import commands, examine, remedies
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.loading import LIBSTDCXX, newest_version
from gpuwheel.doctor.trace import Load
from gpuwheel.hosts.local import LocalHost
from gpuwheel.settings.kinds import unknown
from gpuwheel.sources.project import requirement_name
from gpuwheel.toolchain.survey import find_interpreter, survey
from gpuwheel.wheels.installed import InstalledPackage, installed_packages


@click.command("doctor")
@click.argument("package", required=False)
@click.option("--interpreter", type=PATH_OR_TEXT, help="The environment, or its Python [default: the one on PATH].")
@click.option(
    "--index", metavar="URL", help="Name the wheel that fits: in an index, a page, a folder or GitHub releases."
)
@click.option(
    "--gpu", multiple=True, metavar="LIST", help="Judge for these GPUs, as in 9.0,A100, and not this machine's."
)
@click.option("--driver", metavar="VERSION", help="Likewise for NVIDIA's driver, as in 580.")
@output.json_option
def command(package: str | None, interpreter: str | None, index: str | None, as_json: bool, **machine: Any) -> int:
    """Say why PACKAGE fails in an environment, and what mends it. The default is every GPU extension there.

    It imports each package, in a process of its own.
    """
    with cancelling(LocalHost()) as host:
        environment = _supposing(survey(host, find_interpreter(interpreter, "--interpreter")), **machine)
        packages = installed_packages(environment.path)
        name, chosen = _chosen(packages, package, environment, may_be_absent=index is not None)
        reports = []
        for report in examine.examine(host, environment, packages, chosen):
            output.say(f"examined {report.package}")
            reports.append(report)
        loads = examine.loaded_libraries(host, environment, reports)
    failing = [report.package.name for report in reports if report.has_errors]
    sought = [] if index is None else [name] if name else [name for name in failing if name != "torch"]
    fits = [_fit(str(index), name, environment, packages.get(name), name in failing) for name in sought]
    faults = list(examine.machine_faults(environment, loads))
    if as_json:
        found = [(None, fault) for fault in faults] + [(r.package.name, d) for r in reports for d in r.diagnoses]
        output.show_json(
            {
                "environment": _environment_json(environment, loads),
                "packages": [{"name": r.package.name, "version": str(r.package.version)} for r in reports],
                "findings": [_finding_json(name, diagnosis) for name, diagnosis in found],
                "wheels": fits,
            }
        )
    else:
        _show(environment, loads, faults, reports, fits)
    return int(bool(failing or faults) or any(fit["wheel"] is None for fit in fits))


def _supposing(environment: Environment, gpu: Sequence[str], driver: str | None) -> Environment:
    if gpu:
        archs = (parsed("--gpu", parse_gpu, text) for text in listed(gpu))
        environment = replace(environment, gpus=[Gpu(gpu_title(arch), arch) for arch in archs])
    if driver is not None:
        branch = parsed("--driver", parse_driver, driver)
        environment = replace(environment, driver=Driver(str(branch), branch))
    return environment


def _chosen(
    packages: Mapping[str, InstalledPackage], given: str | None, environment: Environment, *, may_be_absent: bool
) -> tuple[str | None, list[InstalledPackage]]:
    if given is None:
        return None, examine.gpu_extensions(packages)
    if not requirement_name(given) or re.search(r"[^\w. -]", given):
        raise UsageError(f"{given!r} is not the name of a package")
    if found := examine.named_package(packages, given.strip()):
        return found.name, [found]
    if may_be_absent:
        return canonicalize_name(given.strip()), []
    message = f"{unknown('package', given, packages)} ({environment.executable})"
    raise UsageError(
        message, "Choose another environment with --interpreter, or find a wheel for this one with --index."
    )


def _fit(
    index: str, name: str, environment: Environment, installed: InstalledPackage | None, is_broken: bool
) -> dict[str, Any]:
    from gpuwheel.doctor.fit import choose  # these bring an HTTP client
    from gpuwheel.doctor.offers import offers_in

    version = installed.version if installed else None
    choice = choose(offers_in(index, name, environment), environment, version, is_broken=is_broken)
    result = {"package": name, "wheel": None, "url": None, "unknown": choice.unknown, "misfits": dict(choice.misfits)}
    if (offer := choice.offer) is None:
        return result | {"commands": {"build": remedies.building(environment, name, installed).command}}
    url = re.sub(r"^(https?://)[^/]*@", r"\1", offer.location)  # a report gets pasted into public threads
    replacing = name if version and (version == offer.name.version or not version.local) else ""
    lines = {
        i: commands.install(environment, url, replacing=replacing, installer=i) for i in get_args(commands.Installer)
    }
    return result | {"wheel": str(offer.name), "url": url, "commands": lines}


def _glibcxx(loads: Mapping[str, Load]) -> str | None:
    path = loads[LIBSTDCXX].path if LIBSTDCXX in loads else None
    return str(version) if path and (version := newest_version(path, "GLIBCXX")) else None


def _environment_json(environment: Environment, loads: Mapping[str, Load]) -> dict[str, object]:
    torch = environment.torch
    return {
        "interpreter": str(environment.executable),
        "python": str(environment.python),
        "platform": str(environment.platform),
        "torch": torch and str(torch.version),
        "torch_build": torch and str(torch.build),
        "cxx11_abi": torch and torch.cxx11_abi,
        "vendor_torch": bool(torch and torch.is_vendors),
        "driver": environment.driver and environment.driver.version,
        "gpus": [{"name": gpu.name, "arch": str(gpu.arch)} for gpu in environment.gpus],
        "glibc": environment.glibc and str(environment.glibc),
        "glibcxx": _glibcxx(loads),
        "libraries": {name: str(load.path) for name, load in loads.items()},
    }


def _finding_json(package: str | None, diagnosis: Diagnosis) -> dict[str, object]:
    fields = {"package": package, "kind": diagnosis.kind, "severity": diagnosis.severity, "message": diagnosis.cause}
    return fields | {"fixes": list(map(asdict, diagnosis.remedies))}


def _show(
    environment: Environment,
    loads: Mapping[str, Load],
    faults: Sequence[Diagnosis],
    reports: Sequence[examine.Report],
    fits: Sequence[Mapping[str, Any]],
) -> None:
    """All on stdout, since the whole of it is the result."""
    for title, text in _environment_rows(environment, loads):
        click.echo(
            output.as_text(
                textwrap.fill(
                    f"{title:10} {text}",
                    120,
                    subsequent_indent=" " * 13,
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            )
        )
    for diagnosis in (*faults, *(diagnosis for report in reports for diagnosis in report.diagnoses)):
        headline, *evidence = diagnosis.cause.split("\n")
        click.echo()
        output.labelled(
            diagnosis.severity, headline, "\n".join([*evidence, *_remedy_lines(diagnosis.remedies)]), err=False
        )
    if sound := [str(report.package) for report in reports if not report.diagnoses]:
        click.echo(output.as_text(f"\nNo fault found in {', '.join(sound)}."))
    if not reports and not fits:
        click.echo("\nThere is no torch or GPU extension here. --interpreter chooses another environment.")
    elif not environment.gpus:
        click.echo("\nNo GPU was found, so no GPU code was judged. --gpu and --driver describe another machine.")
    for fit in fits:
        click.echo(output.as_text("\n" + "\n".join(_fit_lines(fit))))


def _environment_rows(environment: Environment, loads: Mapping[str, Load]) -> Iterator[tuple[str, str]]:
    yield "Python", f"{environment.python_version}{'t' * environment.python.free_threaded}, {environment.executable}"
    if torch := environment.torch:
        abi = f", {'new' if torch.cxx11_abi else 'old'} C++ ABI" * bool(environment.glibc)
        yield "torch", f"{torch.version}, for {torch.build.title}{abi}" + ", a vendor's build" * torch.is_vendors
    yield "driver", environment.driver.version if environment.driver else "none of NVIDIA's"
    for gpu in environment.gpus:
        yield "GPU", gpu.name if gpu.arch.long_name in gpu.name else f"{gpu.name}, {gpu.arch.long_name}"
    if environment.glibc:
        yield "glibc", str(environment.glibc)
    if glibcxx := _glibcxx(loads):
        yield "libstdc++", f"GLIBCXX {glibcxx}, {loads[LIBSTDCXX].path}"
    by_folder: dict[Path, list[str]] = defaultdict(list)
    for name, load in loads.items():
        if load.path and name != LIBSTDCXX:
            by_folder[next((p for p in load.path.parents[1:2] if p.parent.name == "nvidia"), load.path).parent].append(
                name
            )
    for folder, names in by_folder.items():
        yield "libraries", f"in {folder}: {', '.join(names)}"


def _remedy_lines(ways: Sequence[Remedy]) -> Iterator[str]:
    for number, remedy in enumerate(ways):
        title = f"Or {remedy.title[0].lower()}{remedy.title[1:]}" if number else remedy.title
        yield f"{title}:\n  {remedy.command}" if remedy.command else f"{title}."


def _fit_lines(fit: Mapping[str, Any]) -> Iterator[str]:
    if fit["wheel"]:
        yield f"The wheel that fits is {fit['wheel']}"
        if fit["unknown"]:
            yield f"The index does not tell {', or '.join(fit['unknown'])}, so ask again once it is installed."
    elif fit["misfits"]:
        reasons = ", ".join(f"{count} {reason}" for reason, count in fit["misfits"].items())
        yield f"No wheel of {fit['package']} in the index fits ({reasons}). This builds one:"
    else:
        yield f"The index has no wheel of {fit['package']}. This builds one:"
    yield from (f"  {line}" for line in fit["commands"].values())
