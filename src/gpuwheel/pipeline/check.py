"""Applies the rules to wheels that any tool has built, without running their code."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.checks.judge import Verdict, judge, require_rules
from gpuwheel.checks.rule import Finding
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit
from gpuwheel.ledger.waivers import recorded_waivers
from gpuwheel.pipeline.options import WHEELHOUSE
from gpuwheel.pipeline.wheel_paths import find_wheels
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.settings.model import CellSettings, Settings
from gpuwheel.wheels.combined import contents_of
from gpuwheel.wheels.wheel import Wheel, read_wheel


@dataclass(frozen=True)
class CheckOptions:
    """Which wheels to check, and what to require of them."""

    wheels: Sequence[Path]  # These are files or folders. Without any, it is wheelhouse/.
    expectations: Expectations  # They hold --gpu, --driver and --for.
    torch: str | None = None  # This is a version or a path.
    waive: Sequence[str] = ()
    config: Path | None = None
    profile: str | None = None


@dataclass(frozen=True)
class CheckedWheel:
    """A wheel and what the rules found in it."""

    path: Path
    verdict: Verdict


@dataclass(frozen=True)
class UnreadableWheel:
    """A file that could not be read as a wheel."""

    path: Path
    error: UsageError


@dataclass(frozen=True)
class CheckReport:
    """The result for every file that was named."""

    checked: Sequence[CheckedWheel]
    unreadable: Sequence[UnreadableWheel]

    @property
    def exit_status(self) -> int:
        if self.unreadable:
            return UsageError.exit_status
        if any(wheel.verdict.errors for wheel in self.checked):
            return 1
        return 0


def check(
    options: CheckOptions,
    emit: Emit,
    on_result: Callable[[CheckedWheel | UnreadableWheel], None],
) -> CheckReport:
    """Check each wheel, and pass its result to `on_result` as soon as it is known."""
    settings = _load_settings(options)
    checked: list[CheckedWheel] = []
    unreadable: list[UnreadableWheel] = []
    for path in find_wheels(options.wheels or [WHEELHOUSE]):
        try:
            wheel, cell_settings, recorded = _read(path, settings)
            contents_of(wheel)  # A damaged list of builds makes a wheel unreadable, too.
        except UsageError as error:
            unreadable.append(UnreadableWheel(path, error))
            on_result(unreadable[-1])
            continue
        waive: set[str] = set()
        for of_cell in cell_settings:
            require_rules(of_cell.waive, of_cell.where("waive"))
            waive.update(of_cell.waive)
        under_check = WheelUnderCheck(wheel, replace(options.expectations, is_planned=False))
        if options.torch is not None:
            # This import is slow, because it loads uv and an HTTP client.
            from gpuwheel.pipeline.named_torch import with_torch

            under_check = with_torch(under_check, options.torch, settings, emit)
        checked.append(CheckedWheel(path, _judge(under_check, waive, recorded)))
        on_result(checked[-1])
    return CheckReport(checked, unreadable)


def _judge(wheel: WheelUnderCheck, waive: Collection[str], recorded: Sequence[Finding]) -> Verdict:
    """Judge a wheel. A recorded waiver covers no new finding that a flag such as --gpu brings."""
    verdict = judge(wheel, waive)
    rules = {finding.rule for finding in recorded}
    if not any(finding.rule in rules for finding in verdict.findings):
        return verdict
    without_flags = judge(WheelUnderCheck(wheel.wheel), rules).waived
    covered = {(finding.rule, finding.message) for finding in (*recorded, *without_flags)}
    waived = [each for each in verdict.findings if (each.rule, each.message) in covered]
    findings = [each for each in verdict.findings if each not in waived]
    return Verdict(findings, [*verdict.waived, *waived])


def _load_settings(options: CheckOptions) -> Settings:
    flags = []
    if options.waive:
        flags.append(("--waive", "waive", list(options.waive)))
    file = options.config or find_settings_file(Path.cwd())
    settings = load_settings(file, options.profile, flags)
    require_rules(settings.waive, settings.where("waive"))
    return settings


def _read(path: Path, settings: Settings) -> tuple[Wheel, list[CellSettings], Sequence[Finding]]:
    """Return the wheel, the settings of each of its cells, and the findings waived at its build.

    The cells are looked up only if an override sets `waive`, since no other setting matters here.
    """
    if not any("waive" in override.layer.values for override in settings.overrides):
        return read_wheel(path), [settings], recorded_waivers(path)
    from gpuwheel.ledger.recorded_wheel import open_recorded_wheels  # This is slow to import.

    (recorded_wheel,) = open_recorded_wheels([path], settings)
    cell_settings = [settings.for_cell(cell) for cell in recorded_wheel.cells]
    return recorded_wheel.wheel, cell_settings, recorded_waivers(path)
