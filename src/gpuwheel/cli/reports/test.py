"""Shows the result of `test`: as text, as JSON, as JUnit XML and as a CI job's summary."""

from collections.abc import Sequence

from gpuwheel import ci_service
from gpuwheel.cli import output
from gpuwheel.cli.reports.fleet import show_fleet_table
from gpuwheel.core.files import replacing, writing_to
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.test import TestReport
from gpuwheel.testing import reports

_RESULT_WIDTH = 80
_HEADING = ("wheel", "suite", "with", "GPU", "result")


def show_test_report(report: TestReport, *, as_json: bool) -> None:
    """Print a table of the results, and then write the JUnit file and the job's summary."""
    output.say("")
    output.show_table([_HEADING, *_rows(report)], err=as_json)
    write_test_files([report])


def show_fleet_tests(report: FleetReport[TestReport], *, as_json: bool) -> None:
    """Do the same for a fleet, with one table and one JUnit file for all its packages."""
    show_fleet_table(report, _HEADING, _rows, as_json=as_json)
    write_test_files(report.reports)


def _rows(report: TestReport) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for outcome in report.outcomes:
        record = outcome.record
        environment = reports.environment_name(record)
        result = reports.result_text(record)[:_RESULT_WIDTH]
        rows.append((record.wheel, record.suite, environment, ", ".join(record.gpus), result))
    return rows


def write_test_files(test_reports: Sequence[TestReport]) -> None:
    """Write the results of these reports, if there are any, as JUnit XML and as a job's summary."""
    if not test_reports:
        return
    outcomes = [outcome for report in test_reports for outcome in report.outcomes]
    junit = test_reports[0].junit
    with writing_to(junit), replacing(junit) as temporary:
        temporary.write_bytes(reports.junit(outcomes))
    ci_service.write_summary(reports.markdown(outcomes))


def test_json(report: TestReport) -> dict[str, object]:
    """Return the object that `test --json` prints."""
    return {"results": [outcome.record.to_json() for outcome in report.outcomes]}
