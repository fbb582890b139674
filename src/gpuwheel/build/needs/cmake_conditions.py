"""Works out the conditions of a CMake script, as far as that is possible without running it."""

import operator
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from gpuwheel.build.needs.branches import Truth, all_of, any_of, in_a_cuda_build, negated
from gpuwheel.core.versions import Release

_TRUE = re.compile(r"(?i)on|yes|true|y|[1-9]\d*")
_FALSE = re.compile(r"(?i)off|no|false|n|0|ignore|.*notfound|")
_COMPARISONS: dict[str, Callable[[tuple[int, ...], tuple[int, ...]], bool]] = {
    "VERSION_LESS": operator.lt,
    "VERSION_GREATER_EQUAL": operator.ge,
}


def constant(word: str) -> Truth:
    """Return the value of a word such as ON or 0, or None for any other."""
    if _TRUE.fullmatch(word):
        return True
    if _FALSE.fullmatch(word):
        return False
    return None


def evaluate(
    words: Sequence[str], variable: Callable[[str], Truth], targets: Collection[str]
) -> Truth:
    """Return the value of the condition of an `if`. Only versions are ever compared."""
    alternatives, terms = _split(words, "OR"), _split(words, "AND")
    if len(alternatives) > 1 and len(terms) > 1:  # CMake does not rank these as other languages do.
        return None
    if len(alternatives) > 1:
        return any_of(evaluate(part, variable, targets) for part in alternatives)
    if len(terms) > 1:
        return all_of(evaluate(part, variable, targets) for part in terms)
    match words:
        case ["NOT", *rest]:
            return negated(evaluate(rest, variable, targets))
        case ["(", *inner, ")"]:
            return evaluate(inner, variable, targets)
        case ["TARGET", name] if "::" not in name:
            return name in targets
        case ["DEFINED", name] if in_a_cuda_build(name.removesuffix("}")) is False:
            return False
        case [left, comparison, right] if comparison in _COMPARISONS:
            with suppress(ValueError):
                return _COMPARISONS[comparison](_padded(left), _padded(right))
        case [word] if constant(word) is None:
            return variable(word)
        case [word]:
            return constant(word)
    return None


def _padded(version: str) -> tuple[int, ...]:
    return (*Release.parse(version).parts, 0, 0)[:3]


def _split(words: Sequence[str], separator: str) -> list[list[str]]:
    """Split `words` at each `separator` that is outside parentheses."""
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += {"(": 1, ")": -1}.get(word, 0)
        if word == separator and not depth:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts
