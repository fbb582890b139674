"""Generated workflows, run from start to end."""

import json
import re

import pytest
from support.actions import Hub
from support.projects import ROOT, install, output_of, tiny
from uv import find_uv_bin

pytestmark = [pytest.mark.compiler, pytest.mark.network]

SUITE = """
[[suites]]
name = "about"
gpu = false
command = "python -c 'import tiny; assert tiny.about.startswith(\\"runtime\\")'"
"""


@pytest.fixture
def hub(gpuwheel, tmp_path):
    def hub(settings, ci=""):
        """The jobs install a wheel of this very gpuwheel."""
        output_of(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path / "dist", ROOT)
        (wheel,) = tmp_path.glob("dist/*.whl")
        target = f'[[publish]]\nto = "index"\nurl = "{tmp_path / "index"}"\n'
        project = tiny(tmp_path / "repository", f'{settings}\n{target}[ci]\ninstall = "{wheel.as_uri()}"\n{ci}')
        gpuwheel("ci", "github", cwd=project)
        return Hub(project, tmp_path / "github")

    return hub


def ran(run):
    return {title: result for title, result in run.results.items() if result != "skipped"}


def about(tmp_path, requirement="tiny==1.0+cu130", variant="cu130"):
    python = install(tmp_path / "env", requirement, f"--index={(tmp_path / 'index' / variant).as_uri()}")
    return output_of(python, "-c", "import tiny; print(tiny.about)")


def steps_reused(log):
    return tuple(map(int, re.search(r"\.whl .* (\d+) of (\d+)", log).groups()))


def test_a_tag_leads_from_the_plan_to_an_installed_wheel(hub, tmp_path):
    steps = """
        [[ci.steps]]
        run = "echo made > by-a-step"
        [[ci.steps]]
        run = "exit 1"
        select = { cuda = "12" }
    """
    run = hub('before-build = "test -e by-a-step"' + SUITE, steps).run("push", "refs/tags/v1.0")
    assert ran(run) == dict.fromkeys(("plan", "build", "test", "publish"), "success"), run.logs
    assert "passed without a GPU" in run.logs["publish"]
    assert about(tmp_path).startswith("runtime")


@pytest.mark.slow
def test_only_a_tag_with_every_job_passed_publishes_and_it_trusts_no_cache(hub, tmp_path):
    settings = """
        before-build = "test ! -e broken-{accelerator}"
        [profiles.pr]
        cuda = "13.0"
        [[tasks]]
        name = "look"
        select = { cuda = "13" }
        run = "nvcc --version"
    """
    hub = hub(settings + SUITE, 'repository = "acme/tiny"')
    file = hub.repository / "gpuwheel.toml"
    file.write_text(file.read_text().replace('cuda = "13.0"', 'cuda = ["12.8", "13.0"]', 1))
    assert ran(hub.run("push", "refs/tags/v1.0", name="someone/tiny")) == {}

    first = hub.run("pull_request", "refs/pull/7/merge")
    assert ran(first) == dict.fromkeys(("plan", "build", "test", "task", "dry-run"), "success"), first.logs
    assert [name for name in first.logs if name.startswith("build")] == ["build cu130-linux_x86_64"]
    assert "would be sent" in first.logs["dry-run"]

    (hub.repository / "broken-cu128").touch()
    broken = hub.run("push", "refs/heads/main")
    assert ran(broken) == {"plan": "success", "build": "failure", "task": "success"}, broken.logs
    reused, steps = steps_reused(broken.logs["build cu130-linux_x86_64"])
    assert reused == steps
    assert not list(tmp_path.glob("index/**/*.whl"))

    (hub.repository / "broken-cu128").unlink()
    last = hub.run("push", "refs/tags/v1.0")
    assert last.results["publish"] == "success", last.logs
    assert steps_reused(last.logs["build cu130-linux_x86_64"])[0] == 0
    assert len(list(tmp_path.glob("index/**/*.whl"))) == 2

    file.write_text(file.read_text() + "submodules = true\n")
    assert ran(hub.run("push", "refs/heads/main")) == {"plan": "failure"}


@pytest.mark.slow
def test_a_follow_up_goes_on_where_the_time_ran_out(hub, tmp_path):
    hook = f'after-build = "if mkdir {tmp_path / "once"}; then sleep 600; fi"'
    hub = hub(hook, 'follow-ups = 2\ncache = "never"\ntimeout = "1m"')
    run = hub.run("push", "refs/tags/v1.0", env={"build-2": {"TIME_LIMIT": "10m"}})
    jobs = ("plan", "build", "plan-2", "build-2", "plan-3", "test", "publish")
    assert ran(run) == dict.fromkeys(jobs, "success"), run.logs
    assert "stopped at the time limit of 54s" in run.logs["build cu130-linux_x86_64"]
    reused, steps = steps_reused(run.logs["build-2 cu130-linux_x86_64"])
    assert reused == steps
    assert about(tmp_path).startswith("runtime")


@pytest.mark.slow
def test_the_build_links_what_the_parts_compiled_even_if_one_ran_out_of_time(hub, tmp_path):
    hook = f'before-build = "if test -e {tmp_path / "slow"} && rm {tmp_path / "slow"}; then sleep 600; fi"'
    hub = hub(hook, 'parts = 2\ncache = "never"')
    run = hub.run("push", "refs/tags/v1.0")
    assert ran(run) == dict.fromkeys(("plan", "compile", "build", "test", "publish"), "success"), run.logs
    reused, steps = steps_reused(run.logs["build cu130-linux_x86_64"])
    assert reused == steps > 0
    assert about(tmp_path).startswith("runtime")

    (tmp_path / "slow").touch()
    run = hub.run("pull_request", "refs/pull/1/merge", env={"compile": {"TIME_LIMIT": "30s"}})
    assert "stopped at the time limit" in run.logs["compile cu130-linux_x86_64.part1"]
    assert (run.results["compile"], run.results["build"]) == ("success", "success"), run.logs
    reused, steps = steps_reused(run.logs["build cu130-linux_x86_64"])
    assert reused < steps


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["a job for each torch", "one job", "fleet"])
def test_the_combined_wheel_is_made_once_and_each_job_tests_its_own_build(hub, gpuwheel, tmp_path, layout):
    settings = 'torch = ["2.10", "2.11"]\ncombine = true\nrequires = ["torch=={torch}.*"]\n'
    hub = hub(settings + SUITE, "max-jobs = 1" if layout == "one job" else "")
    file = hub.repository / "gpuwheel.toml"
    file.write_text(file.read_text().replace('cuda = "13.0"', "", 1))
    if layout == "fleet":
        (tiny(hub.repository / "tiny") / "gpuwheel.toml").unlink()
        file.write_text('packages = [{ source = "tiny", torch = ["2.10", "2.11"] }]\n' + file.read_text())
        gpuwheel("ci", "github", cwd=hub.repository)
    run = hub.run("push", "refs/tags/v1.0")
    assert ran(run) == dict.fromkeys(("plan", "build", "combine", "test", "publish"), "success"), run.logs

    records = [json.loads(path.read_text()) for store in run.artifacts.values() for path in store.glob("test-*.json")]
    assert sorted(record.get("build", "") for record in records) == ["", "", "cu128-torch2.10", "cu130-torch2.11"]
    variants = sorted(path.parent.parent.name for path in tmp_path.glob("index/**/*.whl"))
    assert variants == ["combined", "cu128-torch2.10", "cu130-torch2.11"]
