"""Shows the result of `test`: as text, as JSON, as JUnit XML and as a CI job's summary."""

from dataclasses import asdict

from gpuwheel import ci_service
from gpuwheel.cli import output
from gpuwheel.core.files import replacing, writing_to
from gpuwheel.pipeline.test import TestReport
from gpuwheel.testing import reports

_RESULT_WIDTH = 80


def show_test_report(report: TestReport, *, as_json: bool) -> None:
    """Print a table of the results, and then write the JUnit file and the job's summary."""
    rows = [("wheel", "suite", "with", "GPU", "result")]
    for outcome in report.outcomes:
        record = outcome.record
        environment = reports.environment_name(record)
        result = reports.result_text(record)[:_RESULT_WIDTH]
        rows.append((record.wheel, record.suite, environment, ", ".join(record.gpus), result))
    output.say("")
    output.show_table(rows, err=as_json)
    with writing_to(report.junit), replacing(report.junit) as temporary:
        temporary.write_bytes(reports.junit(report.outcomes))
    ci_service.write_summary(reports.markdown(report.outcomes))


def test_json(report: TestReport) -> dict[str, object]:
    """Return the object that `test --json` prints."""
    return {"results": [asdict(outcome.record) for outcome in report.outcomes]}
