"""Recognises the files whose preprocessed text does not compile to what the file itself would."""

import re
from collections.abc import Iterable

from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.server.call import NeedsItsCaller, NotUnderstood, names_a_stream

# The assembler ignores case, and its source may be put together from several string literals.
_JOIN = rb'(?:"\s*")*'
_INCBIN, _INCLUDE = (
    _JOIN.join(bytes([letter]) for letter in word) for word in (b"incbin", b"include")
)
_OPENING_QUOTE = rb'(?:(?:\s|\\t)+\\?"|\\")'
_ASSEMBLER_READS_A_FILE = re.compile(
    rb"\.(?i:%s(?:%s\b|%s%s%s))" % (_JOIN, _INCBIN, _INCLUDE, _JOIN, _OPENING_QUOTE)
)

_PRECOMPILED_HEADER = b"#pragma GCC pch_preprocess"
_SETS_MACROS = re.compile(rb"#pragma\s+GCC\s+(target|optimize)\b")
_PACKS_BY_NAME = re.compile(rb"#pragma\s+pack\s*\(.*?\b(?!push\b|pop\b)[A-Za-z_]")
_ASKS_FOR_A_COLUMN = re.compile(rb"column\s*\(\s*\)")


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
    # The toolchain's own headers are written to work either way.
    pragma = _SETS_MACROS.search(own_text)
    if pragma and call.language == "c":  # C++ is preprocessed before any pragma takes effect
        raise NotUnderstood(
            f"#pragma GCC {pragma[1].decode()} defines macros only in a whole compile"
        )
    if call.is_for_clang and _PACKS_BY_NAME.search(own_text):
        raise NotUnderstood("clang expands the macros in #pragma pack only in a whole compile")
    asks_for_a_column = _ASKS_FOR_A_COLUMN.search(own_text) and b"__builtin_source_location" in text
    if asks_for_a_column or b"__builtin_COLUMN" in own_text:
        raise NotUnderstood("it asks for a column, which preprocessing moves")
