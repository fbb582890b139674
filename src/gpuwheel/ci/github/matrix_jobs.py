"""The jobs that run the project's code: those that compile, build, run a task or test."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import PurePosixPath

from gpuwheel.ci.github import steps
from gpuwheel.ci.github.access import secrets
from gpuwheel.ci.github.job_frames import JobContext, matrix_job
from gpuwheel.ci.github.steps import CACHE, TEMP, Data, expression
from gpuwheel.ci.jobs import PART_SUFFIX
from gpuwheel.ledger.files import SUPPORTING
from gpuwheel.settings.runners import RunnerKind

_JOB_ID = expression("matrix.id")
_UNLESS_CANCELLED = expression("!cancelled()")
_COMPILE_CACHE = f"{CACHE}/steps"
# GitHub's runners promise only 14 GB and are thrown away after the job.
# A self-hosted runner keeps its torches for the next run.
_DROP_TORCHES = {
    "GPUWHEEL_DROP_TORCHES": expression("runner.environment == 'github-hosted' && '1' || '0'")
}
# A build that reaches its time limit exits with 75. This ending turns that into an output.
_NOTE_IF_UNFINISHED = """ || status=$?
if [ "${status:-0}" != 75 ]; then exit "${status:-0}"; fi
echo "$JOB" > "$RUNNER_TEMP/$JOB"
echo unfinished=true >> "$GITHUB_OUTPUT"
"""
_IS_UNFINISHED = "steps.build.outputs.unfinished"
# The build's job compiles whatever a part has not reached by its time limit.
_ALLOW_UNFINISHED = ' || [ "$?" = 75 ]'
# Each part's steps travel as one archive. Parts have some files in common, and GitHub mixes the
# bytes of such files when it merges artifacts.
_ARCHIVES = f"{TEMP}/parts"
_PACK = """mkdir -p "$STEPS" "$ARCHIVES"
tar -cf "$ARCHIVES/$JOB.tar" -C "$STEPS" .
"""
_UNPACK = """mkdir -p "$STEPS"
shopt -s nullglob
for archive in "$ARCHIVES"/*.tar; do
  tar -xf "$archive" -C "$STEPS"
  rm "$archive"
done
"""
_FOLDERS = {"STEPS": _COMPILE_CACHE, "ARCHIVES": _ARCHIVES}


def compile_job(context: JobContext) -> Data:
    """Return the job that compiles one part of a build, and hands its steps to that build."""
    line, env = _build_command(context, part=expression("matrix.part"))
    compile_step = steps.script("Compile", line + _ALLOW_UNFINISHED, env)
    when = _UNLESS_CANCELLED
    own_steps = [
        *_compile_steps(context, "compile", compile_step),
        steps.script("Pack the steps", _PACK, _FOLDERS | {"JOB": _JOB_ID}, when=when),
        steps.upload("Hand over", f"steps-{_JOB_ID}", _ARCHIVES, when=when, days=7),
        steps.upload("Keep the logs", f"logs-{_JOB_ID}", "wheelhouse/logs", when=when),
    ]
    rows = "needs.plan.outputs.compile"
    seconds = context.settings.ci.timeout
    return matrix_job("compile", own_steps, needs=["plan"], rows=rows, seconds=seconds)


def build_job(context: JobContext, turn: int) -> Data:
    """Return the job that builds. `turn` is 1 for the first, and higher for its follow-ups."""
    own_steps = _build_steps(context, turn)
    seconds = context.settings.ci.timeout
    if turn == 1:
        rows = "needs.plan.outputs.build"
        needs, when = ["plan"], ""
        if context.settings.ci.parts > 1:
            # A part that fails must not hold back the builds of other cells.
            needs, when = ["plan", "compile"], "!cancelled()"
        return matrix_job("build", own_steps, needs=needs, rows=rows, seconds=seconds, when=when)
    return matrix_job(
        f"build (part {turn})",
        own_steps,
        needs=["plan", f"plan-{turn}"],
        rows=f"needs.plan-{turn}.outputs.build",
        seconds=seconds,
        when="!cancelled()",
    )


def _build_command(context: JobContext, part: str = "") -> tuple[str, dict[str, str]]:
    flags = {
        "profile": context.profile,
        "only": context.package,
        "shard": expression("matrix.shard"),
        "part": part,
        "time-limit": steps.time_limit(context.settings.ci),
    }
    return steps.gpuwheel("build", context.site, flags)


def _build_steps(context: JobContext, turn: int) -> list[Data]:
    ci = context.settings.ci
    line, env = _build_command(context)
    keep_when = _UNLESS_CANCELLED
    handover = []
    if turn <= ci.follow_ups:
        line += _NOTE_IF_UNFINISHED
        env["JOB"] = _JOB_ID
        keep_when = expression(f"!cancelled() && !{_IS_UNFINISHED}")
        handover = [
            _for_follow_up("Hand over", f"progress-{turn}-{_JOB_ID}", _COMPILE_CACHE),
            _for_follow_up(
                "Ask for a follow-up", f"unfinished-{turn}-{_JOB_ID}", f"{TEMP}/{_JOB_ID}"
            ),
        ]
    build = steps.script("Build", line, env, step_id="build")
    kept = "wheelhouse"
    if context.package:  # Several jobs may build the same supporting wheel.
        kept += f"\n!wheelhouse/{SUPPORTING}"
    return [
        *_compile_steps(context, "build", build, turn),
        *handover,
        steps.upload("Keep the wheels and logs", f"wheels-{_JOB_ID}", kept, when=keep_when),
    ]


def _for_follow_up(title: str, name: str, path: str) -> Data:
    """Return a step that uploads `path` only if the build ran out of time."""
    return steps.upload(title, name, path, when=_IS_UNFINISHED, days=7)


def _compile_steps(context: JobContext, stage: str, step: Data, turn: int = 1) -> Iterator[Data]:
    """Yield `step`, with the steps that prepare for it and those that keep its cache."""
    ci = context.settings.ci
    # With parts, each of those keeps its own steps in GitHub's cache, and the build keeps none.
    follows_parts = stage == "build" and ci.parts > 1
    uses_cache = ci.cache != "never" and not follows_parts
    hands_over = stage == "compile" or (stage == "build" and ci.follow_ups > 0)
    workflow = re.sub(r"[^\w-]", "_", PurePosixPath(context.site.workflow).stem, flags=re.ASCII)
    key_prefix = f"{workflow}-{_JOB_ID}-"
    run = f"{expression('github.run_id')}-{expression('github.run_attempt')}-{turn}"
    cache = {"path": _COMPILE_CACHE, "key": key_prefix + run}

    yield from steps.preparation(ci, "task" if stage == "task" else "build", context.origin)
    if turn > 1:
        # Progress comes as an artifact: the cache may evict it, and a run that publishes does not
        # trust the cache.
        yield steps.download("Take over", f"progress-{turn - 1}-{_JOB_ID}", _COMPILE_CACHE)
    elif follows_parts:
        yield steps.download("Fetch the parts", f"steps-{_JOB_ID}{PART_SUFFIX}*", _ARCHIVES)
        yield steps.script("Unpack the parts", _UNPACK, _FOLDERS)
    elif uses_cache:
        inputs = cache | {"restore-keys": key_prefix}
        when = "needs.plan.outputs.cache == 'restore'"
        yield steps.action("actions/cache/restore", "Restore the cache", inputs, when)
    if uses_cache or hands_over or follows_parts:
        size = _times(ci.cache_size, ci.parts if follows_parts else 1)
        step["env"] |= {"GPUWHEEL_CACHE_DIR": CACHE, "GPUWHEEL_CACHE_SIZE": size}
    step["env"] |= _DROP_TORCHES
    yield steps.with_timeout(step, ci.step_timeout)
    if uses_cache:
        yield steps.action("actions/cache/save", "Save the cache", cache, _UNLESS_CANCELLED)


def _times(size: str, factor: int) -> str:
    """Multiply a size such as 4G."""
    return f"{Decimal(size[:-1]) * factor:f}{size[-1]}"


def task_job(context: JobContext) -> Data:
    """Return the job that runs the project's [[tasks]]."""
    flags = {
        "profile": context.profile,
        "only": context.package,
        "shard": expression("matrix.shard"),
        "task": expression("matrix.names"),
    }
    line, env = steps.gpuwheel("exec", context.site, flags)
    own_steps = list(_compile_steps(context, "task", steps.script("Run the task", line, env)))
    rows = "needs.plan.outputs.task"
    seconds = context.settings.ci.timeout
    return matrix_job("task", own_steps, needs=["plan"], rows=rows, seconds=seconds)


def suite_job(
    context: JobContext, stage: str, needs: Sequence[str], runners: Sequence[RunnerKind] = ()
) -> Data:
    """Return the job that runs the suites of `stage`, with the secrets and extras of `runners`."""
    ci = context.settings.ci
    flags = {
        "profile": context.profile,
        "only": context.tested_cells,
        "suite": expression("matrix.names"),
    }
    line, env = steps.gpuwheel("test", context.site, flags)
    extras: set[str] = set()
    for runner in runners:
        env |= secrets(*runner.secrets)
        extras.update(runner.extras)
    env |= _DROP_TORCHES
    # A fleet publishes even after a failure, so the gates must learn of it.
    keep_when = _UNLESS_CANCELLED if context.package else ""
    results = "wheelhouse/ledger/test-*.json"
    own_steps = [
        *steps.preparation(ci, "test", context.origin, sorted(extras)),
        steps.download("Fetch the wheels", f"wheels-{expression('matrix.wheels')}", "wheelhouse"),
        steps.with_timeout(steps.script("Test", line, env), ci.test_step_timeout),
        steps.upload("Keep the results", f"results-{_JOB_ID}", results, when=keep_when),
        steps.upload("Keep the logs", f"logs-{_JOB_ID}", "wheelhouse/logs", when=_UNLESS_CANCELLED),
    ]
    rows = f"needs.plan.outputs.{stage}"
    return matrix_job(
        "test", own_steps, needs=needs, rows=rows, seconds=ci.test_timeout, when=context.may_go_on
    )
