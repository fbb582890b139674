"""Shows the stages of a release, each as its own command would."""

from collections import Counter

from gpuwheel.cli.reports.build import build_json, show_build_report
from gpuwheel.cli.reports.fleet import show_fleet_table
from gpuwheel.cli.reports.publish import (
    file_result,
    publish_json,
    show_held,
    show_publish_report,
    show_refusals,
)
from gpuwheel.cli.reports.test import show_test_report, test_json, write_test_files
from gpuwheel.core import units
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.publish import PublishReport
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


def show_fleet_release(report: FleetReport[ReleaseReport], *, as_json: bool) -> None:
    """Print any refusals, and one table of how far each package has got."""
    if not any(release.test for release in report.reports):
        return  # The table of the build has said all.
    for package in report.packages:
        if package.report and package.report.publish:
            show_refusals(package.report.publish.refusals, package.name)
    show_fleet_table(report, ("built", "tests", "published"), _rows, as_json=as_json)
    show_held([release.publish for release in report.reports if release.publish])
    write_test_files([release.test for release in report.reports if release.test])


def _rows(report: ReleaseReport) -> list[tuple[str, ...]]:
    built = units.count(len(report.build.built), "wheel")
    if report.build.failed:
        built += f", {len(report.build.failed)} FAILED"
    tests = ""
    if report.test:
        statuses = Counter(outcome.record.status for outcome in report.test.outcomes)
        tests = ", ".join(f"{count} {status}" for status, count in statuses.items())
    return [(built, tests, _published(report.publish) if report.publish else "")]


def _published(report: PublishReport) -> str:
    if report.refusals:
        return "REFUSED"
    if report.failed:
        return f"FAILED at {report.failed.target}"
    results = Counter(map(file_result, report.files))
    return ", ".join(f"{count} {result}" for result, count in results.items())


def release_json(report: ReleaseReport) -> dict[str, object]:
    """Return the object of `release --json`."""
    return {
        "build": build_json(report.build),
        "test": test_json(report.test) if report.test else None,
        "publish": publish_json(report.publish) if report.publish else None,
    }
