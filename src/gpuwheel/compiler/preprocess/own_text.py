"""Extracts a file's *own text*: its preprocessed text without the headers that gpuwheel supplies.

Those are Python's, torch's and the toolchain's headers. Third-party headers count as own text. If
the own text is the same with the headers of two Pythons, or with none, then no `#if` and no macro
has carried anything of Python into it.

The functions that judge a file take its stable path (see `paths.py`).
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpuwheel.compiler.preprocess import paths

_STANDARD_PREFIXES = ("/usr/include/", "/usr/lib/gcc/", f"{paths.GCC}/", f"{paths.CLANG}/")
_NOT_OWN_PREFIXES = (
    "<",  # This starts <built-in> and <command-line>.
    *_STANDARD_PREFIXES,
    f"{paths.PYTHON}/",
    f"{paths.CUDA}/",
    f"{paths.NVIDIA}/",
    f"{paths.ROCM}/",
    f"{paths.STAND_INS}/",
    f"{paths.SITE}/torch/",
)
_C_API = re.compile(rb"(?<!\w)(?:_?Py[A-Z_]|THP[A-Z]|PY_)")
_PYBIND = re.compile(rb"pybind11|(?<!\w)py\s*::")
_STRING = re.compile(rb'''(?<!')"(?:[^"\\\n]+|\\.)*+"''')


def is_own(file: str) -> bool:
    """Whether the file's lines are part of the own text."""
    return not file.startswith(_NOT_OWN_PREFIXES) and not _is_pybind(file)


def is_standard(file: str) -> bool:
    """Whether the file is a header of the C or C++ library, or of the host compiler."""
    return file.startswith(_STANDARD_PREFIXES)


def is_torch_header(file: str) -> bool:
    """Whether the file comes with torch, and is not one of pybind11's."""
    return file.startswith(f"{paths.SITE}/torch/") and not _is_pybind(file)


def is_python_header(file: str) -> bool:
    """Whether the file is a header of Python or of pybind11."""
    return file.startswith(f"{paths.PYTHON}/") or _is_pybind(file)


def varies_with_python(file: str) -> bool:
    """Whether the file is Python's, or a part of the C library that only some Pythons include."""
    if file.startswith("/usr/include/"):
        return "/sys/" in file or "/bits/" in file
    return file.startswith((f"{paths.PYTHON}/", f"{paths.GCC}/"))


def _is_pybind(file: str) -> bool:
    return "/include/pybind11/" in file


@dataclass(frozen=True)
class OwnText:
    """The digest of a file's own text, and what that text names of Python.

    The *module line* is the line on which PYBIND11_MODULE expands, differently for each Python.
    """

    digest: str
    digest_without_module_line: str
    names_python: bool
    names_c_api_outside_module_line: bool


def own_text(pieces: Iterable[tuple[bytes, int, bytes]]) -> OwnText:
    """Summarise the own text, given the file, first line number and text of each run of lines.

    Where gcc breaks the runs must not matter, so the text is regrouped by its line in the source.
    """
    fragments: dict[bytes, list[bytes]] = defaultdict(list)
    for file, first_number, text in pieces:
        for number, line in enumerate(text.split(b"\n"), first_number):
            fragment = line.strip()
            if fragment:
                fragments[b"%s:%d" % (file, number)].append(fragment)
    lines = {place: b" ".join(parts) for place, parts in fragments.items()}
    other_lines = {place: line for place, line in lines.items() if not _is_module_line(line)}
    code = b"\n".join(lines.values())
    other_code = b"\n".join(other_lines.values())
    return OwnText(
        digest=_digest(lines, code),
        digest_without_module_line=_digest(other_lines, other_code),
        names_python=_names(code, _C_API) or _names(code, _PYBIND),
        names_c_api_outside_module_line=_names(other_code, _C_API),
    )


def _is_module_line(line: bytes) -> bool:
    return b"PyInit_" in line and b"pybind11" in line


def _digest(lines: Mapping[bytes, bytes], code: bytes) -> str:
    """Hash the places of the lines, and their text."""
    return hashlib.sha256(b"\n".join((*lines.keys(), code))).hexdigest()


def _names(code: bytes, pattern: re.Pattern[bytes]) -> bool:
    """Whether `pattern` occurs outside strings. torch's checks have messages that name PyTorch."""
    if not pattern.search(code):  # This quick test spares most files the removal of strings.
        return False
    return pattern.search(_STRING.sub(b"", code)) is not None
