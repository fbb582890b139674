"""Runs a suite's cases in one environment, spread over its GPUs."""

import math
import queue
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from gpuwheel.core.environment import Gpu
from gpuwheel.core.gpus import gpu_title
from gpuwheel.core.host import MAX_LOGGED, Command
from gpuwheel.settings.suites import Case, Suite, case_name
from gpuwheel.settings.template import Value
from gpuwheel.testing import numbers
from gpuwheel.testing.environment import SuiteEnvironment
from gpuwheel.testing.numbers import Mismatch, Numbers
from gpuwheel.testing.runner import NotRun
from gpuwheel.wheels.coverage import coverage

# Without pipefail, `pytest | tee log` would always pass.
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -eo pipefail -c "$1"; exec sh -ec "$1"'


@dataclass(frozen=True)
class CaseRun:
    case: Case
    seconds: float
    log: Path
    failure: str = ""
    numbers: Numbers | None = None
    gpus: Sequence[Gpu] = ()

    @property
    def name(self) -> str:
        return case_name(self.case)


def usable_gpus(suite: Suite, environment: SuiteEnvironment) -> list[Gpu]:
    """Those of the wanted type for which the wheel has code."""
    if not suite.gpu:
        return []
    is_amd = environment.cell.accelerator.kind == "rocm"
    if not (gpus := [gpu for gpu in environment.gpus if bool(gpu.arch.gfx) == is_amd]):
        raise NotRun("there is no usable GPU")
    if isinstance(suite.gpu, str) and suite.gpu != "all":
        words = set(re.findall(r"[a-z0-9]+", suite.gpu.lower()))
        named = [
            gpu
            for gpu in gpus
            if words
            <= set(re.findall(r"[a-z0-9]+", f"{gpu.name} {gpu_title(gpu.arch) * is_amd}".lower()))
        ]
        # Modal chooses by the type itself, and may give a better one.
        if not (named or environment.runner.kind == "modal"):
            raise NotRun(f"there is no {suite.gpu}, only {gpus[0].name}")
        gpus = named or gpus
    binaries = environment.recorded_wheel.wheel.binaries

    def is_served(gpu: Gpu) -> bool:
        verdicts = [found.verdict for binary in binaries if (found := coverage(binary, gpu.arch))]
        return not verdicts or set(verdicts) != {"none"}

    if not (served := list(filter(is_served, gpus))):
        raise NotRun(f"the wheel has no code for {gpus[0].name} ({gpus[0].arch.long_name})")
    return served


def run_shell(
    environment: SuiteEnvironment,
    suite: Suite,
    script: str,
    project: PurePath,
    env: Mapping[str, str],
    log: Path,
) -> tuple[str, str]:
    """Why it failed, or nothing; and its output."""
    runner, started = environment.runner, time.monotonic()
    argv = runner.system.shell("-c", _BEST_SHELL, "sh", script)
    command = Command(argv, project, {**environment.env, **env}, log=log)
    result = runner.host.run(runner.system.limited(command, suite.timeout))
    if result.status and time.monotonic() - started >= suite.timeout:
        return f"it ran past its time limit of {math.ceil(suite.timeout)} seconds", result.output
    return f"it ended with status {result.status}" if result.status else "", result.output


def visible(gpus: Sequence[Gpu]) -> dict[str, str]:
    is_amd = bool(gpus and gpus[0].arch.gfx)
    names = ["HIP_VISIBLE_DEVICES"] * (is_amd or not gpus) + ["CUDA_VISIBLE_DEVICES"] * (not is_amd)
    return dict.fromkeys(names, ",".join(gpu.handle for gpu in gpus))


def run_cases(
    suite: Suite,
    environment: SuiteEnvironment,
    gpus: Sequence[Gpu],
    values: Mapping[str, str],
    logs: Path,
) -> list[CaseRun]:
    """A failure does not stop the rest. With more at a time than there are GPUs, cases share one."""
    groups = [gpus] if suite.gpu == "all" or not gpus else [[gpu] for gpu in gpus]
    free: queue.SimpleQueue[Sequence[Gpu]] = queue.SimpleQueue()
    for slot in range(at_a_time := suite.max_parallel or len(groups)):
        free.put(groups[slot % len(groups)])

    def run(number: int, case: Case) -> CaseRun:
        group = free.get()
        try:
            ran = _run_case(
                suite,
                environment,
                {**values, **case},
                case,
                visible(group),
                logs / f"{number + 1}.log",
            )
            return replace(ran, gpus=group)
        finally:
            free.put(group)

    with ThreadPoolExecutor(at_a_time) as pool:
        try:
            return list(pool.map(run, range(len(suite.cases)), suite.cases))
        except BaseException:
            environment.runner.host.cancel()
            raise


def _run_case(
    suite: Suite,
    environment: SuiteEnvironment,
    values: Mapping[str, Value],
    case: Case,
    env: dict[str, str],
    log: Path,
) -> CaseRun:
    report, started = environment.folder / f"numbers-{log.stem}.json", time.monotonic()
    env |= {"GPUWHEEL_NUMBERS": str(report)} | {
        name: text.render(values) for name, text in suite.environment.items()
    }
    project = environment.runner.folder / "project"
    failure, output = run_shell(
        environment, suite, suite.command.render_shell(values), project, env, log
    )
    seconds = time.monotonic() - started
    if failure or (suite.baseline is None and not suite.reference):
        return CaseRun(case, seconds, log, failure)
    try:
        if suite.numbers and log.stat().st_size > MAX_LOGGED:
            raise Mismatch("its output is too long to be searched for numbers")
        if suite.numbers:
            return CaseRun(case, seconds, log, numbers=numbers.from_output(output, suite.numbers))
        if (written := environment.runner.read(report)) is None:
            raise Mismatch("it wrote no numbers to $GPUWHEEL_NUMBERS")
        return CaseRun(
            case, seconds, log, numbers=numbers.from_json(written.decode(errors="replace"))
        )
    except Mismatch as mismatch:
        return CaseRun(case, seconds, log, str(mismatch))
