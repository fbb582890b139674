"""Reads a failed build's output, to find its cause and any settings that would fix it."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpuwheel.compiler.server.session import LOGGED_COMMAND
from gpuwheel.core.compat import read_data
from gpuwheel.core.libraries import LATEST, cuda_libraries, separate_names, split_version
from gpuwheel.settings.model import CellSettings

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
    # This is a Python exception.
    r"^[\w.]*(?:Error|Exception): ",
    # This is anything else that calls itself an error.
    r"(?i)^\s*(?:\w+: )?(?:error|fatal)\b|^\s*\u00d7",
)
_CONTEXT_LINES = 4
# An error like this may mean that a library is too old.
_LACKS_A_NAME = re.compile(
    r"is undefined|not (been )?declared|has no member|does not name"
    r"|#error|static assertion|unsuitable version"
)
# This finds a header or a library that a compiler, a linker or CMake could not find.
_MISSING = re.compile(
    r"(?:fatal error:|Cannot open include file:) '?(?P<header>[^\s']+)'?: No such file"
    r"|(?:cannot find -l|LNK\d+: cannot open (?:input )?file '"
    r"|CUDA::|find requested CUDA module\W+|library '|CUDA_(?=\w+_LIBRARY))"
    r"(?P<link>[\w-]+?)(?:_static|_LIBRARY)?\b(?!-)"
    r"|cannot find \S*/lib(?P<file>[\w-]+?)(?:_static)?\.(?:so|a)"
)


@dataclass(frozen=True)
class FailureCause:
    """The lines of a log that explain a failure, and how to fix it if the cause is known."""

    excerpt: str
    fix: str


def diagnose(output: str) -> FailureCause:
    """Return the cause of the failure that a build's output shows."""
    output = LOGGED_COMMAND.sub("", output)
    error = _first_error(_plain_lines(output))
    excerpt = "\n".join(line[:400] for line in error[: 1 + _CONTEXT_LINES]).strip()
    return FailureCause(excerpt, _known_fix("\n".join(error), output))


def _plain_lines(output: str) -> list[str]:
    """Return the lines of `output` without their colour codes."""
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", output).strip().splitlines()


def _start_of_error(lines: list[str]) -> int | None:
    for pattern in _ERRORS:
        for number, line in enumerate(lines):
            if re.search(pattern, line):
                return number
    return None


def _first_error(lines: list[str]) -> list[str]:
    """Return the most useful error with the lines that belong to it, or else the last lines."""
    start = _start_of_error(lines)
    if start is None:
        return lines[-1 - _CONTEXT_LINES :]
    error = [lines[start]]
    for line in lines[start + 1 :]:
        # What belongs to an error is indented, except where the message starts on the next line.
        continues_message = len(error) == 1 and error[0].rstrip().endswith("Error:")
        if line[:1].strip() and not continues_message:
            break
        error.append(line)
    return error


def _known_fix(error: str, output: str) -> str:
    """Return the fix from data/causes.toml that applies, or "" if none does."""
    for cause in read_data("causes")["cause"]:
        # Most patterns apply only to the error itself. A warning or a list of variables elsewhere
        # in the log says nothing about the cause.
        searched = output if cause.get("anywhere") else error
        match = re.search(cause["pattern"], searched, re.MULTILINE)
        if match:
            return match.expand(cause["fix"])
    return ""


def remedy(
    output: str, settings: CellSettings, *, has_torch: bool
) -> tuple[CellSettings, str] | None:
    """Return settings with which another try may succeed, and what to tell the user.

    Another try is cheap, since the compile steps that finished are not repeated.
    """
    output = LOGGED_COMMAND.sub("", output)
    libraries = settings.cuda_libraries
    can_download = settings.tools == "provisioned"

    missing = _missing_libraries(output) - {split_version(text)[0] for text in libraries}
    if missing and can_download:
        names = sorted({*libraries, *missing})
        text = (
            f"the project needs {', '.join(sorted(missing))}; "
            f"trying again with cuda-libraries = {names}"
        )
        return replace(settings, cuda_libraries=tuple(names)), text

    too_old = _too_old_libraries(output) & set(libraries)
    if too_old and can_download and not has_torch:
        names = [name + LATEST if name in too_old else name for name in libraries]
        text = (
            f"the project may need a newer {', '.join(sorted(too_old))}; "
            f"trying again with cuda-libraries = {names}. To install beside torch, "
            f"name the oldest version that serves, as in {min(too_old)}>=VERSION"
        )
        return replace(settings, cuda_libraries=tuple(names)), text

    has_slim_torch = has_torch and settings.torch_environment == "slim"
    if has_slim_torch and re.search(r"No module named '(triton|nvidia)", output):
        text = (
            "the build imports what the slim environment lacks; "
            'trying again with torch-environment = "full"'
        )
        return replace(settings, torch_environment="full"), text
    return None


def _too_old_libraries(output: str) -> set[str]:
    """Return the libraries that the first error says lack a name or have the wrong version."""
    error = " ".join(_first_error(_plain_lines(output))[:2])
    # The path before the word "error" is left out, since a file may be named after a library.
    message = re.split(r"(?i)\berror\b", error, maxsplit=1)[-1]
    if not _LACKS_A_NAME.search(message):
        return set()
    return {name for name in separate_names() if re.search(rf"(?i)\b{name}", message)}


def _missing_libraries(output: str) -> set[str]:
    """Return the optional CUDA libraries whose headers or files the build could not find."""
    found = set()
    for match in _MISSING.finditer(output):
        stem = f"lib{match['link'] or match['file']}".lower()
        for library in cuda_libraries().values():
            has_header = any(fnmatchcase(match["header"] or "", glob) for glob in library.headers)
            if has_header or stem in (f"lib{library.name}", *map(str.lower, library.files)):
                found.add(library.name)
    return found - {"cudart", "driver"}
