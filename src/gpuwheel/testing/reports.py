"""Renders test results as JUnit XML, and as Markdown for a CI job's summary."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from gpuwheel.ledger.runs import CaseResult, RunRecord
from gpuwheel.testing.suite_run import SuiteOutcome

_TAIL_BYTES = 20_000
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def tail_of(log: Path | None) -> str:
    """Return the end of a log, or "" if there is no log."""
    if log is None or not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        return file.read().decode(errors="replace")


def environment_name(record: RunRecord) -> str:
    """Return a text such as "Python 3.12, torch 2.9.0"."""
    text = f"Python {record.python}"
    if record.torch:
        text += f", torch {record.torch}"
    if record.build:
        text += f", build {record.build}"
    return text


def result_text(record: RunRecord) -> str:
    """Return a text such as "failed: 1 of 4 cases"."""
    if record.status == "updated":
        return "reference updated"
    status = record.status.replace("-", " ")
    if not record.cases:
        return f"{status}: {record.message}"
    total = len(record.cases)
    failed = sum(case.status == "failed" for case in record.cases)
    return f"{status}: {failed or total} of {total} cases"


def junit(outcomes: Sequence[SuiteOutcome]) -> bytes:
    """Return a JUnit XML file with one <testsuite> for each outcome."""
    root = Element("testsuites", name="gpuwheel")
    for outcome in outcomes:
        root.append(_junit_suite(outcome))
    return _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode")).encode()


def _junit_suite(outcome: SuiteOutcome) -> Element:
    record = outcome.record
    title = f"{record.suite}: {record.wheel}, {environment_name(record)}"
    suite = Element("testsuite", name=title, timestamp=record.time)

    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="sha256", value=record.sha256)
    SubElement(properties, "property", name="gpus", value=", ".join(record.gpus))
    SubElement(properties, "property", name="driver", value=record.driver or "")

    # A run without cases is shown as one case, which has the suite's name.
    cases = record.cases or [CaseResult("", record.status, 0, record.message)]
    for case in cases:
        name = case.name or record.suite
        element = SubElement(suite, "testcase", classname=title, name=name, time=str(case.seconds))
        if case.status == "failed":
            failure = SubElement(element, "failure", message=case.message)
            failure.text = tail_of(outcome.logs.get(case.name))
        elif record.status in ("not-run", "updated"):
            SubElement(element, "skipped", message=result_text(record))

    suite.set("tests", str(len(cases)))
    suite.set("failures", str(len(suite.findall("testcase/failure"))))
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    return suite


def markdown(outcomes: Sequence[SuiteOutcome]) -> str:
    """Return a table with a row for each outcome, and one for each case that failed."""
    lines = [
        "### gpuwheel test",
        "",
        "| Wheel | Suite | With | GPU | Result |",
        "| --- | --- | --- | --- | --- |",
    ]
    for outcome in outcomes:
        record = outcome.record
        environment = environment_name(record)
        gpus = ", ".join(record.gpus)
        lines.append(_table_row(record.wheel, record.suite, environment, gpus, result_text(record)))
        for case in record.cases:
            if case.status == "failed":
                lines.append(_table_row("", "", case.name, "", case.message))
    return "\n".join(lines) + "\n\n"


def _table_row(*texts: str) -> str:
    return "| " + " | ".join(map(_escape_markdown, texts)) + " |"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!#$@]", r"\\\g<0>", " ".join(text.split()))
