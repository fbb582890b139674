"""The numbers that a case reports, and how they are compared."""

import json
import math
import re
from collections.abc import Iterator, Mapping

Numbers = Mapping[str, int | float]  # in the order in which they were reported


class Mismatch(Exception):
    pass


def from_json(text: str) -> Numbers:
    """Nested lists and objects give names such as loss[3] and norms.fc1."""
    try:
        return _usable(dict(_flatten(json.loads(text), "")))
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
    names = {index: name for name, index in pattern.groupindex.items()}
    numbers, counts = {}, dict.fromkeys(range(1, pattern.groups + 1), 0)
    for match in pattern.finditer(output):
        for index in (index for index in counts if match[index] is not None):
            name = f"{names.get(index, f'group{index}')}[{counts[index]}]"
            numbers[name], counts[index] = _number(name, match[index].strip()), counts[index] + 1
    if numbers and (silent := [index for index, count in counts.items() if not count]):
        raise Mismatch(f"it reported no {names.get(silent[0], f'group{silent[0]}')}")
    return _usable(numbers)


def _number(name: str, text: str) -> int | float:
    try:
        return int(text) if text.isdigit() else float.fromhex(text) if "0x" in text else float(text)
    except (ValueError, OverflowError):
        raise Mismatch(f"{name} is {text[:50]!r}, not a number") from None


def _usable(numbers: Numbers) -> Numbers:
    if not numbers:
        raise Mismatch("it reported no numbers")
    for name, value in numbers.items():
        if value != value:
            raise Mismatch(f"{name} is NaN")
    return numbers


def compare(
    found: Numbers, expected: Numbers, source: str, tolerance: tuple[float, float] | None = None
) -> None:
    """Raises Mismatch at the first difference. Without a `tolerance` (relative, absolute), even 0.0 and -0.0 differ."""
    for name in {**expected, **found}:
        if name not in found or name not in expected:
            raise Mismatch(
                f"{name} is missing" if name in expected else f"{name} is not in {source}"
            )
        ours, theirs = found[name], expected[name]
        if tolerance is None:
            is_same = ours == theirs and (
                ours != 0 or math.copysign(1, ours) == math.copysign(1, theirs)
            )
        else:
            allowed = tolerance[0] * abs(theirs) + tolerance[1]
            is_same = ours == theirs or (math.isfinite(theirs) and abs(ours - theirs) <= allowed)
        if not is_same:
            beyond = (
                f" (off by {abs(ours - theirs):.3g}; {allowed:.3g} is allowed)" if tolerance else ""
            )
            raise Mismatch(f"{name} is {ours!r}, but {theirs!r} in {source}{beyond}")
