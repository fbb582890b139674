"""Picks the errors out of a build's output."""

import re

from gpuwheel.compiler.server.session import LOGGED_COMMAND

# The most useful come first: a compiler's error explains more than what its callers say afterwards.
_ERRORS = (
    # These come from a compiler.
    r"(?::\d+|\(\d+\)|cc1\w*): (?:fatal |catastrophic )?error\b"
    r"|^(?:nvcc|ptxas|nvlink|fatbinary).*\b(?:fatal|error)\s*:",
    # These come from a linker, a compiler driver, or a lack of memory.
    r"error LNK\d+|relocation (?:truncated to fit|overflow)"
    r"|^Killed$|^(?:cc1\w*|LLVM ERROR): out of memory|^terminate called .* 'std::bad_alloc'"
    r"|undefined reference to|\bld(?:\.\w+)?: (?:cannot|error)"
    r"|^(?:gcc|g\+\+|\S+-g(?:cc|\+\+)): (?:fatal )?error",
    # These come from a build system.
    r"^CMake Error|^\S*meson\.build:\d+:\d+: ERROR|^ninja: error|^g?make\S*: \*\*\* No rule",
    # This is a Python exception, or the failure of `python -m`.
    r"^[\w.]*(?:Error|Exception): |^\S*python\S*: No module named",
    # This is anything else that calls itself an error.
    r"^\s*(?:\w+: )?(?i:error|fatal)\b|^\s*\u00d7",
)
COMPILER_ERROR = re.compile(_ERRORS[0], re.MULTILINE)
TOOL_ERROR = re.compile("|".join(_ERRORS[:3]), re.MULTILINE)
_ANY_ERROR = re.compile("|".join(_ERRORS))
SHOWN_LINES = 5


def plain_output(output: str) -> str:
    """Return `output` without colour codes, and without the commands that gpuwheel has logged."""
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", LOGGED_COMMAND.sub("", output)).strip()


def is_error(line: str) -> bool:
    return bool(_ANY_ERROR.search(line))


def errors_in(output: str) -> list[str]:
    """Return each error with the lines that belong to it. The most useful comes first.

    Without any, the last lines stand for one. `output` is from `plain_output`.
    """
    lines = output.splitlines()
    starts: list[int] = []
    for pattern in map(re.compile, _ERRORS):
        starts += [number for number, line in enumerate(lines) if pattern.search(line)]
    errors = [_error_at(lines, start) for start in dict.fromkeys(starts)]
    return errors or ["\n".join(lines[-SHOWN_LINES:])]


def _error_at(lines: list[str], start: int) -> str:
    error = [lines[start]]
    for number in range(start + 1, len(lines)):
        # What belongs to an error is indented, except where the message starts on the next line.
        continues_message = len(error) == 1 and error[0].rstrip().endswith("Error:")
        if lines[number][:1].strip() and not continues_message:
            break
        error.append(lines[number])
    return "\n".join(error)
