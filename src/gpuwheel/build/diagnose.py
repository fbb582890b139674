"""Reads a failed build's output: its first real error, its cause, and whether gpuwheel can mend it."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpuwheel.core.compat import read_data
from gpuwheel.core.libraries import cuda_libraries
from gpuwheel.settings.model import CellSettings

# In order of worth: what a compiler said explains more than what its callers said afterwards.
_ERRORS = (
    r"(?::\d+|\(\d+\)|cc1\w*): (?:fatal |catastrophic )?error\b"
    r"|^(?:nvcc|ptxas|nvlink|fatbinary).*\b(?:fatal|error)\s*:",
    r"error LNK\d+"
    r"|undefined reference to|\bld(?:\.\w+)?: (?:cannot|error)|^(?:gcc|g\+\+|\S+-g(?:cc|\+\+)): (?:fatal )?error",
    r"^CMake Error|^\S*meson\.build:\d+:\d+: ERROR|^ninja: error",
    r"^[\w.]*(?:Error|Exception): ",
    r"(?i)^\s*(?:\w+: )?(?:error|fatal)\b|^\s*\u00d7",
)
_CONTEXT = 4
_MISSING = re.compile(
    r"(?:fatal error:|Cannot open include file:) '?(?P<header>[^\s']+)'?: No such file"
    r"|(?:cannot find -l|LNK\d+: cannot open (?:input )?file '"
    r"|CUDA::|find requested CUDA module\W+|library '|CUDA_(?=\w+_LIBRARY))"
    r"(?P<link>[\w-]+?)(?:_static|_LIBRARY)?\b(?!-)"
    r"|cannot find \S*/lib(?P<file>[\w-]+?)(?:_static)?\.(?:so|a)"
)


@dataclass(frozen=True)
class Diagnosis:
    excerpt: str
    fix: str


def diagnose(output: str) -> Diagnosis:
    lines = re.sub(r"\x1b\[[0-9;]*[mK]", "", output).strip().splitlines()
    starts = (number for pattern in _ERRORS for number, line in enumerate(lines) if re.search(pattern, line))
    start = next(starts, max(len(lines) - _CONTEXT - 1, 0))
    excerpt = lines[start : start + 1]
    for line in lines[start + 1 : start + 1 + _CONTEXT]:
        if line[:1].strip() and any(re.search(pattern, excerpt[0]) for pattern in _ERRORS):
            break  # what belongs to an error is indented
        excerpt.append(line)
    return Diagnosis("\n".join(line[:400] for line in excerpt).strip(), _known_fix("\n".join(lines)))


def _known_fix(output: str) -> str:
    for cause in read_data("causes")["cause"]:
        if match := re.search(cause["pattern"], output, re.MULTILINE):
            return match.expand(cause["fix"])
    return ""


def remedy(output: str, settings: CellSettings, *, has_torch: bool) -> tuple[CellSettings, str] | None:
    """Settings with which another try may succeed, and what to tell the user. Finished steps are not repeated."""
    missing = _missing_libraries(output) - set(settings.cuda_libraries)
    if missing and settings.tools == "provisioned":
        names = sorted({*settings.cuda_libraries, *missing})
        text = f"the project needs {', '.join(sorted(missing))}; trying again with cuda-libraries = {names}"
        return replace(settings, cuda_libraries=tuple(names)), text
    if has_torch and settings.torch_environment == "slim" and re.search(r"No module named '(triton|nvidia)", output):
        text = 'the build imports what the slim environment lacks; trying again with torch-environment = "full"'
        return replace(settings, torch_environment="full"), text
    return None


def _missing_libraries(output: str) -> set[str]:
    found = set()
    for match in _MISSING.finditer(output):
        stem = f"lib{match['link'] or match['file']}".lower()
        for library in cuda_libraries().values():
            has_header = any(fnmatchcase(match["header"] or "", glob) for glob in library.headers)
            if has_header or stem in (f"lib{library.name}", *map(str.lower, library.files)):
                found.add(library.name)
    return found - {"cudart", "driver"}
