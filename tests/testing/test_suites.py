import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpuwheel.ledger.recorded_wheel import open_recorded_wheels
from gpuwheel.settings.loader import load_settings

pytestmark = pytest.mark.compiler


def suite(text):
    return '[[suites]]\nname = "s"\n' + text


def messages(ran):
    (result,) = ran.json["results"]
    return {case["name"]: case["message"] for case in result["cases"]}


def outcome(suite_harness):
    """As `publish` sees it."""
    settings = load_settings(suite_harness.folder / "gpuwheel.toml")
    (recorded_wheel,) = open_recorded_wheels(list(suite_harness.folder.glob("wheelhouse/*.whl")), settings)
    ((found, cell),) = recorded_wheel.required_runs(settings.suites)
    return recorded_wheel.outcome(found.name, recorded_wheel.definition(found, cell, suite_harness.folder), cell)[0]


def test_a_suite_sees_the_installed_package_its_files_and_its_variables_alone(suite_harness):
    settings = suite("""
        gpu = false
        setup = "echo once >> made"
        matrix = { words = [["a b", "$(false)"], []] }
        environment = { WHO = "{python} {words}" }
        environment-pass = "LET_IN"
        command = "python check.py {words}"
    """)
    check = """
        import os, shutil, sys, pkg._C
        assert sys.argv[1:] in (["a b", "$(false)"], [])
        assert os.environ["WHO"] == "3.12 " + " ".join(sys.argv[1:])
        assert "LET_IN" in os.environ and "SECRET" not in os.environ and not shutil.which("nvcc")
        assert open("made").read() == "once\\n"
    """
    files = {"check.py": check, "pkg/__init__.py": "raise SystemExit('the source tree')"}
    ran = suite_harness.test(settings, files=files, env={"LET_IN": "1", "SECRET": "1"})
    assert messages(ran) == {"words=a b $(false)": "", "words=": ""}
    assert not (suite_harness.folder / "made").exists()


def test_nothing_but_the_wheel_can_make_a_case_pass(suite_harness):
    settings = suite("""
        gpu = false
        environment-pass = "*"
        matrix.script = ["pytest --version", "cd src; python -c 'from pkg import only_in_the_source'"]
        command = "sh -c {script} | cat"
    """)
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHONPATH": str(suite_harness.folder / "src")}
    ran = suite_harness.test(settings, files={"src/pkg/__init__.py": "only_in_the_source = 1"}, status=1, env=env)
    assert list(messages(ran).values()) == ["it ended with status 127", "it ended with status 1"]


def test_failures_and_time_limits_reach_junit_and_the_summary(suite_harness):
    settings = suite("""
        gpu = false
        timeout = "5s"
        files = "t*/*.sh"
        matrix.how = ["<b>|", "hang", "pass"]
        command = "sh tests/case.sh {how}"
    """)
    files = {
        "tests/case.sh": r'case $1 in hang) sleep 99;; pass) ! test -e gpuwheel.toml;; *) printf "bad\0"; exit 3; esac'
    }
    ran = suite_harness.test(
        settings, files=files, status=1, env={"GITHUB_STEP_SUMMARY": str(suite_harness.folder / "summary")}
    )
    assert list(messages(ran).values()) == ["it ended with status 3", "it ran past its time limit of 5 seconds", ""]
    (report,) = ElementTree.parse(suite_harness.folder / "wheelhouse/logs/junit.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("3", "2")
    assert "bad" in report.find("testcase/failure").text
    assert r"| how=\<b\>\| |" in (suite_harness.folder / "summary").read_text()
    assert outcome(suite_harness) == "failed"


def test_a_gpu_suite_without_a_usable_gpu_is_not_run(suite_harness):
    def reason(gpu, env):
        (result,) = suite_harness.test(suite(f"command = 'true'\ngpu = {gpu}"), status=1, env=env).json["results"]
        assert (result["status"], outcome(suite_harness)) == ("not-run", "not-run")
        return result["message"]

    assert reason("true", {}) == "there is no usable GPU"
    assert reason("'L40'", suite_harness.with_gpus) == "there is no L40, only NVIDIA L4"
    suite_harness.wheel(code="sm_90")
    assert reason("true", suite_harness.with_gpus) == "the wheel has no code for NVIDIA L4 (sm_89)"


@pytest.mark.parametrize(("gpu", "seen"), [("true", ["3", "5"]), ("'all'", ["3,5"]), ("'l4'", ["3"])])
def test_cases_are_spread_over_the_gpus_one_at_a_time(suite_harness, gpu, seen):
    lock = f"{suite_harness.folder}/gpu$CUDA_VISIBLE_DEVICES"
    settings = suite(
        f"gpu = {gpu}\nmatrix.n = [1, 2, 3, 4]\ncommand = 'mkdir {lock}; touch {lock}.used; sleep 0.2; rmdir {lock}'"
    )
    (result,) = suite_harness.test(settings, env=suite_harness.with_gpus).json["results"]
    assert sorted(path.stem[3:] for path in suite_harness.folder.glob("*.used")) == seen
    assert (result["driver"], result["gpus"][0]) == ("580.1", "NVIDIA L4")
    assert len(result["gpus"]) == len(",".join(seen).split(","))


def test_each_case_is_held_against_the_baseline_that_shares_its_other_values(suite_harness):
    settings = suite(r"""
        gpu = false
        matrix = { format = ["1.5", "2.5"], saving = ["", "0", "00000000000001"] }
        baseline = { saving = "" }
        numbers = 'loss (?P<loss>\S+)'
        command = "echo loss 3; echo loss {format}{saving}"
    """)
    failed = {name: text for name, text in messages(suite_harness.test(settings, status=1)).items() if text}
    assert len(failed) == 2
    message = "loss[1] is 1.500000000000001, but 1.5 in the baseline format=1.5,saving="
    assert failed["format=1.5,saving=00000000000001"] == message


def test_a_reference_is_written_on_request_and_only_then_can_pass(suite_harness):
    settings = suite("gpu = false\nreference = 'ref.json'\nrtol = 1e-3\ncommand = 'cp now.json $GPUWHEEL_NUMBERS'")

    def report(loss, *flags, status):
        return suite_harness.test(settings, *flags, files={"now.json": json.dumps({"loss": loss})}, status=status)

    assert "write them with --update-reference" in messages(report([2.0, 1.0], status=1))["default"]
    assert report([2.0, 1.0], "--update-reference", status=0).json["results"][0]["status"] == "updated"
    assert outcome(suite_harness) == "not-run"
    report([2.0, 1.0005], status=0)
    assert outcome(suite_harness) == "passed"
    assert messages(report([2.0, 1.01], status=1))["default"].startswith("loss[1] is 1.01, but 1.0 in ref.json")
    assert messages(report([float("nan")], "--update-reference", status=1)) == {"default": "loss[0] is NaN"}
    assert json.loads((suite_harness.folder / "ref.json").read_text()) == {"default": {"loss[0]": 2.0, "loss[1]": 1.0}}


def test_a_result_counts_for_these_bytes_and_this_definition_only(suite_harness):
    suite_harness.test(suite("gpu = false\ncommand = 'true'"))
    for text, expected in [("command = 'true'\ntimeout = 5", "passed"), ("command = 'true; true'", "not-run")]:
        (suite_harness.folder / "gpuwheel.toml").write_text(suite(f"gpu = false\n{text}"))
        assert outcome(suite_harness) == expected
    (suite_harness.folder / "gpuwheel.toml").write_text(suite("gpu = false\ncommand = 'true'"))
    suite_harness.wheel(code="sm_90")
    assert outcome(suite_harness) == "not-run"


def test_a_wheel_that_no_suite_selects_is_only_imported(suite_harness):
    ran = suite_harness.test(suite("command = 'false'\nselect.cuda = '12.8'"))
    assert [result["suite"] for result in ran.json["results"]] == ["import"]


@pytest.mark.parametrize(
    ("text", "flag", "message"),
    [
        ("", "--suite=t", "unknown suite 't'"),
        ("", "--python=3.9", "nothing to test"),
        ("", "--runner=ssh", "needs a `host`"),
        ("files = 'test'", "--offline", "the project has no test (gpuwheel.toml:4"),
    ],
)
def test_what_cannot_work_is_refused_before_any_run(suite_harness, text, flag, message):
    assert message in suite_harness.test(suite(f"command = 'true'\n{text}"), flag, status=2).stderr
