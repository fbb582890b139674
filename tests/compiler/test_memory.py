"""Steps are admitted against cores and memory. The steps here are real processes that hold real memory."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest
from support.files import write_files
from support.processes import wait_until

from gpuwheel.compiler.cache.history import History, PastRun, StepIdentity
from gpuwheel.compiler.cache.store import Store
from gpuwheel.compiler.graph.steps import StepRunner
from gpuwheel.compiler.scheduler.machine import usable_cores, usable_memory
from gpuwheel.compiler.scheduler.scheduler import ComputeNode, Cost, Scheduler
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost

MB, GB = 1 << 20, 1 << 30


def run_all(scheduler, costs):
    """Offer all `costs` while the machine is full. Returns the order in which they start, and the most at once."""
    order, running, most, lock = [], set(), 0, threading.Lock()

    def step(number):
        nonlocal most
        with scheduler.admit(costs[number]):
            with lock:
                order.append(number)
                running.add(number)
                most = max(most, len(running))
            time.sleep(0.1)
            running.remove(number)

    with ThreadPoolExecutor(len(costs)) as pool, scheduler.admit(Cost(scheduler.here.memory, 1)):
        for number in range(len(costs)):
            pool.submit(step, number)
        assert wait_until(lambda: len(scheduler._waiting) == len(costs))
    return order, most


def test_eight_jobs_and_7g_run_two_steps_of_3g():
    assert run_all(Scheduler(8, 7 * GB), [Cost(3 * GB, 30)] * 6)[1] == 2


def test_small_steps_fill_the_cores():
    assert run_all(Scheduler(3, 7 * GB), [Cost(MB, 30)] * 6)[1] == 3


def test_the_longest_goes_first():
    assert run_all(Scheduler(1, GB), [Cost(MB, seconds) for seconds in (10, 300, 40)])[0] == [1, 2, 0]


def test_a_step_larger_than_the_memory_runs_alone():
    assert run_all(Scheduler(8, GB), [Cost(2 * GB, 30), Cost(2 * GB, 20)]) == ([0, 1], 1)


def runner_in(folder, memory):
    return StepRunner(LocalHost(), Scheduler(8, memory), Store(folder, GB, print), folder, "reuse")


def hog(folder, megabytes, seconds=0.0):
    script = f"import time; open('starts', 'a').write('.'); held = b'x' * {megabytes * MB}; time.sleep({seconds})"
    return Command([sys.executable, "-c", script], folder)


def test_a_peak_is_remembered_by_the_next_run_and_lent_to_other_architectures(tmp_path):
    runner_in(tmp_path, GB).run_command(StepIdentity("p", "k.cu", "cicc", "compute_80"), hog(tmp_path, 300, 0.5))
    history = History(Store(tmp_path, GB, print))
    assert 300 * MB < history.estimate(StepIdentity("p", "k.cu", "cicc", "compute_90"), 0).memory < 400 * MB


def test_steps_that_outgrow_their_estimate_are_stopped_and_run_again_with_room(tmp_path):
    runner, works = runner_in(tmp_path, 500 * MB), [StepIdentity("p", name, "cicc") for name in "ab"]
    for work in works:
        runner.history.note(work, 0, PastRun(MB, 30))
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda work: runner.run_command(work, hog(tmp_path, 300, 2)), works))
    assert [result.status for result in results] == [0, 0]
    assert (tmp_path / "starts").read_text() == "..."


@pytest.mark.parametrize(("kills", "status"), [(1, 0), (99, -9)])
def test_a_step_that_the_kernel_kills_is_retried_until_it_has_had_all_the_memory(tmp_path, kills, status):
    script = f"echo >> starts; [ $(wc -l < starts) -gt {kills} ] || kill -9 $$"
    result = runner_in(tmp_path, 12 * GB).run_command(
        StepIdentity("p", "k.cu", "cicc"), Command(["sh", "-c", script], tmp_path)
    )
    assert result.status == status
    assert len((tmp_path / "starts").read_text()) == min(kills + 1, 3)  # with 3, 6 and 12 GB


@pytest.mark.parametrize(
    "files",
    [
        {"self": "0::/a/b", "a/b/memory.max": "max", "a/memory.max": "100000000", "a/b/cpu.max": "50000 100000"},
        {
            "self": "4:memory:/a\n3:cpu,cpuacct:/a",
            "memory/a/memory.limit_in_bytes": "100000000",
            "cpu,cpuacct/a/cpu.cfs_quota_us": "100000",
            "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["v2", "v1"],
)
def test_control_groups_limit_the_machine(tmp_path, files):
    write_files(tmp_path, files)
    assert usable_memory(tmp_path, tmp_path / "self") == 90_000_000
    assert usable_cores(tmp_path, tmp_path / "self") == 1


def places(scheduler, offers):
    """Where each of `offers` runs while all the earlier ones still do."""
    with ExitStack() as stack:
        return [stack.enter_context(scheduler.admit(cost, portable=portable)).machine for cost, portable in offers]


def test_workers_fill_up_first_and_then_all_local_cores_but_one():
    scheduler, worker, step = Scheduler(2, 64 * GB), ComputeNode(2, 64 * GB), (Cost(GB, 30), True)
    scheduler.set_workers([worker])
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        slots = [stack.enter_context(scheduler.admit(Cost(GB, 30), portable=True)) for _ in range(3)]
        assert [slot.machine for slot in slots] == [worker, worker, scheduler.here]
        fourth = pool.submit(places, scheduler, [step])
        assert not wait([fourth], 0.2).done
        assert places(scheduler, [(Cost(GB, 2), False)]) == [scheduler.here]
        scheduler.set_workers([worker, latecomer := ComputeNode(1, 64 * GB)])
        assert fourth.result() == [latecomer]


def test_a_step_goes_where_its_memory_is():
    scheduler, small, large = Scheduler(2, 4 * GB), ComputeNode(8, 2 * GB), ComputeNode(8, 16 * GB)
    scheduler.set_workers([small, large])
    offers = [(Cost(size * GB, 30), True) for size in (99, 3, 2)]
    assert places(scheduler, offers) == [large, scheduler.here, small]
