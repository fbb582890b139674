"""What `doctor` has found, as text and as JSON."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwheel.cli import output
from gpuwheel.core.environment import Environment
from gpuwheel.doctor import examine
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.loading import LIBSTDCXX, newest_version
from gpuwheel.doctor.trace import Load

if TYPE_CHECKING:
    from gpuwheel.doctor.best_wheel import BestWheel

_WRAPPER = textwrap.TextWrapper(
    120, subsequent_indent=" " * 13, break_long_words=False, break_on_hyphens=False
)


@dataclass(frozen=True)
class DoctorReport:
    environment: Environment
    loads: Mapping[str, Load]
    faults: Sequence[Diagnosis]  # of the machine
    reports: Sequence[examine.PackageReport]
    fits: Sequence["BestWheel"]


def doctor_report_json(doctor_report: DoctorReport) -> dict[str, object]:
    findings = [_finding_json(None, fault) for fault in doctor_report.faults]
    findings += [
        _finding_json(r.package.name, diagnosis)
        for r in doctor_report.reports
        for diagnosis in r.diagnoses
    ]
    return {
        "environment": _environment_json(doctor_report.environment, doctor_report.loads),
        "packages": [
            {"name": r.package.name, "version": str(r.package.version), "unjudged": r.unjudged}
            for r in doctor_report.reports
        ],
        "findings": findings,
        "wheels": list(map(_fit_json, doctor_report.fits)),
    }


def _fit_json(fit: "BestWheel") -> dict[str, object]:
    named = {
        "package": fit.package,
        "wheel": fit.candidate and str(fit.candidate.name),
        "url": fit.candidate and fit.candidate.shown,
    }
    return named | {"unknown": fit.unknown, "misfits": fit.misfits, "commands": fit.commands}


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
    fields = {
        "package": package,
        "kind": diagnosis.kind,
        "severity": diagnosis.severity,
        "message": diagnosis.cause,
    }
    return fields | {"fixes": list(map(asdict, diagnosis.remedies))}


def show_doctor_report(doctor_report: DoctorReport) -> None:
    """All on stdout, since the whole of it is the result."""
    environment, reports = doctor_report.environment, doctor_report.reports
    for title, text in _environment_rows(environment, doctor_report.loads):
        click.echo(output.as_text(_WRAPPER.fill(f"{title:10} {text}")))
    for diagnosis in (
        *doctor_report.faults,
        *(diagnosis for report in reports for diagnosis in report.diagnoses),
    ):
        headline, *evidence = diagnosis.cause.split("\n")
        click.echo()
        output.labelled(
            diagnosis.severity,
            headline,
            "\n".join([*evidence, *_remedy_lines(diagnosis.remedies)]),
            err=False,
        )
    if sound := [
        str(report.package) for report in reports if not (report.diagnoses or report.unjudged)
    ]:
        click.echo(output.as_text(f"\nNo fault found in {', '.join(sound)}."))
    for reason in dict.fromkeys(report.unjudged for report in reports if report.unjudged):
        names = ", ".join(str(report.package) for report in reports if report.unjudged == reason)
        click.echo(output.as_text(f"\nNot fully judged, since {reason}: {names}."))
    if not reports and not doctor_report.fits:
        click.echo(
            "\nThere is no torch or GPU extension here. --interpreter chooses another environment."
        )
    elif not environment.gpus:
        click.echo(
            "\nNo GPU was found, so no GPU code was judged. --gpu and --driver describe another machine."
        )
    for fit in doctor_report.fits:
        click.echo(output.as_text("\n" + "\n".join(_fit_lines(fit))))


def _environment_rows(
    environment: Environment, loads: Mapping[str, Load]
) -> Iterator[tuple[str, str]]:
    yield (
        "Python",
        f"{environment.python_version}{'t' * environment.python.free_threaded}, {environment.executable}",
    )
    if torch := environment.torch:
        abi = f", {'new' if torch.cxx11_abi else 'old'} C++ ABI" * bool(environment.glibc)
        yield (
            "torch",
            f"{torch.version}, for {torch.build.title}{abi}"
            + ", a vendor's build" * torch.is_vendors,
        )
    yield "driver", environment.driver.version if environment.driver else "none of NVIDIA's"
    for gpu in environment.gpus:
        yield (
            "GPU",
            gpu.name if gpu.arch.long_name in gpu.name else f"{gpu.name}, {gpu.arch.long_name}",
        )
    if environment.glibc:
        yield "glibc", str(environment.glibc)
    if glibcxx := _glibcxx(loads):
        yield "libstdc++", f"GLIBCXX {glibcxx}, {loads[LIBSTDCXX].path}"
    by_folder: dict[Path, list[str]] = defaultdict(list)
    for name, load in loads.items():
        if load.path and name != LIBSTDCXX:
            above = (
                parent for parent in load.path.parents[2:3] if parent.name == "nvidia"
            )  # pip's, all in one row
            by_folder[next(above, load.path.parent)].append(name)
    for folder, names in by_folder.items():
        yield "libraries", f"in {folder}: {', '.join(names)}"


def _remedy_lines(ways: Sequence[Remedy]) -> Iterator[str]:
    for number, remedy in enumerate(ways):
        title = f"Or {remedy.title[0].lower()}{remedy.title[1:]}" if number else remedy.title
        yield f"{title}:\n  {remedy.command}" if remedy.command else f"{title}."
        if remedy.note:
            yield f"  {remedy.note}"


def _fit_lines(fit: "BestWheel") -> Iterator[str]:
    if fit.candidate:
        yield f"The wheel that fits is {fit.candidate.name}"
        if fit.unknown:
            yield f"The index does not tell {', or '.join(fit.unknown)}, so ask again once it is installed."
    elif fit.misfits:
        reasons = ", ".join(f"{count} {reason}" for reason, count in fit.misfits.items())
        yield f"No wheel of {fit.package} in the index fits ({reasons}). This builds one:"
    else:
        yield f"The index has no wheel of {fit.package}. This builds one:"
    yield from (f"  {line}" for line in fit.commands.values())
    if fit.note:
        yield fit.note
