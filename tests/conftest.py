import os
import shutil
import signal
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import settings
from support.cli import Gpuwheel, Ran
from support.compiler_harness import CompilerHarness
from support.environments import DoctorEnv
from support.projects import output_of
from support.shop import Shop
from uv import find_uv_bin

from gpuwheel import cli
from gpuwheel.core import compat

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No AWS client may look for real credentials, in files or at a metadata address.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
}

# Nor may a toolkit be asked of NVIDIA. This folder has no manifest, and the variable wins over any setting.
os.environ["GPUWHEEL_CUDA_MIRROR"] = str(Path(__file__).parent / "support")

# The release of a torch must not change what `latest` or an open range means in a test.
os.environ["GPUWHEEL_NEWEST_TORCH"] = str(compat.newest_shipped_torch())


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any skipped test that needs no GPU")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("early") is None)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("gpu") and not hasattr(report, "wasxfail"):
        refuse_skip(report, item.config)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    refuse_skip(report, collector.config)
    return report


def refuse_skip(report, config):
    if report.skipped and config.getoption("--no-skips"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"--no-skips does not allow this. {reason}"


@pytest.fixture(autouse=True)
def _restore_variables():
    """A command that runs in this process sets variables, which must not reach the next test."""
    variables = os.environ
    before = dict(variables)
    yield
    # Clearing them all would disturb the threads of servers that outlive the test.
    for name in variables.keys() - before.keys():
        del variables[name]
    variables.update(before)


@pytest.fixture
def gpuwheel(tmp_path):
    return Gpuwheel(tmp_path)


@pytest.fixture
def run(capsys, monkeypatch):
    """The command line in this process, which spares each call a second of imports."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gpuwheel", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        ran = Ran(ended.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran.stdout + ran.stderr
        return ran

    return run


@pytest.fixture
def doctor_env(gpuwheel):
    return DoctorEnv(gpuwheel)


@pytest.fixture
def shop(doctor_env):
    return Shop(doctor_env)


@pytest.fixture(params=["uv", "pip"])
def any_shop(doctor_env, request):
    if request.param == "pip":
        output_of(find_uv_bin(), "pip", "install", "--python", doctor_env.python, "pip")
    return Shop(doctor_env, request.param)


@pytest.fixture
def harness(tmp_path):
    return CompilerHarness(tmp_path)


@pytest.fixture
def page():
    """A tab of a real Chromium, which can reach only loopback."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        arguments = [*quiet, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        browser.close()


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """A new bucket on an S3 server on loopback, to which the AWS variables lead."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    boto3.client("s3").create_bucket(Bucket=(name := uuid.uuid4().hex))
    return name
