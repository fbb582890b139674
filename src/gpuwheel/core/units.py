"""Counts, sizes and times, as people type and read them."""

import re


def parse_duration(text: str) -> float:
    """Read 5h45m, 90 min, 30s or 30, as seconds."""
    number = r"(\d{1,9}(?:\.\d+)?)"
    pattern = rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?"
    match = re.fullmatch(pattern, text.lower().replace(" ", ""))
    if match and any(match.groups()):
        is_ambiguous = match[1] is not None and text.strip()[-1].isdigit()  # as in 5h45
        if not is_ambiguous:
            hours, minutes, seconds = map(float, match.groups("0"))
            return hours * 3600 + minutes * 60 + seconds
    raise ValueError(f"{text!r} is not a time such as 5h45m, 90m or 30s")


def parse_size(text: str) -> int:
    """Read 7G, 512 MiB or 0, as bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt])(?:i?b)?|0", text.strip().lower())
    if not match:
        raise ValueError(f"expected a size such as 8G or 512M, not {text!r}")
    if not match[1]:
        return 0
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))


def count(number: int, noun: str) -> str:
    """Return a text such as "1 cell" or "2 cells"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}s"


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if number < 999.5:  # more would round to 1e+03
            return f"{number:.3g} {unit}"
        number /= 1024
    return f"{number:.1f} GiB"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    if minutes:
        return f"{minutes}m {rest:02}s"
    return f"{rest}s"
