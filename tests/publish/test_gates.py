import json
from pathlib import Path

import pytest
from support.files import write_files
from support.publishing import record_run, wheel

TARGET = 'publish = [{ to = "index", url = "site" }]\n'
SUITE = '[[suites]]\nname = "kernels"\ncommand = "true"\nselect = { cuda = "13.0" }\n'
MATRIX = 'python = "3.12"\ntorch = ["2.10", "2.11"]\ncuda = "13.0"\nplatforms = "linux_x86_64"\n'
TAGS = "cp312-cp312-manylinux_2_28_x86_64"


def refusal(run, *arguments):
    (refused,) = run("publish", "--json", *arguments, status=1).json["refused"]
    assert not Path("site").exists()
    return f"{refused['gate']}: {refused['message']} {refused['fix']}"


def test_a_suite_must_have_passed_for_these_bytes_as_it_is_now(run, configure):
    configure(TARGET + SUITE)
    path = wheel("wheelhouse")
    assert refusal(run).startswith(f"tests: {path.name} has not passed the suite kernels")
    record_run(path, "not-run")
    assert "has not passed" in refusal(run)
    record_run(path, "failed")
    assert "failed the suite kernels" in refusal(run)
    record_run(path)
    configure(TARGET + SUITE.replace("true", "false"))
    assert "The suite has changed" in refusal(run)
    configure(TARGET + SUITE)
    assert "has not passed" in refusal(run, wheel("wheelhouse", text="rebuilt"))
    wheel("wheelhouse")
    wheel("wheelhouse", "1.0+cu128torch2.11")
    tested = [(file["suites"], file["tested_on"]) for file in run("publish", "--json").json["files"]]
    assert tested == [([], []), (["kernels"], ["NVIDIA H100"])]


def test_a_failed_import_blocks_and_a_skipped_gate_claims_no_test(run, configure):
    configure(TARGET)
    record_run(wheel("wheelhouse"), "failed", suite="import")
    assert "failed to import" in refusal(run)
    ran = run("publish", "--skip-gate=tests")
    assert "untested" in ran.stdout
    assert "skipping the gate tests" in ran.stderr


def test_a_suite_and_its_records_match_however_its_name_is_composed(run):
    composed, decomposed = "\ud55c", "\u1112\u1161\u11ab"
    Path("gpuwheel.toml").write_text(TARGET + SUITE.replace("kernels", composed), encoding="utf-8")
    record_run(wheel("wheelhouse"), suite=composed)
    (record,) = Path("wheelhouse/ledger").iterdir()
    record.write_text(json.dumps(json.loads(record.read_text()) | {"suite": decomposed}))
    assert run("publish", "--json").json["files"][0]["suites"] == [composed]
    (result,) = run("test", f"--suite={decomposed}", "--json", status=1).json["results"]
    assert result["suite"] == composed


@pytest.mark.parametrize(("torch", "status"), [("2.5.1", 0), ("2.5.0", 1)])
def test_a_record_counts_for_its_torch_however_that_is_spelt(run, configure, torch, status):
    suite = SUITE.replace("13.0", "12.4")
    configure(TARGET + suite)
    record_run(wheel("wheelhouse", "1.0+cu124torch2.5"))  # with the newest patch, 2.5.1
    label = 'local-version = "{accelerator}torch{torch_series}"'
    configure(f'torch = "{torch}"\n{label}\n{TARGET}{suite}')
    refused = run("publish", "--json", status=status).json["refused"]
    assert [refusal["gate"] for refusal in refused] == ["tests"] * status


def test_the_rules_are_a_gate(run, configure):
    configure(TARGET)
    wheel("wheelhouse", "1.0").rename("wheelhouse/demo-1.0+cu130-py3-none-any.whl")
    assert "--skip-gate rules" in run("publish", "--skip-gate=tests,limits", status=1).stderr
    assert "published" in run("publish", "--skip-gate=rules").stdout


def test_a_wheel_of_another_version_fills_no_gap(run, configure):
    configure(MATRIX + TARGET)
    for version in ("1.0+cu130torch2.10", "1.0+cu130torch2.11", "1.1+cu130torch2.11"):
        wheel("wheelhouse", version, tags=TAGS)
    assert "complete: demo 1.1 for site lacks planned cells: cp312-torch2.10-cu130-linux_x86_64" in refusal(run)
    run("publish", "--skip-gate=complete")


def test_missing_takes_only_what_some_target_lacks(run, configure, tmp_path):
    write_files(tmp_path, {"pyproject.toml": '[project]\nname = "Demo"\nversion = "1.0"'})
    configure(MATRIX + 'publish = [{ to = "index", url = "site" }, { to = "files", url = "out/{accelerator}" }]')

    def missing(*more):
        return [cell["torch"] for cell in run("plan", "--missing", "--json", *more).json["cells"]]

    assert missing() == ["2.10", "2.11"]
    run("publish", wheel("first", "1.0+cu130torch2.10", tags=TAGS), "--torch=2.10")
    assert (missing(), missing("--python=3.13"), missing("--index=new")) == (["2.11"], *[["2.10", "2.11"]] * 2)
    second = wheel("second", tags=TAGS)
    assert "pass --missing" in run("publish", second, status=1).stderr
    run("publish", second, "--missing", "--index=site")
    assert missing() == ["2.11"]
    rebuilt = run("publish", wheel("third", tags=TAGS, text="x"), "--missing", "--json")
    assert [file["status"] for file in rebuilt.json["files"]] == ["kept", "published"]
    assert missing() == []
    assert "no target lacks a cell" in run("build", "--missing", status=2).stderr
    write_files(tmp_path, {"pyproject.toml": '[project]\nname = "demo"\ndynamic = ["version"]'})
    assert "version-command" in run("plan", "--missing", status=2).stderr
    configure(f'version-command = "echo 1.0"\n{MATRIX}{TARGET}')
    assert missing() == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('url = "site"', "a target needs `to`"),
        ('to = "index"', "needs a `url`"),
        ('to = "index", url = "https://example.org"', "expected a folder or s3://"),
        ('to = "index", url = "site/{cuda}"', "divided by `variant`"),
        ('to = "index", url = "site", draft = true', '`draft` has no meaning with to = "index"'),
        ('to = "index", url = "site", keep-nightlies = 0', "cannot be zero"),
        ('to = "index", url = "site", variant = "../{cuda}"', "cannot name the sub-index"),
        ('to = "index", url = "site", select = { cuda = "11.8" }', "no target takes any"),
        ('to = "files", url = "out", acl = "public-read"', "only objects on S3"),
        ('to = "pypi", url = "http://me:hunter2@127.0.0.1/"', "cannot hold a user or a password"),
        ('to = "github", token-variable = "ghp_hunter2"', "not the token itself"),
        ('to = "github"', "repository is not known"),
    ],
)
def test_a_bad_target_is_named(run, configure, table, message):
    configure(f"publish = [{{ {table} }}]")
    stderr = run("publish", wheel("in"), status=2).stderr
    assert message in stderr
    assert "hunter2" not in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "there is no publishing target"),
        (["--skip-gate=test"], "did you mean 'tests'"),
        (["--reason=x"], "goes with --yank"),
        (["--yank=1", "wheelhouse"], "a run of their own"),
        (["--index=ftp://127.0.0.1"], "expected a folder"),
    ],
)
def test_a_bad_argument_is_named(run, arguments, message):
    wheel("wheelhouse")
    assert message in run("publish", *arguments, status=2).stderr
