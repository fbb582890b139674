"""Runs a suite's cases in one environment, spread over its GPUs."""

import math
import queue
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from gpuwheel.core.environment import Gpu
from gpuwheel.core.host import MAX_LOGGED, Command
from gpuwheel.settings.suites import Case, Suite, case_name
from gpuwheel.testing import numbers
from gpuwheel.testing.environment import SuiteEnvironment
from gpuwheel.testing.gpus import visibility_variables
from gpuwheel.testing.numbers import Mismatch, Numbers
from gpuwheel.testing.runners.base import Runner

# bash is preferred for its pipefail, without which `pytest | tee log` would always pass.
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -eo pipefail -c "$1"; exec sh -ec "$1"'


@dataclass(frozen=True)
class CaseRun:
    """The result of running one case. `failure` says why it failed, and is empty if it passed."""

    case: Case
    seconds: float
    log: Path
    failure: str = ""
    numbers: Numbers | None = None
    gpus: Sequence[Gpu] = ()

    @property
    def name(self) -> str:
        return case_name(self.case)


def run_shell(
    environment: SuiteEnvironment, suite: Suite, script: str, env: Mapping[str, str], log: Path
) -> tuple[str, str]:
    """Run a script in the project's copy. Return why it failed (or ""), and its output."""
    runner = environment.runner
    started = time.monotonic()
    argv = runner.system.shell("-c", _BEST_SHELL, "sh", script)
    command = Command(argv, runner.project_folder, {**environment.env, **env}, log=log)
    result = runner.host.run(runner.system.limited(command, suite.timeout))
    if not result.status:
        return "", result.output
    if time.monotonic() - started >= suite.timeout:
        return f"it ran past its time limit of {math.ceil(suite.timeout)} seconds", result.output
    return f"it ended with status {result.status}", result.output


def run_cases(
    suite: Suite,
    environment: SuiteEnvironment,
    gpus: Sequence[Gpu],
    values: Mapping[str, str],
    logs: Path,
) -> list[CaseRun]:
    """Run every case, even after one has failed.

    If `max-parallel` is greater than the number of GPUs, cases share them.
    """
    gpu_sets = [gpus]
    if gpus and suite.gpu != "all":
        gpu_sets = [[gpu] for gpu in gpus]
    parallel_cases = suite.max_parallel or len(gpu_sets)
    free: queue.SimpleQueue[Sequence[Gpu]] = queue.SimpleQueue()
    for slot in range(parallel_cases):
        free.put(gpu_sets[slot % len(gpu_sets)])

    def run(index: int, case: Case) -> CaseRun:
        taken = free.get()
        try:
            return _run_case(suite, environment, values, case, taken, logs / f"{index + 1}.log")
        finally:
            free.put(taken)

    with ThreadPoolExecutor(parallel_cases) as pool:
        try:
            return list(pool.map(run, range(len(suite.cases)), suite.cases))
        except BaseException:
            environment.runner.host.cancel()
            raise


def _run_case(
    suite: Suite,
    environment: SuiteEnvironment,
    cell_values: Mapping[str, str],
    case: Case,
    gpus: Sequence[Gpu],
    log: Path,
) -> CaseRun:
    started = time.monotonic()
    values = {**cell_values, **case}
    numbers_file = environment.folder / f"numbers-{log.stem}.json"
    env = visibility_variables(gpus)
    env["GPUWHEEL_NUMBERS"] = str(numbers_file)
    for name, template in suite.environment.items():
        env[name] = template.render(values)

    failure, output = run_shell(environment, suite, suite.command.render_shell(values), env, log)
    case_run = CaseRun(case, time.monotonic() - started, log, failure, gpus=gpus)
    compares_numbers = suite.baseline is not None or suite.reference
    if failure or not compares_numbers:
        return case_run
    try:
        reported = _reported_numbers(suite, environment.runner, numbers_file, log, output)
    except Mismatch as mismatch:
        return replace(case_run, failure=str(mismatch))
    return replace(case_run, numbers=reported)


def _reported_numbers(
    suite: Suite, runner: Runner, numbers_file: PurePath, log: Path, output: str
) -> Numbers:
    """Return the numbers in a case's output if the suite has a pattern, and else in its file."""
    if suite.numbers:
        if log.stat().st_size > MAX_LOGGED:
            raise Mismatch("its output is too long to be searched for numbers")
        return numbers.from_output(output, suite.numbers)
    written = runner.read(numbers_file)
    if written is None:
        raise Mismatch("it wrote no numbers to $GPUWHEEL_NUMBERS")
    return numbers.from_json(written.decode(errors="replace"))
