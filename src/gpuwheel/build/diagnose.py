"""Reads a failed build's output: its first real error, its cause, and whether gpuwheel can mend it."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpuwheel.compiler.server.session import LOGGED_COMMAND
from gpuwheel.core.compat import read_data
from gpuwheel.core.libraries import LATEST, cuda_libraries, separate_names, split_version
from gpuwheel.settings.model import CellSettings

# In order of worth: what a compiler said explains more than what its callers said afterwards.
_ERRORS = (
    r"(?::\d+|\(\d+\)|cc1\w*): (?:fatal |catastrophic )?error\b"
    r"|^(?:nvcc|ptxas|nvlink|fatbinary).*\b(?:fatal|error)\s*:",
    r"error LNK\d+|relocation (?:truncated to fit|overflow)"
    r"|^Killed$|^(?:cc1\w*|LLVM ERROR): out of memory|^terminate called .* 'std::bad_alloc'"
    r"|undefined reference to|\bld(?:\.\w+)?: (?:cannot|error)|^(?:gcc|g\+\+|\S+-g(?:cc|\+\+)): (?:fatal )?error",
    r"^CMake Error|^\S*meson\.build:\d+:\d+: ERROR|^ninja: error|^g?make\S*: \*\*\* No rule",
    r"^[\w.]*(?:Error|Exception): ",
    r"(?i)^\s*(?:\w+: )?(?:error|fatal)\b|^\s*\u00d7",
)
_CONTEXT = 4
_LACKS_A_NAME = re.compile(
    r"is undefined|not (been )?declared|has no member|does not name|#error|static assertion|unsuitable version"
)
_MISSING = re.compile(
    r"(?:fatal error:|Cannot open include file:) '?(?P<header>[^\s']+)'?: No such file"
    r"|(?:cannot find -l|LNK\d+: cannot open (?:input )?file '"
    r"|CUDA::|find requested CUDA module\W+|library '|CUDA_(?=\w+_LIBRARY))"
    r"(?P<link>[\w-]+?)(?:_static|_LIBRARY)?\b(?!-)"
    r"|cannot find \S*/lib(?P<file>[\w-]+?)(?:_static)?\.(?:so|a)"
)


@dataclass(frozen=True)
class FailureCause:
    excerpt: str
    fix: str


def diagnose(output: str) -> FailureCause:
    output = LOGGED_COMMAND.sub("", output)
    error = _first_error(_plain_lines(output))
    excerpt = "\n".join(line[:400] for line in error[: 1 + _CONTEXT]).strip()
    return FailureCause(excerpt, _known_fix("\n".join(error), output))


def _plain_lines(output: str) -> list[str]:
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", output).strip().splitlines()


def _first_error(lines: list[str]) -> list[str]:
    """Return the most telling error with the lines that belong to it, or else the last lines."""
    starts = (
        number
        for pattern in _ERRORS
        for number, line in enumerate(lines)
        if re.search(pattern, line)
    )
    start = next(starts, None)
    if start is None:
        return lines[-1 - _CONTEXT :]
    error = [lines[start]]
    for line in lines[start + 1 :]:
        # What belongs to an error is indented, except where the message starts on the next line.
        continues_message = len(error) == 1 and error[0].rstrip().endswith("Error:")
        if line[:1].strip() and not continues_message:
            break
        error.append(line)
    return error


def _known_fix(error: str, output: str) -> str:
    """Other text in the log, such as a warning or a list of variables, says nothing of the cause."""
    for cause in read_data("causes")["cause"]:
        match = re.search(
            cause["pattern"], output if cause.get("anywhere") else error, re.MULTILINE
        )
        if match:
            return match.expand(cause["fix"])
    return ""


def remedy(
    output: str, settings: CellSettings, *, has_torch: bool
) -> tuple[CellSettings, str] | None:
    """Settings with which another try may succeed, and what to tell the user. Finished steps are not repeated."""
    output = LOGGED_COMMAND.sub("", output)
    missing = _missing_libraries(output) - {
        split_version(text)[0] for text in settings.cuda_libraries
    }
    if missing and settings.tools == "provisioned":
        names = sorted({*settings.cuda_libraries, *missing})
        text = f"the project needs {', '.join(sorted(missing))}; trying again with cuda-libraries = {names}"
        return replace(settings, cuda_libraries=tuple(names)), text
    too_old = _too_old_libraries(output) & set(settings.cuda_libraries)
    if too_old and settings.tools == "provisioned" and not has_torch:
        names = [name + LATEST if name in too_old else name for name in settings.cuda_libraries]
        text = (
            f"the project may need a newer {', '.join(sorted(too_old))}; trying again with cuda-libraries = {names}. "
            f"To install beside torch, name the oldest version that serves, as in {min(too_old)}>=VERSION"
        )
        return replace(settings, cuda_libraries=tuple(names)), text
    if (
        has_torch
        and settings.torch_environment == "slim"
        and re.search(r"No module named '(triton|nvidia)", output)
    ):
        text = 'the build imports what the slim environment lacks; trying again with torch-environment = "full"'
        return replace(settings, torch_environment="full"), text
    return None


def _too_old_libraries(output: str) -> set[str]:
    """Return the libraries of which the first error misses a name, or refuses the version."""
    error = " ".join(_first_error(_plain_lines(output))[:2])
    message = re.split(r"(?i)\berror\b", error, maxsplit=1)[
        -1
    ]  # a file may be named after a library
    if not _LACKS_A_NAME.search(message):
        return set()
    return {name for name in separate_names() if re.search(rf"(?i)\b{name}", message)}


def _missing_libraries(output: str) -> set[str]:
    found = set()
    for match in _MISSING.finditer(output):
        stem = f"lib{match['link'] or match['file']}".lower()
        for library in cuda_libraries().values():
            has_header = any(fnmatchcase(match["header"] or "", glob) for glob in library.headers)
            if has_header or stem in (f"lib{library.name}", *map(str.lower, library.files)):
                found.add(library.name)
    return found - {"cudart", "driver"}
