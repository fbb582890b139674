"""Checks a cell's finished wheel, and explains why it is rejected."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuwheel.build import variables
from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.libraries import CellLibraries
from gpuwheel.build.switches.files import ProjectFiles, files_of
from gpuwheel.checks.gpu_code import no_gpu_code
from gpuwheel.checks.judge import Verdict, how_to_waive
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError

# A project's own switch, such as FORCE_CUDA, is the usual cause of these findings.
_RULES_FOR_ABSENT_CODE = ("no-gpu-code", "missing-target")


class NoGpuCode(GpuwheelError):
    """The build makes no GPU code, which one of the project's switches may change."""


@dataclass(frozen=True)
class _KernelSources:
    """The project's kernel sources, which are read only if a rule asks for them."""

    files: ProjectFiles

    def __iter__(self) -> Iterator[str]:
        return map(str, self.files.kernel_sources())


def expectations_for(build_env: BuildEnv) -> Expectations:
    """Return what the rules may demand of this cell's wheel."""
    cell, settings = build_env.cell, build_env.run.project.settings
    expectations = Expectations(cell, build_env.settings.archs is not None, settings.stable_abi)
    if cell.platform is not Platform.WIN_AMD64:  # There, the linker has resolved every symbol.
        expectations = replace(expectations, libraries=CellLibraries(build_env))
    if cell.targets:
        sources = _KernelSources(files_of(build_env.run.project.snapshot))
        failed = _failed_sources(build_env, sources.files)
        expectations = replace(expectations, kernel_sources=sources, failed_sources=failed)
    matched = settings.matched
    if matched and matched.gpus and cell.targets:  # Any code that runs on those GPUs will do.
        expectations = replace(
            expectations,
            targets_were_asked_for=False,
            gpus=matched.archs,
            driver=matched.driver_branch,
        )
    return expectations


def _failed_sources(build_env: BuildEnv, files: ProjectFiles) -> list[str]:
    """Return the project's kernel sources that the build has tried, and never compiled."""
    results = build_env.session.tally.has_compiled
    if all(results.values()):
        return []
    top = build_env.project / os.path.relpath(files.top, files.folder)
    failed = []
    for source in files.kernel_sources():
        if results.get((top / source).resolve()) is False:
            failed.append(str(source))
    return failed


def require_verified_cache(build_env: BuildEnv) -> None:
    """Raise what --verify-cache found, even if the project's build script ignored that failure."""
    differences = build_env.session.tally.wrong
    if differences:
        raise GpuwheelError("\n".join(differences))


def require_no_errors(build_env: BuildEnv, verdict: Verdict) -> None:
    """Raise one error for all the rules that the wheel has broken."""
    if not verdict.errors:
        return
    message = "\n".join(f"{finding.message} [{finding.rule}]" for finding in verdict.errors)
    fixes = list(dict.fromkeys(finding.fix for finding in verdict.errors))
    fixes.append(how_to_waive(verdict.errors))
    rules = {finding.rule for finding in verdict.errors}
    if rules.intersection(_RULES_FOR_ABSENT_CODE):
        read = variables.read_by_setup_py(build_env.project)
        unset = [name for name in read if name not in build_env.env]
        if unset:
            fixes.append(f"setup.py reads these variables, which are not set: {', '.join(unset)}.")
    if no_gpu_code.name in rules:
        raise NoGpuCode(message, "\n".join(fixes))
    raise GpuwheelError(message, "\n".join(fixes))


def require_compiled(build_env: BuildEnv, wheel: WheelUnderCheck) -> None:
    """Raise if the wheel holds GPU code, and the build has compiled nothing."""
    if not wheel.has_gpu_code:
        return
    tally = build_env.session.tally
    if build_env.cell.targets and not (tally.ran or tally.reused or tally.unsplit):
        raise GpuwheelError(
            "no compiler ran: the wheel's GPU code was downloaded, or was already in the source",
            "Remove old build products from the source, "
            "or set the project's switch that forces a build.",
        )
