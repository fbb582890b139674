"""Shows the stages of a release, each as its own command would."""

from gpuwheel.cli.reports.build import build_json, show_build_report
from gpuwheel.cli.reports.publish import publish_json, show_publish_report
from gpuwheel.cli.reports.test import show_test_report, test_json
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.release import ReleaseReport, StageReport
from gpuwheel.pipeline.test import TestReport


def show_stage_report(report: StageReport, *, as_json: bool) -> None:
    """Print the report of a stage that has ended. With `as_json`, it goes to stderr."""
    if isinstance(report, BuildReport):
        show_build_report(report, as_json=as_json)
    elif isinstance(report, TestReport):
        show_test_report(report, as_json=as_json)
    else:
        show_publish_report(report, as_json=as_json)


def release_json(report: ReleaseReport) -> dict[str, object]:
    """Return the object of `release --json`."""
    return {
        "build": build_json(report.build),
        "test": test_json(report.test) if report.test else None,
        "publish": publish_json(report.publish) if report.publish else None,
    }
