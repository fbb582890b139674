"""Compares the numbers of a suite's cases with its baseline or its reference file."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.files import replacing, shown_path, writing_to
from gpuwheel.settings.suites import Case, case_name
from gpuwheel.testing.cases import CaseRun
from gpuwheel.testing.numbers import Mismatch, Numbers, compare, from_json


def against_baseline(cases: Sequence[CaseRun], baseline: Case) -> list[CaseRun]:
    """Fail each case whose numbers differ from the same case run with the baseline values."""
    by_name = {case_run.name: case_run for case_run in cases}

    def check(case_run: CaseRun, numbers: Numbers) -> None:
        other = by_name[case_name({**case_run.case, **baseline})]
        if not other.numbers:
            raise Mismatch(f"its baseline {other.name} failed")
        compare(numbers, other.numbers, f"the baseline {other.name}")

    return _fail_mismatches(cases, check)


def against_reference(
    cases: Sequence[CaseRun], file: Path, tolerance: tuple[float, float]
) -> list[CaseRun]:
    """Fail each case whose numbers are not within the tolerance of those in `file`."""
    shown = shown_path(file)

    def check(case_run: CaseRun, numbers: Numbers) -> None:
        try:
            stored = json.loads(file.read_text(encoding="utf-8-sig"))[case_run.name]
            expected = from_json(json.dumps(stored))
        except (FileNotFoundError, KeyError):
            message = f"{shown} has no numbers for it; write them with --update-reference"
            raise Mismatch(message) from None
        except (Mismatch, ValueError, TypeError, OSError) as error:
            raise Mismatch(f"{shown} is not a usable reference: {error}") from None
        compare(numbers, expected, shown, tolerance)

    return _fail_mismatches(cases, check)


def _fail_mismatches(
    cases: Sequence[CaseRun], check: Callable[[CaseRun, Numbers], None]
) -> list[CaseRun]:
    """Return the cases, with a failure in each for which `check` raises Mismatch."""
    checked = []
    for case_run in cases:
        try:
            if case_run.numbers:
                check(case_run, case_run.numbers)
        except Mismatch as mismatch:
            checked.append(replace(case_run, failure=str(mismatch)))
        else:
            checked.append(case_run)
    return checked


def write_reference(cases: Sequence[CaseRun], file: Path) -> None:
    """Write the cases' numbers with one on each line, so that a person can review them."""
    numbers = {case_run.name: case_run.numbers for case_run in cases}
    with writing_to(file), replacing(file) as temporary:
        temporary.write_text(json.dumps(numbers, indent=1) + "\n", encoding="utf-8")
