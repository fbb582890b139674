"""Reads the numbers that a case reports, and compares them."""

import json
import math
import re
from collections.abc import Iterator, Mapping

# The numbers are kept by name, in the order in which they were reported.
Numbers = Mapping[str, int | float]


class Mismatch(Exception):
    """A case's numbers are missing, unreadable, or not the expected ones."""


def from_json(text: str) -> Numbers:
    """Return the numbers in JSON. Nested values get names such as loss[3] and norms.fc1."""
    try:
        return _require_usable(dict(_flatten(json.loads(text), "")))
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"its numbers are not JSON: {error}") from None


def _flatten(value: object, name: str) -> Iterator[tuple[str, int | float]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(item, f"{name}[{index}]")
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield name or "value", value
    else:
        raise Mismatch(f"{name or 'what it reported'} is {json.dumps(value)[:50]}, not a number")


def from_output(output: str, pattern: re.Pattern[str]) -> Numbers:
    """Return the numbers that the pattern's groups match, with names such as loss[0]."""
    group_names = {group: f"group{group}" for group in range(1, pattern.groups + 1)}
    for name, group in pattern.groupindex.items():
        group_names[group] = name

    numbers = {}
    counts = dict.fromkeys(group_names, 0)
    for match in pattern.finditer(output):
        for group, group_name in group_names.items():
            if match[group] is not None:
                name = f"{group_name}[{counts[group]}]"
                numbers[name] = _parse_number(name, match[group].strip())
                counts[group] += 1

    for group, count in counts.items():
        if numbers and not count:
            raise Mismatch(f"it reported no {group_names[group]}")
    return _require_usable(numbers)


def _parse_number(name: str, text: str) -> int | float:
    try:
        if text.isdigit():
            return int(text)
        if "0x" in text:
            return float.fromhex(text)
        return float(text)
    except (ValueError, OverflowError):
        raise Mismatch(f"{name} is {text[:50]!r}, not a number") from None


def _require_usable(numbers: Numbers) -> Numbers:
    if not numbers:
        raise Mismatch("it reported no numbers")
    for name, value in numbers.items():
        if isinstance(value, float) and math.isnan(value):
            raise Mismatch(f"{name} is NaN")
    return numbers


def compare(
    found: Numbers, expected: Numbers, source: str, tolerance: tuple[float, float] | None = None
) -> None:
    """Raise Mismatch at the first difference from the numbers that `source` expects.

    `tolerance` is the relative and the absolute one. Without it, even 0.0 and -0.0 differ.
    """
    for name, wanted in expected.items():
        if name not in found:
            raise Mismatch(f"{name} is missing")
        value = found[name]
        if tolerance is None:
            if not _is_identical(value, wanted):
                raise Mismatch(f"{name} is {value!r}, but {wanted!r} in {source}")
        elif value != wanted:
            relative, absolute = tolerance
            allowed = relative * abs(wanted) + absolute
            difference = abs(value - wanted)
            if not (math.isfinite(wanted) and difference <= allowed):
                raise Mismatch(
                    f"{name} is {value!r}, but {wanted!r} in {source} "
                    f"(off by {difference:.3g}; {allowed:.3g} is allowed)"
                )
    for name in found:
        if name not in expected:
            raise Mismatch(f"{name} is not in {source}")


def _is_identical(first: float, second: float) -> bool:
    if first == 0 and second == 0:
        return math.copysign(1, first) == math.copysign(1, second)
    return first == second
