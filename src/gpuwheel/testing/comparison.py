"""Holds the numbers of a suite's cases against its baseline or its reference."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.files import replacing, shown_path
from gpuwheel.ledger.files import writing_to
from gpuwheel.settings.suites import Case, case_name
from gpuwheel.testing.cases import CaseRun
from gpuwheel.testing.numbers import Mismatch, Numbers, compare, from_json


def _judged(cases: Sequence[CaseRun], judge: Callable[[CaseRun, Numbers], None]) -> list[CaseRun]:
    def one(ran: CaseRun) -> CaseRun:
        try:
            if ran.numbers:
                judge(ran, ran.numbers)
        except Mismatch as mismatch:
            return replace(ran, failure=str(mismatch))
        return ran

    return list(map(one, cases))


def against_baseline(cases: Sequence[CaseRun], baseline: Case) -> list[CaseRun]:
    by_name = {ran.name: ran for ran in cases}

    def judge(ran: CaseRun, numbers: Numbers) -> None:
        other = by_name[case_name({**ran.case, **baseline})]
        if not other.numbers:
            raise Mismatch(f"its baseline {other.name} failed")
        compare(numbers, other.numbers, f"the baseline {other.name}")

    return _judged(cases, judge)


def against_reference(
    cases: Sequence[CaseRun], file: Path, tolerance: tuple[float, float]
) -> list[CaseRun]:
    def judge(ran: CaseRun, numbers: Numbers) -> None:
        try:
            stored = json.loads(file.read_text(encoding="utf-8-sig"))[ran.name]
            expected = from_json(json.dumps(stored))
        except (FileNotFoundError, KeyError):
            raise Mismatch(
                f"{shown_path(file)} has no numbers for it; write them with --update-reference"
            ) from None
        except (Mismatch, ValueError, TypeError, OSError) as error:
            raise Mismatch(f"{shown_path(file)} is not a usable reference: {error}") from None
        compare(numbers, expected, shown_path(file), tolerance)

    return _judged(cases, judge)


def write_reference(cases: Sequence[CaseRun], file: Path) -> None:
    """One number on each line, for a person to review."""
    with writing_to(file), replacing(file) as temporary:
        temporary.write_text(
            json.dumps({ran.name: ran.numbers for ran in cases}, indent=1) + "\n", encoding="utf-8"
        )
