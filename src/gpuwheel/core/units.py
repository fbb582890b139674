"""Times as people type them."""

import re


def parse_duration(text: str) -> float:
    """Read 5h45m, 90 min, 30s or 30, as seconds."""
    number = r"(\d{1,9}(?:\.\d+)?)"
    match = re.fullmatch(rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?", text.lower().replace(" ", ""))
    if not match or not any(match.groups()) or (match[1] and text.strip()[-1].isdigit()):
        raise ValueError(f"{text!r} is not a time such as 5h45m, 90m or 30s")
    return sum(float(amount or 0) * unit for amount, unit in zip(match.groups(), (3600, 60, 1), strict=True))
