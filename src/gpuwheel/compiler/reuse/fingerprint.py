"""Hashes the part of a file's device code that its kernels and variables can reach.

Usage: python -IS fingerprint.py GPU_FILE OUTPUT

GPU_FILE is the device code as cicc's front end lowers it to C. Its format is undocumented, so a
declaration is dropped only if it is recognised as a type or an ordinary function, and nothing that
is kept names it. A large file takes seconds, so this script runs as a step of its own, and uses
only the standard library.
"""

import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_NOISE = re.compile(
    rb'\n(?:# ?\d+\b.*|#line .*|#if !defined\(__CUDABE__\)|#endif|__asm__\("\.align 2"\);|)(?=\n)'
)
_LITERAL = rb""""(?:[^"\\\n]+|\\.)*+"|'(?:[^'\\\n]+|\\.)*+'"""
_PUNCTUATION = re.compile(_LITERAL + rb"|[{};]|\n#include .*")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_DECORATION = re.compile(rb"(?:__attribute__|___device__)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
# The front end makes these names from a counter or from a position in the text. Examples are
# __T12, __C3, __cuda_local_var_40_7 and __40_7_, also after a _const_.
_GENERATED_NAME = (
    rb"__(?:(?<!\w__)|(?<=_const___))(?:[TC]\d+(?!\w)|cuda_local_var_\d+_\d+|\d+_\d+_)"
)
_LITERAL_OR_GENERATED_NAME = re.compile(rb"(" + _LITERAL + rb")|" + _GENERATED_NAME)

_STRUCT_OR_UNION = re.compile(rb"(?:struct|union) (\w+)")
_ENUM = re.compile(rb"enum \w+")
_FUNCTION_POINTER_TYPE = re.compile(rb"typedef [^()]*\([( ]*\*[*( ]*(?:const\b[*( ]*)*(\w+)")
_PLAIN_TYPE = re.compile(rb"typedef [^(){]*?\b(\w++) *(?:[\[(].*)?", re.DOTALL)
_ALIAS = re.compile(rb"typedef ((?:(?:un)?signed |long |short )*\w++) (\w++);")
_IS_TYPE = re.compile(rb"typedef |(?:struct|union|enum) \w++ ?[{;]")
_FUNCTION = re.compile(rb"\b(\w++)\((?! *[*(])")
_IS_FUNCTION = re.compile(rb"(?:__device_builtin__ +)?___device__\((?:static|extern)")
# These are vtables and the function names that assert prints. cicc marks them as used, and later
# drops them if they are not.
_COMPILER_CONSTANT = re.compile(
    rb"static +__device__ +__var_used__ const (?:char (__T\d+)|long (_ZTV\w+))\["
)


def reachable(text: bytes) -> bytes:
    """Return the declarations that can affect the PTX, in a form that can be compared."""
    without_noise = _NOISE.sub(b"", b"\n" + text + b"\n")
    declarations = list(_resolve_aliases(_split_declarations(without_noise)))
    kept = _drop_unreachable(declarations)
    # The order of functions and variables can affect the PTX. The order of types cannot, unless a
    # pragma packs some of them.
    if b"#pragma pack" not in text:
        types = [declaration for declaration in kept if _IS_TYPE.match(declaration)]
        others = [declaration for declaration in kept if not _IS_TYPE.match(declaration)]
        kept = others + sorted(types)
    return _renumber_generated_names(b"\n".join(kept))


def _split_declarations(text: bytes) -> Iterator[bytes]:
    """Yield each top-level declaration, function definition and #include line."""
    start = depth = 0
    is_function_body = False
    for match in _PUNCTUATION.finditer(text):
        mark = match[0]
        if mark == b"{":
            if depth == 0:
                head = _DECORATION.sub(b"", text[start : match.start()])
                is_function_body = head.rstrip().endswith(b")")
            depth += 1
        elif mark == b"}":
            depth -= 1
        if depth != 0:
            continue
        if mark == b";" or (mark == b"}" and is_function_body) or mark.startswith(b"\n#include"):
            yield text[start : match.end()].strip()
            start = match.end()
            is_function_body = False
    yield text[start:].strip()


def _resolve_aliases(declarations: Iterable[bytes]) -> Iterator[bytes]:
    """Make each typedef name its final type, and not another typedef.

    The front end spells a template's argument by whichever typedef first named it, even if that
    was in unused code.
    """
    final_types: dict[bytes, bytes] = {}
    for declaration in declarations:
        alias = _ALIAS.fullmatch(declaration)
        if alias:
            target, name = alias.groups()
            final_types[name] = final_types.get(target, target)
            yield b"typedef %s %s;" % (final_types[name], name)
        else:
            yield declaration


def _drop_unreachable(declarations: Sequence[bytes]) -> list[bytes]:
    """Return the declarations that are always kept, and all that they name, in their order."""
    by_name = defaultdict(list)
    pending = []
    for number, declaration in enumerate(declarations):
        names = _declared_names(declaration)
        for name in names:
            by_name[name].append(number)
        if not names:
            pending.append(number)
    kept = set(pending)
    while pending:
        mentioned = set(_NAME.findall(declarations[pending.pop()]))
        for name in by_name.keys() & mentioned:
            new = set(by_name.pop(name)) - kept
            kept |= new
            pending += new
    return [declarations[number] for number in sorted(kept)]


def _declared_names(declaration: bytes) -> list[bytes]:
    """Return the names by which a declaration can be reached. One without any is always kept."""
    head = declaration.partition(b"{")[0]
    constant = _COMPILER_CONSTANT.match(head)
    if constant:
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
        named = _STRUCT_OR_UNION.fullmatch(bare)
    if named is None:
        return []
    return [named[1]]


def _renumber_generated_names(code: bytes) -> bytes:
    """Number the generated names in the order of their first use. Literals stay as they are."""
    numbers: dict[bytes, int] = {}

    def renumber(match: re.Match[bytes]) -> bytes:
        literal = match[1]
        if literal:
            return literal
        return b"@%d@" % numbers.setdefault(match[0], len(numbers))

    return _LITERAL_OR_GENERATED_NAME.sub(renumber, code)


def main() -> None:
    gpu_file, output = sys.argv[1:]
    code = reachable(Path(gpu_file).read_bytes())
    Path(output).write_text(hashlib.sha256(code).hexdigest())


if __name__ == "__main__":
    main()
