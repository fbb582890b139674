"""Fingerprints cicc's .gpu file, the device code lowered to C, by what its kernels and variables can reach.

Usage: python -IS fingerprint.py GPU_FILE OUTPUT
It runs as a step, since a large file takes seconds. The format is undocumented, so a declaration is dropped
only if it is recognised as a type or an ordinary function, and nothing that is kept names it.
"""

import hashlib
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

_NOISE = re.compile(
    rb'\n(?:# ?\d+\b.*|#line .*|#if !defined\(__CUDABE__\)|#endif|__asm__\("\.align 2"\);|)(?=\n)'
)
_LITERAL = rb""""(?:[^"\\\n]+|\\.)*+"|'(?:[^'\\\n]+|\\.)*+'"""
_PUNCTUATION = re.compile(_LITERAL + rb"|[{};]|\n#include .*")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_DECORATION = re.compile(rb"(?:__attribute__|___device__)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
# Names that the front end makes from a counter or a position in the text.
_GENERATED = re.compile(
    rb"("
    + _LITERAL
    + rb")|__(?:(?<!\w__)|(?<=_const___))(?:[TC]\d+(?!\w)|cuda_local_var_\d+_\d+|\d+_\d+_)"
)

_RECORD = re.compile(rb"(?:struct|union) (\w+)")
_ENUM = re.compile(rb"enum \w+")
_FUNCTION_POINTER_TYPE = re.compile(rb"typedef [^()]*\([( ]*\*[*( ]*(?:const\b[*( ]*)*(\w+)")
_PLAIN_TYPE = re.compile(rb"typedef [^(){]*?\b(\w++) *(?:[\[(].*)?", re.DOTALL)
_ALIAS = re.compile(rb"typedef ((?:(?:un)?signed |long |short )*\w++) (\w++);")
_IS_TYPE = re.compile(rb"typedef |(?:struct|union|enum) \w++ ?[{;]")
_FUNCTION = re.compile(rb"\b(\w++)\((?! *[*(])")
_IS_FUNCTION = re.compile(rb"(?:__device_builtin__ +)?___device__\((?:static|extern)")
# Function names for assert, and vtables. cicc marks them as used, and then drops them if they are not.
_COMPILERS_CONSTANT = re.compile(
    rb"static +__device__ +__var_used__ const (?:char (__T\d+)|long (_ZTV\w+))\["
)


def declarations(text: bytes) -> Iterator[bytes]:
    start = depth = 0
    is_body = False
    for match in _PUNCTUATION.finditer(text):
        mark = match[0]
        if mark == b"{":
            if not depth:
                is_body = _DECORATION.sub(b"", text[start : match.start()]).rstrip().endswith(b")")
            depth += 1
        elif mark == b"}":
            depth -= 1
        if not depth and (mark == b";" or (mark == b"}" and is_body) or mark[0:1] == b"\n"):
            yield text[start : match.end()].strip()
            start, is_body = match.end(), False
    yield text[start:].strip()


def declared_names(declaration: bytes) -> list[bytes]:
    """The names by which it can be reached. Without any, it is kept in any case."""
    head = declaration.partition(b"{")[0]
    if constant := _COMPILERS_CONSTANT.match(head):
        return [constant[1] or constant[2]]
    if b"used__" in head or b"__global__" in head:
        return []
    bare = _DECORATION.sub(b"", head).strip().removesuffix(b";").strip()
    if _ENUM.fullmatch(bare):
        return _NAME.findall(declaration)[1:]
    if _IS_FUNCTION.match(head):
        named = _FUNCTION.search(bare)
    elif head == declaration and bare.startswith(b"typedef"):
        named = _FUNCTION_POINTER_TYPE.match(bare) or _PLAIN_TYPE.fullmatch(bare)
    else:
        named = _RECORD.fullmatch(bare)
    return [named[1]] if named else []


def without_chains(found: Iterable[bytes]) -> Iterator[bytes]:
    """The front end spells a template's argument by whichever typedef first named it, even one in unused code."""
    meanings: dict[bytes, bytes] = {}
    for declaration in found:
        if alias := _ALIAS.fullmatch(declaration):
            meanings[alias[2]] = meanings.get(alias[1], alias[1])
        yield b"typedef %s %s;" % (meanings[alias[2]], alias[2]) if alias else declaration


def reachable(text: bytes) -> bytes:
    found = list(without_chains(declarations(_NOISE.sub(b"", b"\n" + text + b"\n"))))
    by_name, pending = defaultdict(list), []
    for number, declaration in enumerate(found):
        names = declared_names(declaration)
        for name in names:
            by_name[name].append(number)
        if not names:
            pending.append(number)
    kept = set(pending)
    while pending:
        for name in by_name.keys() & set(_NAME.findall(found[pending.pop()])):
            new = set(by_name.pop(name)) - kept
            kept |= new
            pending += new
    numbers: dict[bytes, int] = {}
    # The order of functions and variables can decide the PTX. That of types cannot, unless a pragma packs some.
    ordered = [found[number] for number in sorted(kept)]
    if b"#pragma pack" not in text:
        ordered = [
            *itertools.filterfalse(_IS_TYPE.match, ordered),
            *sorted(filter(_IS_TYPE.match, ordered)),
        ]
    code = b"\n".join(ordered)
    return _GENERATED.sub(
        lambda match: match[1] or b"@%d@" % numbers.setdefault(match[0], len(numbers)), code
    )


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(
        hashlib.sha256(reachable(Path(sys.argv[1]).read_bytes())).hexdigest()
    )
