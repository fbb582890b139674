"""After any sequence of edits, the launcher gives what the plain compiler gives.

To repeat a failing seed, or to try others: GPUWHEEL_TEST_SEEDS=FIRST:END pytest -m slow -k random_edits
"""

import os
import re
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.compiler_harness import plain_environment, times_preprocessed
from support.edits import EditedProject

from gpuwheel.compiler.preprocess.paths import SOURCE

pytestmark = pytest.mark.compiler

EDITS = 5
OLD_ENOUGH = 0.13  # seconds after which the launcher trusts a file
MANY = range(*map(int, os.environ.get("GPUWHEEL_TEST_SEEDS", "1000:3000").split(":")))


def outcome(project, command, env):
    """What matters of a call: whether it failed, which files it wrote, and what is in the object."""
    done = subprocess.run(command, cwd=project.root, env=env | project.env, capture_output=True, check=False)
    outputs = project.take_outputs()
    if done.returncode:
        return {"status": done.returncode, "object": "k.o" in outputs}, set()
    result = {"files": sorted(outputs), "marks": re.search(rb"<<[ -~]*>>\0", outputs["k.o"])[0]}
    # Debug information has columns and folders, coverage has a time, and nvcc has a module id.
    if not {"-g", "--coverage", "k.cu"} & {*command, project.source}:
        result["object"] = outputs["k.o"]
    prerequisites = outputs.get("k.d", b"").decode().replace("\\\n", "").partition("\n")[0].partition(":")[2].split()
    return result, {os.path.realpath(project.root / name) for name in prerequisites}


def run_sequence(build_env, seed):
    folder = build_env.project / f"seed{seed}"
    project, plain_env, history, counts = EditedProject(folder, seed), plain_environment(build_env), [], Counter()
    # The one difference that is meant: the project's folder has a fixed name in __FILE__.
    fixed_name = f"-fmacro-prefix-map={build_env.project}={SOURCE}"
    if project.tool == "nvcc":
        fixed_name = f"-Xcompiler={fixed_name}"
    for number in range(EDITS + 1):
        if number:
            history += [project.edit() for _ in range(project.random.choice([1, 1, 1, 2]))]
        if project.tool == "g++" and project.random.random() < 0.02:
            precompile = ["g++", "-x", "c++-header", "pre.h", *(f for f in project.flags if f[:2] in ("-O", "-g"))]
            subprocess.run(precompile, cwd=project.root, env=build_env.env, check=True)
            history.append("precompile")
        if project.random.random() < 0.85:
            time.sleep(OLD_ENOUGH)
        tool, *arguments = project.command()
        got, listed = outcome(project, [tool, *arguments], dict(build_env.env))
        wanted, needed = outcome(project, [tool, fixed_name, *arguments], plain_env)
        context = f"seed {seed}, after {history}, in {project.root}: {' '.join(project.command())}"
        assert got == wanted, context
        assert listed >= needed, context
        counts["failed" if "status" in got else "compiled"] += 1
    shutil.rmtree(folder)
    return counts


@pytest.mark.parametrize("seeds", [range(40), pytest.param(MANY, marks=pytest.mark.slow)], ids=["few", "many"])
def test_random_edits_and_flags_give_what_the_plain_compiler_gives(harness, seeds):
    with harness.open({"README": ""}) as (build_env, _), ThreadPoolExecutor(4) as pool:
        counts = sum(pool.map(lambda seed: run_sequence(build_env, seed), seeds), Counter())
    # Agreement would prove little if the calls failed, or if the launcher never took a shortcut.
    tally = build_env.session.tally
    if len(seeds) >= 40:
        assert counts["compiled"] > 3 * counts["failed"]
        assert tally.reused > counts["compiled"] / 4
        assert times_preprocessed(build_env) < 0.85 * (tally.ran + tally.reused)
