"""Shows the result of `doctor`, as text and as JSON."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwheel.cli import output
from gpuwheel.core.environment import Environment, InstalledTorch
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examine import PackageReport
from gpuwheel.doctor.loading import LIBSTDCXX
from gpuwheel.doctor.trace import Load
from gpuwheel.pipeline.doctor import DoctorReport

if TYPE_CHECKING:
    from gpuwheel.doctor.best_wheel import BestWheel

_WRAPPER = textwrap.TextWrapper(
    120, subsequent_indent=" " * 13, break_long_words=False, break_on_hyphens=False
)


def doctor_json(report: DoctorReport) -> dict[str, object]:
    """Return the object that `doctor --json` prints."""
    findings = [_finding_json(None, fault) for fault in report.machine_faults]
    packages = []
    for examined in report.packages:
        name, version = examined.package.name, str(examined.package.version)
        build = examined.build.name if examined.build else None
        packages.append(
            {"name": name, "version": version, "build": build, "unjudged": examined.unjudged}
        )
        findings += [_finding_json(name, diagnosis) for diagnosis in examined.diagnoses]
    findings += [_finding_json(name, diagnosis) for name, diagnosis in report.other_files]
    return {
        "environment": _environment_json(report),
        "packages": packages,
        "findings": findings,
        "wheels": [_best_wheel_json(best) for best in report.best_wheels],
    }


def _environment_json(report: DoctorReport) -> dict[str, object]:
    environment = report.environment
    return {
        "interpreter": str(environment.executable),
        "python": str(environment.python),
        "platform": str(environment.platform),
        **_torch_json(environment.torch),
        "driver": environment.driver.version if environment.driver else None,
        "gpus": [{"name": gpu.name, "arch": str(gpu.arch)} for gpu in environment.gpus],
        "glibc": str(environment.glibc) if environment.glibc else None,
        "glibcxx": report.glibcxx,
        "libraries": {name: str(load.path) for name, load in report.loads.items()},
    }


def _torch_json(torch: InstalledTorch | None) -> dict[str, object]:
    if torch is None:
        return {"torch": None, "torch_build": None, "cxx11_abi": None, "vendor_torch": False}
    return {
        "torch": str(torch.version),
        "torch_build": str(torch.build),
        "cxx11_abi": torch.cxx11_abi,
        "vendor_torch": torch.is_vendors,
    }


def _finding_json(package: str | None, diagnosis: Diagnosis) -> dict[str, object]:
    return {
        "package": package,
        "kind": diagnosis.kind,
        "severity": diagnosis.severity,
        "message": diagnosis.cause,
        "fixes": [asdict(remedy) for remedy in diagnosis.remedies],
    }


def _best_wheel_json(best: "BestWheel") -> dict[str, object]:
    name = url = build = None
    if best.candidate:
        name, url = str(best.candidate.name), best.candidate.shown
        if best.candidate.build:
            build = best.candidate.build.name
    return {
        "package": best.package,
        "wheel": name,
        "url": url,
        "build": build,
        "unknown": best.unknown,
        "misfits": best.misfits,
        "commands": best.commands,
    }


def show_doctor_report(report: DoctorReport) -> None:
    """Print the report. Even its errors go to stdout, since they are the command's result."""
    for title, text in _environment_rows(report):
        click.echo(output.as_text(_WRAPPER.fill(f"{title:10} {text}")))
    for fault in report.machine_faults:
        _show_diagnosis(fault)
    for examined in report.packages:
        for diagnosis in examined.diagnoses:
            _show_diagnosis(diagnosis)
    for _, diagnosis in report.other_files:
        _show_diagnosis(diagnosis)
    _show_summary(report.packages)
    if not report.packages and not report.best_wheels:
        _show_paragraph(
            "There is no torch or GPU extension here. --interpreter chooses another environment."
        )
    elif not report.environment.gpus:
        _show_paragraph(
            "No GPU was found, so no GPU code was judged. "
            "--gpu and --driver describe another machine."
        )
    for best in report.best_wheels:
        _show_paragraph("\n".join(_best_wheel_lines(best)))


def _show_paragraph(text: str) -> None:
    click.echo(output.as_text(f"\n{text}"))


def _show_diagnosis(diagnosis: Diagnosis) -> None:
    headline, *details = diagnosis.cause.split("\n")
    details += _remedy_lines(diagnosis.remedies)
    click.echo()
    output.labelled(diagnosis.severity, headline, "\n".join(details), err=False)


def _show_summary(packages: Sequence[PackageReport]) -> None:
    """Name the packages that have no fault, and those that could be examined only in part."""
    healthy = []
    unjudged_by_reason = defaultdict(list)
    for examined in packages:
        if examined.unjudged:
            unjudged_by_reason[examined.unjudged].append(str(examined.package))
        elif not examined.diagnoses:
            healthy.append(str(examined.package))
    if healthy:
        _show_paragraph(f"No fault found in {', '.join(healthy)}.")
    for reason, names in unjudged_by_reason.items():
        _show_paragraph(f"Not fully judged, since {reason}: {', '.join(names)}.")


def _environment_rows(report: DoctorReport) -> Iterator[tuple[str, str]]:
    """Yield a title and a text for each fact about the environment and its machine."""
    environment = report.environment
    python = environment.python_version
    if environment.python.free_threaded:
        python += "t"
    yield "Python", f"{python}, {environment.executable}"
    if environment.torch:
        yield "torch", _describe_torch(environment.torch, environment)
    yield "driver", environment.driver.version if environment.driver else "none of NVIDIA's"
    for gpu in environment.gpus:
        if gpu.arch.long_name in gpu.name:
            yield "GPU", gpu.name
        else:
            yield "GPU", f"{gpu.name}, {gpu.arch.long_name}"
    if environment.glibc:
        yield "glibc", str(environment.glibc)
    if report.glibcxx:
        yield "libstdc++", f"GLIBCXX {report.glibcxx}, {report.loads[LIBSTDCXX].path}"
    for folder, names in _libraries_by_folder(report.loads).items():
        yield "libraries", f"in {folder}: {', '.join(names)}"
    for examined in report.packages:
        if examined.build:
            yield "combined", f"{examined.package} takes its build {examined.build.name}"


def _describe_torch(torch: InstalledTorch, environment: Environment) -> str:
    parts = [str(torch.version), f"for {torch.build.title}"]
    if environment.glibc:  # Only Linux has two C++ ABIs.
        parts.append("new C++ ABI" if torch.cxx11_abi else "old C++ ABI")
    if torch.is_vendors:
        parts.append("a vendor's build")
    return ", ".join(parts)


def _libraries_by_folder(loads: Mapping[str, Load]) -> dict[Path, list[str]]:
    by_folder = defaultdict(list)
    for name, load in loads.items():
        if not load.path or name == LIBSTDCXX:
            continue
        folder = load.path.parent
        # pip installs NVIDIA's libraries in nvidia/PACKAGE/lib. One row lists them all.
        if folder.parent.parent.name == "nvidia":
            folder = folder.parent.parent
        by_folder[folder].append(name)
    return by_folder


def _remedy_lines(remedies: Sequence[Remedy]) -> Iterator[str]:
    for number, remedy in enumerate(remedies):
        title = remedy.title
        if number > 0:
            title = f"Or {title[0].lower()}{title[1:]}"
        if remedy.command:
            yield f"{title}:\n  {remedy.command}"
        else:
            yield f"{title}."
        if remedy.note:
            yield f"  {remedy.note}"


def _best_wheel_lines(best: "BestWheel") -> Iterator[str]:
    if best.candidate:
        yield f"The wheel that fits is {best.candidate.name}"
        if best.candidate.build:
            yield f"It is a combined wheel, which takes its build {best.candidate.build.name} here."
        if best.unknown:
            unknown = ", or ".join(best.unknown)
            yield f"The index does not tell {unknown}, so ask again once it is installed."
    elif best.misfits:
        reasons = ", ".join(f"{count} {reason}" for reason, count in best.misfits.items())
        yield f"No wheel of {best.package} in the index fits ({reasons}). This builds one:"
    else:
        yield f"The index has no wheel of {best.package}. This builds one:"
    for command in best.commands.values():
        yield f"  {command}"
    if best.note:
        yield best.note
