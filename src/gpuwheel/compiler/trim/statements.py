"""Splits the code of a header, or of a class, into statements."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuwheel.compiler.trim.syntax import BRACES, NAME, PARENTHESES, names_in

_HEAD = re.compile(rb"(?>(?:[^(){};]++|%s)*)" % PARENTHESES)
_BRACES = re.compile(BRACES)
_ATTRIBUTES = rb"(?:\s*(?:__attribute__\s*%s|\[\[[^]]*\]\]))*" % PARENTHESES
_NAMESPACE = re.compile(
    rb"\s*(inline\s+)?namespace\b%s\s*((?:%s(?:\s*::\s*%s)*)?)%s\s*"
    % (_ATTRIBUTES, NAME, NAME, _ATTRIBUTES)
)
_LINKAGE = re.compile(rb'\s*extern\s*""\s*')
_ACCESS_LABELS = re.compile(rb"(?:\s*(?:public|protected|private)\s*:(?!:))*")
# Only the body of a function ends a statement without a semicolon. This is how its head ends: with
# the parameters and what may follow them, or with the last initialiser of a constructor.
_BEFORE_A_BODY = re.compile(
    rb"(?:[)}]|\.\.\.)(?>(?:\s|&|\b(?:const|volatile|noexcept|override|final)\b)*)"
    rb"(?:(?:->|requires\b)[^(){};]*+)?\Z"
)
_STARTS_WITH_A_TYPE = re.compile(
    rb"\s*(?:template\s*<[^{}]*>\s*)?(?:typedef\s+)?(?:class|struct|union|enum)\b"
)
_ENDS_WITH_NO_PARAMETERS = re.compile(
    rb"(?:\b(?:decltype|__typeof__|typeof|alignas|__attribute__)\s*%s|\.\.\.)\s*\Z" % PARENTHESES
)
_REQUIREMENTS = re.compile(rb"\brequires\s*(?:\([^()]*\)\s*)?\Z")
_GOES_ON = re.compile(rb"\s*(?:[,;({.]|catch\b)")


class Unbalanced(Exception):
    """The code does not consist of whole statements."""


@dataclass(frozen=True)
class Namespace:
    """The namespace in which a statement stands."""

    path: tuple[bytes, ...] = ()  # An anonymous namespace adds no name to this.
    is_anonymous: bool = False
    inline: tuple[tuple[bytes, ...], ...] = ()  # These are the paths of the inline ones around it.

    def inner(self, spelling: bytes, *, is_inline: bool) -> "Namespace":
        if not spelling:
            return replace(self, is_anonymous=True)
        path = (*self.path, *names_in(spelling))
        if is_inline:
            return replace(self, path=path, inline=(*self.inline, path))
        return replace(self, path=path)


# This has the namespace of each block that is open, from the outermost to the innermost.
OpenBlocks = tuple[Namespace, ...]
AT_GLOBAL_SCOPE: OpenBlocks = (Namespace(),)


@dataclass(frozen=True, slots=True)
class Statement:
    """Where a statement lies in the code. It starts where the one before it ended."""

    start: int
    end: int
    namespace: Namespace


def split_header(code: bytes, blocks: OpenBlocks) -> tuple[list[Statement], OpenBlocks]:
    """Return the statements of every namespace in `code`, and the blocks that it leaves open.

    `blocks` are open where the code starts. Raise Unbalanced if it ends within a statement.
    """
    statements: list[Statement] = []
    position = 0
    while True:
        head_end = _end_of_head(code, position)
        head = code[position:head_end]
        mark = code[head_end : head_end + 1]
        if mark == b"" and not head.strip():
            return statements, blocks
        if mark == b"}" and not head.strip() and blocks != AT_GLOBAL_SCOPE:
            blocks = blocks[:-1]
            position = head_end + 1
            continue
        block = _block_after(head, blocks[-1]) if mark == b"{" else None
        if block:
            blocks = (*blocks, block)
            position = head_end + 1
            if block.inline:  # It stays inline when it is opened again, even if it is empty here.
                statements.append(Statement(position, position, block))
        else:
            end = _end_of_statement(code, position, head_end)
            statements.append(Statement(position, end, blocks[-1]))
            position = end


def split_class(code: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each member of the class in `code`, or raise Unbalanced."""
    position = _end_of_head(code, 0) + 1
    if position == len(code):  # The class is only declared.
        return
    while True:
        position = _end_of_match(_ACCESS_LABELS, code, position)
        head_end = _end_of_head(code, position)
        if code.startswith(b"}", head_end):
            return
        end = _end_of_statement(code, position, head_end)
        yield position, end
        position = end


def _block_after(head: bytes, around: Namespace) -> Namespace | None:
    """Return the namespace of the statements after `head {`, if that opens a block of them."""
    namespace = _NAMESPACE.fullmatch(head)
    if namespace:
        return around.inner(namespace[2], is_inline=bool(namespace[1]))
    if _LINKAGE.fullmatch(head):
        return around
    return None


def _end_of_statement(code: bytes, start: int, head_end: int) -> int:
    while not code.startswith(b";", head_end):
        end = _end_of_match(_BRACES, code, head_end)
        if not _GOES_ON.match(code, end) and _is_head_of_function(code[start:head_end]):
            return end
        head_end = _end_of_head(code, end)
    return head_end + 1


def _is_head_of_function(head: bytes) -> bool:
    if _REQUIREMENTS.search(head):
        return False
    # A function may start so too, as in `struct Point origin() {`.
    if _STARTS_WITH_A_TYPE.match(head) and _ENDS_WITH_NO_PARAMETERS.search(head):
        return False
    return _BEFORE_A_BODY.search(head) is not None


def _end_of_head(code: bytes, position: int) -> int:
    """Return the position of the next brace or semicolon that is not in parentheses."""
    return _end_of_match(_HEAD, code, position)


def _end_of_match(pattern: re.Pattern[bytes], code: bytes, position: int) -> int:
    match = pattern.match(code, position)
    if match is None:
        raise Unbalanced
    return match.end()
