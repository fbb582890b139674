"""Splits text into words as each compiler does. None of them follows the shell's rules."""

import re
import shlex
import sys

from gpuwheel.compiler.server.call import NotUnderstood
from gpuwheel.core.system import SYSTEM

_GCC_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"'\\])+""", re.S | re.A)
_GCC_QUOTING = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""", re.S)
_ESCAPE = re.compile(r"\\(.)", re.S)

_NVCC_FILE_WORD = re.compile(r'(?:\\[^\n]|"(?:\\[^\n]|[^"\\\n])*"|[^\s"\\])+', re.A)
_NVCC_VARIABLE_WORD = re.compile(r'(?:\\\S|"[^"\n]*"|[^\s"\\])+', re.A)

_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")
_SPECIAL_TO_A_SHELL = re.compile(r"[;&|<>()*?\[{]|\s[~#]")


def split_gcc_file(text: str) -> list[str]:
    """Read an @file. A backslash escapes the next character even between single quotes."""

    def unquote(match: re.Match[str]) -> str:
        escaped, double_quoted, single_quoted = match.groups(default="")
        if escaped:
            return escaped
        return _ESCAPE.sub(r"\1", double_quoted or single_quoted)

    return [_GCC_QUOTING.sub(unquote, word) for word in _words(_GCC_WORD, text)]


def split_nvcc_file(text: str) -> list[str]:
    """Read an --options-file. Single quotes are ordinary, and a double quote is escaped twice."""
    if sys.platform == "win32":
        return SYSTEM.split(text)
    words = [_ESCAPE.sub(r"\1", word) for word in _words(_NVCC_FILE_WORD, text)]
    return [re.sub(r'(\\.)|"', r"\1", word) for word in words]


def split_nvcc_variable(text: str) -> list[str]:
    """Read NVCC_APPEND_FLAGS. Double quotes hold a word together, and remain part of it."""
    if sys.platform == "win32":
        return SYSTEM.split(text)
    if '\\"' in text:
        raise NotUnderstood("its quoting")
    return _words(_NVCC_VARIABLE_WORD, text)


def split_simple_command(line: str) -> list[str]:
    """Read a line that nvcc would give to a shell, provided that the shell only splits it."""
    if "$" in line or "`" in line or _SPECIAL_TO_A_SHELL.search(_QUOTED.sub("x", line)):
        raise NotUnderstood("nvcc would let a shell expand an argument")
    try:
        return shlex.split(line)
    except ValueError as error:
        raise NotUnderstood("nvcc's quoting") from error


def _words(pattern: re.Pattern[str], text: str) -> list[str]:
    """Return the matches of `pattern`. Raise NotUnderstood if more than spaces is left over."""
    if pattern.sub("", text).strip():
        raise NotUnderstood("its quoting")
    return pattern.findall(text)
