"""Results as JUnit XML, and as Markdown for a CI job's summary."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from gpuwheel.ledger.runs import CaseResult, RunRecord
from gpuwheel.testing.suite_run import SuiteOutcome

_TAIL = 20_000
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def tail_of(log: Path | None) -> str:
    if log is None or not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL, 0))
        return file.read().decode(errors="replace")


def environment_name(record: RunRecord) -> str:
    return f"Python {record.python}" + (f", torch {record.torch}" if record.torch else "")


def result_text(record: RunRecord) -> str:
    status, failed = (
        record.status.replace("-", " "),
        sum(case.status == "failed" for case in record.cases),
    )
    if record.status == "updated":
        return "reference updated"
    counts = f"{failed or len(record.cases)} of {len(record.cases)} cases" if record.cases else ""
    return f"{status}: {counts or record.message}"


def junit(outcomes: Sequence[SuiteOutcome]) -> bytes:
    root = ElementTree.Element("testsuites", name="gpuwheel")
    for outcome in outcomes:
        record = outcome.record
        title = f"{record.suite}: {record.wheel}, {environment_name(record)}"
        suite = ElementTree.SubElement(root, "testsuite", name=title, timestamp=record.time)
        properties = ElementTree.SubElement(suite, "properties")
        for name, value in {
            "sha256": record.sha256,
            "gpus": ", ".join(record.gpus),
            "driver": record.driver,
        }.items():
            ElementTree.SubElement(properties, "property", name=name, value=value or "")
        for case in record.cases or [CaseResult("", record.status, 0, record.message)]:
            element = ElementTree.SubElement(
                suite,
                "testcase",
                classname=title,
                name=case.name or record.suite,
                time=str(case.seconds),
            )
            if case.status == "failed":
                ElementTree.SubElement(element, "failure", message=case.message).text = tail_of(
                    outcome.logs.get(case.name)
                )
            elif record.status in ("not-run", "updated"):
                ElementTree.SubElement(element, "skipped", message=result_text(record))
        for attribute, tag in {
            "tests": "testcase",
            "failures": "testcase/failure",
            "skipped": "testcase/skipped",
        }.items():
            suite.set(attribute, str(len(suite.findall(tag))))
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode")).encode()


def markdown(outcomes: Sequence[SuiteOutcome]) -> str:
    rows = [("Wheel", "Suite", "With", "GPU", "Result")]
    for record in (outcome.record for outcome in outcomes):
        rows.append(
            (
                record.wheel,
                record.suite,
                environment_name(record),
                ", ".join(record.gpus),
                result_text(record),
            )
        )
        rows += [
            ("", "", case.name, "", case.message)
            for case in record.cases
            if case.status == "failed"
        ]
    lines = ["| " + " | ".join(map(_as_markdown, row)) + " |" for row in rows]
    return "\n".join(["### gpuwheel test", "", lines[0], "| --- " * 5 + "|", *lines[1:], "", ""])


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!#$@]", r"\\\g<0>", " ".join(text.split()))
