"""Reads the declaration of a function."""

import re
from dataclasses import dataclass

from gpuwheel.compiler.trim.outline import (
    QUALIFIERS,
    TYPE,
    Outline,
    Reference,
    has_a_type,
    items_of,
    outline_of,
    plain_type,
)
from gpuwheel.compiler.trim.syntax import NAME, PARENTHESES, names_in

_AFTER_PARAMETERS = (
    rb"[&=:{;]|->|(?:const|volatile|noexcept|throw|override|final|try|requires|asm|__asm__)\b"
)
_FUNCTION = re.compile(
    rb"(?!typedef\b|using\b)%s(?<![\w~])%s"
    rb"(?P<name>operator\b[^()]*|~?(?!decltype\b|requires\b)%s)\s*"
    rb"(?P<arguments><>)?\s*(?P<parameters>\(\))\s*(?P<rest>(?:%s).*)"
    % (TYPE, QUALIFIERS, NAME, _AFTER_PARAMETERS),
    re.DOTALL,
)
# Nothing may follow the body. Before it, a constructor's initialisers may have braces of their own.
_ONE_FUNCTION = re.compile(
    rb"[^{};]*+(?:;|(?>(?:\{\}[\s.]*,[^{};]*+)*)(?:\{\}[\s.]*)?\{\}(?:\s*catch\s*\(\)\s*\{\})*\s*;?)"
)
_POINTER = re.compile(rb"\(\s*(?:[*&(]|[\w:]+::\s*\*)")  # An example is `Callback (*name);`.
_NOT_FOUND_BY_NAME = re.compile(rb"~|\b(?:friend|operator)\b")
_VIRTUAL = re.compile(rb"\b(?:virtual|override|final)\b")
_HEAD = re.compile(rb"(?>(?:[^(){};:]++|::|%s)*)(?=[:{])" % PARENTHESES)
_DEPENDS_ON_ITS_BODY = re.compile(rb"\b(?:auto|template)\b")
_INHERITS_CONSTRUCTORS = re.compile(rb"\busing\s[^=;]*::\s*(?!operator\b)%s\s*;" % NAME)
_MAY_BE_A_CONSTRUCTOR = re.compile(
    rb"(?P<is_no_conversion>explicit\s+(?:constexpr\s+)?|~|=\s*|return\s+)?"
    rb"\b(?P<name>%s)\s*(?=(?P<parameters>%s))" % (NAME, PARENTHESES)
)
# This finds a class's template parameters and own types, which hide those of its namespace.
_OWN_TYPE = re.compile(
    rb"(?:(?:typename|class|struct|enum(?!\s+class))[\s.]+|using\s+|typedef\b[^;]*?(?=\b%s\s*;))(%s)"
    % (NAME, NAME)
)


@dataclass(frozen=True, slots=True)
class Function:
    """A statement that has the form of a function's declaration."""

    outline: Outline
    type: bytes  # This is all that comes before its name, such as `static inline int`.
    qualifiers: tuple[bytes, ...]
    name: bytes
    arguments: bytes  # A specialisation has template arguments.
    parameters: bytes
    rest: bytes  # This is the outline of all that comes after its parameters.

    @property
    def has_body(self) -> bool:
        return b"{}" in self.rest or re.search(rb"=\s*default", self.rest) is not None

    @property
    def declares_several(self) -> bool:
        """Whether it may be a list, such as `int f(), g();`."""
        return not self.has_body and b"," in self.rest


@dataclass(frozen=True, slots=True)
class MemberFunction:
    """A function that is declared in a class."""

    name: bytes  # This is empty if code can use the function without naming it.
    is_virtual: bool
    needs_arguments: bool


def as_function(outline: Outline) -> Function | None:
    match = _FUNCTION.fullmatch(outline.text)
    if match is None or not _ONE_FUNCTION.fullmatch(match["rest"]):
        return None
    parameters = outline.parentheses_at(match.start("parameters"))
    if _POINTER.match(parameters):
        return None
    arguments = outline.arguments_at(match.start("arguments")) if match["arguments"] else b""
    qualifiers = tuple(names_in(match["qualifiers"]))
    name = match["name"]
    return Function(outline, match["type"], qualifiers, name, arguments, parameters, match["rest"])


def as_member_function(member: bytes, class_name: bytes) -> MemberFunction | None:
    function = as_function(outline_of(member))
    if function is None:
        return None
    text = function.outline.text
    name = function.name
    if name == class_name or not has_a_type(function.type) or function.declares_several:
        name = b""
    if function.qualifiers or _NOT_FOUND_BY_NAME.search(text):
        name = b""
    is_virtual = _VIRTUAL.search(text) is not None
    return MemberFunction(name, is_virtual, _needs_an_argument(items_of(function.parameters)[0]))


def head_of(function: bytes) -> bytes:
    """Return as much of a function as its callers depend on. Often that leaves out the body."""
    head = _HEAD.match(function)
    if head is None or _DEPENDS_ON_ITS_BODY.search(head[0]):
        return function
    return head[0]


def parameter_types(statement: bytes) -> tuple[Reference, ...]:
    """Return the plain types of those parameters that need an argument."""
    function = as_function(outline_of(statement))
    if function is None:
        return ()
    return function.outline.plain_types(function.parameters)


def converting_constructors(a_class: bytes, name: bytes) -> list[Reference | None]:
    """Return the type that each implicit constructor takes, or None where that is not plain.

    Whatever else looks like such a constructor is listed too.
    """
    if _INHERITS_CONSTRUCTORS.search(a_class):
        return [None]
    own_types = set(_OWN_TYPE.findall(a_class)) - {name}
    sources: list[Reference | None] = []
    for call in _MAY_BE_A_CONSTRUCTOR.finditer(a_class):
        if call["name"] != name or call["is_no_conversion"]:
            continue
        first, *others = items_of(call["parameters"])
        if not first.strip() or any(map(_needs_an_argument, others[:1])):
            continue
        source = plain_type(first.partition(b"=")[0])
        if source is None or own_types.intersection([*source.qualifiers, source.name]):
            sources.append(None)
        elif source != Reference((), name):
            sources.append(source)
    return sources


def _needs_an_argument(parameter: bytes) -> bool:
    if parameter.strip() in (b"", b"void"):
        return False
    return b"=" not in parameter and b"..." not in parameter
