"""A file's own text: what is left of its preprocessed text without Python's, torch's and the toolchain's headers.

Third-party headers count as own. If own text is the same with two sets of Python's headers, or with none,
then no `#if` and no macro has carried anything of Python into it.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpuwheel.compiler.preprocess import paths

_NOT_OWN: tuple[str, ...] = (paths.PYTHON, paths.CUDA, paths.NVIDIA, paths.ROCM)
_NOT_OWN += (paths.STAND_INS, f"{paths.SITE}/torch")
_STANDARD_PREFIXES = ("/usr/include/", "/usr/lib/gcc/", f"{paths.GCC}/", f"{paths.CLANG}/")
_NOT_OWN_PREFIXES = ("<", *_STANDARD_PREFIXES, *(f"{folder}/" for folder in _NOT_OWN))
_C_API = re.compile(rb"(?<!\w)(?:_?Py[A-Z_]|THP[A-Z]|PY_)")
_STRING = re.compile(
    rb'''(?<!')"(?:[^"\\\n]+|\\.)*+"'''
)  # torch's checks expand to messages that name PyTorch
_PYBIND = re.compile(rb"pybind11|(?<!\w)py\s*::")


def is_own(label: str) -> bool:
    return not label.startswith(_NOT_OWN_PREFIXES) and not _is_pybind(label)


def is_standard(label: str) -> bool:
    return label.startswith(_STANDARD_PREFIXES)


def is_pythons(label: str) -> bool:
    return label.startswith(f"{paths.PYTHON}/") or _is_pybind(label)


def varies_with_python(label: str) -> bool:
    """Whether it is one of Python's headers, or a part of the C library that only some Pythons include."""
    if label.startswith("/usr/include/"):
        return "/sys/" in label or "/bits/" in label
    return label.startswith((f"{paths.PYTHON}/", f"{paths.GCC}/"))


def _is_pybind(label: str) -> bool:
    return "/include/pybind11/" in label


@dataclass(frozen=True)
class OwnText:
    """The module line is the one on which PYBIND11_MODULE expands, differently for each Python."""

    digest: str
    digest_without_module_line: str
    names_python: bool
    names_c_api_outside_module_line: bool


def own_text(pieces: Iterable[tuple[bytes, int, bytes]]) -> OwnText:
    """`pieces` are the file, first line and text of each run of own lines. Where gcc breaks runs must not matter."""
    lines: dict[tuple[bytes, int], list[bytes]] = defaultdict(list)
    for file, first, text in pieces:
        for number, line in enumerate(text.split(b"\n"), first):
            if line := line.strip():
                lines[file, number].append(line)
    texts = {b"%s:%d" % place: b" ".join(parts) for place, parts in lines.items()}
    rest = {
        place: text
        for place, text in texts.items()
        if not (b"PyInit_" in text and b"pybind11" in text)
    }
    code, rest_code = b"\n".join(texts.values()), b"\n".join(rest.values())
    return OwnText(
        digest=hashlib.sha256(b"\n".join((*texts, code))).hexdigest(),
        digest_without_module_line=hashlib.sha256(b"\n".join((*rest, rest_code))).hexdigest(),
        names_python=_names(code, _C_API) or _names(code, _PYBIND),
        names_c_api_outside_module_line=_names(rest_code, _C_API),
    )


def _names(code: bytes, pattern: re.Pattern[bytes]) -> bool:
    return bool(pattern.search(code) and pattern.search(_STRING.sub(b"", code)))
