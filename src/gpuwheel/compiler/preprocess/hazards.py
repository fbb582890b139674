"""Recognises files that would compile differently if they were preprocessed separately."""

import re
from collections.abc import Iterable

from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.server.call import NeedsItsCaller, NotUnderstood, names_a_stream

# The assembler ignores case, and its source may be put together from several string literals.
_JOIN = rb'(?:"\s*")*'
_INCBIN = _JOIN.join(bytes([letter]) for letter in b"incbin")
_INCLUDE = _JOIN.join(bytes([letter]) for letter in b"include")
_OPENING_QUOTE = rb'(?:(?:\s|\\t)+\\?"|\\")'
_ASSEMBLER_READS_A_FILE = re.compile(
    rb"\.(?i:%s(?:%s\b|%s%s%s))" % (_JOIN, _INCBIN, _INCLUDE, _JOIN, _OPENING_QUOTE)
)

_PRECOMPILED_HEADER = b"#pragma GCC pch_preprocess"
_SETS_MACROS = re.compile(rb"#pragma\s+GCC\s+(target|optimize)\b")
_PACKS_BY_NAME = re.compile(rb"#pragma\s+pack\s*\(.*?\b(?!push\b|pop\b)[A-Za-z_]")
_COLUMN_CALL = re.compile(rb"column\s*\(\s*\)")


def check(call: GccCompile, text: bytes, own_text: bytes, files: Iterable[str]) -> None:
    """Raise an exception if the real compiler has to be given the file."""
    if any(path.startswith(("/dev/", "/proc/")) and names_a_stream(path) for path in files):
        raise NeedsItsCaller
    if _ASSEMBLER_READS_A_FILE.search(text):
        raise NotUnderstood("its assembly reads a file that the preprocessor never sees")
    if _PRECOMPILED_HEADER in text:
        raise NotUnderstood("it uses a precompiled header")
    if call.is_for_nvcc:
        return

    # The toolchain's headers are written to work either way, so only the own text is searched.
    pragma = _SETS_MACROS.search(own_text)
    if pragma and call.language == "c":  # C++ is preprocessed before any pragma takes effect.
        name = pragma[1].decode()
        raise NotUnderstood(f"#pragma GCC {name} defines macros only in a whole compile")
    if call.is_for_clang and _PACKS_BY_NAME.search(own_text):
        raise NotUnderstood("clang expands the macros in #pragma pack only in a whole compile")
    if _asks_for_a_column(text, own_text):
        raise NotUnderstood("it asks for a column, which preprocessing moves")


def _asks_for_a_column(text: bytes, own_text: bytes) -> bool:
    if _COLUMN_CALL.search(own_text) and b"__builtin_source_location" in text:
        return True
    return b"__builtin_COLUMN" in own_text
