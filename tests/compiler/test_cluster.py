"""Device steps on real Dask workers, on loopback. With one job, this machine leaves all of them to the workers."""

import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import psutil
import pytest
from support.dask import Dask, has_ended, until
from support.projects import TOOLS, tiny
from support.servers import serving

from gpuwheel.compiler.cache.history import PastRun, StepIdentity
from gpuwheel.compiler.cache.store import Store
from gpuwheel.compiler.cluster import agent
from gpuwheel.compiler.cluster.pool import open_cluster
from gpuwheel.compiler.cluster.tool import bundle_tool
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.steps import Step, StepFailed, StepRunner
from gpuwheel.compiler.scheduler.scheduler import Scheduler
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import write_script
from gpuwheel.core.versions import Release
from gpuwheel.hosts.local import LocalHost

pytestmark = [pytest.mark.compiler, pytest.mark.xdist_group("cluster")]

MB, GB = 1 << 20, 1 << 30
ROOMY = ("--nthreads=2", "--resources=MEMORY=8e9")


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with Dask(tmp_path_factory.mktemp("dask")) as dask:
        yield dask


@pytest.fixture
def dask(scheduler):
    """A scheduler with no workers yet."""
    yield scheduler
    for worker in scheduler.nodes[1:]:
        worker.kill()


@pytest.fixture(scope="module")
def step():
    """ptxas, on enough kernels to be caught at work."""
    kernels = "".join(f".visible .entry k{number}() {{ ret; }}\n" for number in range(100))
    ptx = Blob.of(f".version 8.0\n.target sm_90\n.address_size 64\n{kernels}".encode())
    env = {"PATH": str(TOOLS.cuda(Release.parse("13.0"), ()).nvcc.parent)}
    argv = ("ptxas", "-arch=sm_90", "unit.ptx", "-o", "unit.cubin")
    return Step("key", StepIdentity("p", "k.cu", "ptxas", "sm_90"), argv, env, {"unit.ptx": ptx}, ("unit.cubin",))


@dataclass
class Session:
    runner: StepRunner
    notices: list

    @property
    def said(self):
        return "\n".join(notice.text for notice in self.notices)


@contextmanager
def connected(address, folder, memory=4 * GB):
    notices, host = [], LocalHost()
    with open_cluster(address, host, notices.append) as cluster:
        yield Session(
            StepRunner(host, Scheduler(1, memory), Store(folder, GB, print), folder, "fresh", cluster), notices
        )


@pytest.fixture(scope="module")
def cubin(step, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    return StepRunner(LocalHost(), Scheduler(1, GB), Store(folder, GB, print), folder, "fresh").execute(step)


def test_a_wheel_is_the_same_although_a_worker_dies_in_the_middle_of_a_step(gpuwheel, dask):
    tiny(gpuwheel.folder / "source", 'environment = { TINY_FLAGS = "-lineinfo" }')
    build = ("build", "source", "--json", "--no-cache", "--jobs=1")
    doomed = dask.worker(*ROOMY)
    with gpuwheel.start(*build, "--out=remote", env={"GPUWHEEL_CLUSTER": dask.address}) as process:
        try:
            compiler = doomed.catch_a_step()
            latecomer = dask.worker("--nthreads=1", "--memory-limit=6GB")
            time.sleep(8)  # for gpuwheel to see it
            doomed.kill()
            stdout, stderr = process.communicate(timeout=200)
        finally:
            process.kill()
    assert process.returncode == 0, stderr
    assert has_ended(compiler)
    assert "cluster: 1 worker, 2 threads, 7.5 GiB" in stderr
    assert "its running steps start again elsewhere" in stderr
    assert "cluster: 2 of 2 device steps ran on" in stderr
    assert "ptxas" in [tool.name.partition("-")[0] for tool in latecomer.tools]
    (wheel,) = gpuwheel(*build).json["wheels"]
    assert f'"sha256": "{wheel["sha256"]}"' in stdout


def test_a_build_driver_is_offered_enough_jobs_to_fill_a_cluster(gpuwheel, dask):
    tiny(gpuwheel.folder)
    ask = ("--jobs=1", "--", "printenv", "MAX_JOBS")
    assert gpuwheel("exec", *ask).stdout == "2\n"
    assert gpuwheel("exec", f"--cluster={dask.address}", *ask).stdout == "34\n"


def test_one_worker_through_good_and_bad_steps(dask, step, cubin, tmp_path):
    worker = dask.worker(*ROOMY)
    with connected(dask.address, tmp_path) as session, ThreadPoolExecutor() as pool:
        assert session.runner.execute(step) == cubin
        assert session.runner.history.last(step.identity).memory > MB

        with pytest.raises(StepFailed, match="Ptx assembly aborted"):
            session.runner.execute(replace(step, inputs={"unit.ptx": Blob.of(b".version 8.0 nonsense")}))

        killed = pool.submit(session.runner.execute, step)
        worker.catch_a_step().kill()  # as the kernel does for want of memory
        assert killed.result() == cubin

        session.runner.history.note(step.identity, 0, PastRun(100 * GB, 30))  # more than any machine has
        assert session.runner.execute(step) == cubin
    assert session.said.endswith("3 of 3 device steps ran on 1 worker")
    assert not any(notice.warning for notice in session.notices)

    (tool,) = worker.tools
    sent = (tool / "ptxas").stat().st_ino
    with connected(dask.address, tmp_path, memory=16 * GB) as session:
        assert session.runner.execute(step) == cubin
        session.runner.history.note(step.identity, 0, PastRun(12 * GB, 30))
        assert session.runner.execute(step) == cubin
        assert "may need more than the largest worker's 7.5 GiB run here" in session.said
        assert (worker.tools, (tool / "ptxas").stat().st_ino) == ([tool], sent)

        (tool / "libc.so.6").rename(tool / "other")
        (tool / "libc.so.6").write_text("the disk is failing")
        assert session.runner.execute(step) == session.runner.execute(step) == cubin
    assert session.said.count("gets no more steps: ptxas sm_90 works here, but failed there") == 1
    assert session.said.endswith("1 of 4 device steps ran on 1 worker")


def test_a_worker_of_another_platform_gets_nothing(dask, step, cubin, tmp_path):
    worker = dask.worker(first="import platform; platform.machine = lambda: 'riscv64'")
    with connected(dask.address, tmp_path) as session:
        assert session.runner.execute(step) == cubin
    assert "workers on linux riscv64 get no steps" in session.said
    assert "no worker that can take steps; they run here until one joins" in session.said
    assert session.said.endswith("0 of 1 device steps ran on 0 workers")
    assert worker.tools == []


def test_a_lost_scheduler_costs_only_the_running_steps(step, cubin, tmp_path):
    with Dask(tmp_path / "dask") as dask, ThreadPoolExecutor() as pool:
        worker = dask.worker(*ROOMY)
        with connected(dask.address, tmp_path) as session:
            running = pool.submit(session.runner.execute, step)
            compiler = worker.catch_a_step()
            dask.scheduler.kill()
            assert running.result(60) == cubin
            until(lambda: "lost the scheduler" in session.said and has_ended(compiler))
            assert session.runner.execute(step) == cubin


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (signal.SIGINT, 130),
        pytest.param(signal.SIGKILL, -9, marks=pytest.mark.slow),
        pytest.param(None, 75, marks=pytest.mark.slow),
    ],
)
def test_the_end_of_a_run_ends_its_remote_steps(gpuwheel, dask, ending, status):
    tiny(gpuwheel.folder / "source")
    worker = dask.worker(*ROOMY)
    flags = (f"--cluster={dask.address}", "--jobs=1", "--time-limit=60s")
    with gpuwheel.start("exec", "source", *flags, "--", "nvcc", "-c", "kernel.cu") as process:
        try:
            compiler = worker.catch_a_step()
            children = psutil.Process(process.pid).children(recursive=True)
            if ending:
                process.send_signal(ending)
            assert process.wait(90) == status
            until(lambda: all(map(has_ended, [compiler, *children])), 30)
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    until(lambda: not list(worker.folder.glob("**/gpuwheel/tmp*")))


@pytest.mark.slow
def test_a_step_that_crowds_out_an_older_one_starts_again(dask, step, cubin, tmp_path):
    worker = dask.worker("--nthreads=2", "--resources=MEMORY=4e6")
    with connected(dask.address, tmp_path) as session, ThreadPoolExecutor() as pool:
        session.runner.history.note(step.identity, 0, PastRun(MB, 30))
        older = pool.submit(session.runner.execute, step)
        compiler = worker.catch_a_step()
        assert session.runner.execute(step) == cubin
        compiler.resume()
        assert older.result() == cubin
    assert session.said.endswith("1 of 2 device steps ran on 1 worker")


@pytest.mark.slow
def test_tls_comes_from_dasks_configuration(gpuwheel, tmp_path, monkeypatch):
    tiny(tmp_path / "source")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey=rsa:2048", "-nodes", "-subj=/CN=cluster"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(certificate))
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT", str(certificate))
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY", str(key))
    with Dask(tmp_path / "dask", "tls") as dask:
        dask.worker(*ROOMY)
        ran = gpuwheel("exec", "source", "--cluster", dask.address, "--jobs=1", "--", "nvcc", "-c", "kernel.cu")
    assert dask.address.startswith("tls://")
    assert "2 of 2 device steps ran on 1 worker" in ran.stderr


def test_without_a_scheduler_the_work_goes_on_here(gpuwheel):
    tiny(gpuwheel.folder / "source")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.2s"}
        ran = gpuwheel("exec", "source", "--cluster", address, "--", "echo", "done", env=env)
    assert f"cannot reach a Dask scheduler at {address}" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert ran.stdout == "done\n"


def test_the_address_of_a_web_page_is_no_scheduler(tmp_path):
    from distributed.config import dask  # with the defaults of distributed, which leaving `set` would otherwise remove

    with (
        serving(tmp_path) as page,
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        connected(page.url.replace("http", "tcp"), tmp_path) as session,
    ):
        assert session.runner.cluster is None
    assert session.said.startswith("cannot reach a Dask scheduler")


def test_tls_without_certificates_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="there are no certificates"), connected("tls://127.0.0.1:1", tmp_path):
        pass


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("127.0.0.1", "--cluster takes tcp://HOST:PORT"),
        ("tcp://127.0.0.1:99999", "--cluster takes tcp://HOST:PORT"),
        ("tcp://127.0.0.1:1", "Install gpuwheel with its `cluster` extra"),
    ],
)
def test_a_bad_address_or_a_missing_extra_is_an_error(address, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError) as caught, open_cluster(address, LocalHost(), print):
        pass
    assert message in caught.value.message + caught.value.fix


def test_a_damaged_tool_is_never_installed(tmp_path):
    agent.receive(tmp_path, "partial", "ptxas", b"half of it")
    with pytest.raises(OSError, match="ptxas arrived damaged"):
        agent.install(tmp_path, "partial", "tool", {"ptxas": "0" * 64})
    assert not agent.has_tool(tmp_path, "tool")


def test_a_script_in_place_of_a_compiler_is_not_sent(tmp_path):
    write_script(tmp_path / "ptxas", "exit 1")
    assert bundle_tool(LocalHost(), "ptxas", {"PATH": str(tmp_path)}) is None
