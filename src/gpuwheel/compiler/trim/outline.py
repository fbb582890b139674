"""Reduces a statement to a form that a pattern can recognise.

Its *outline* has no attributes, no template heads and nothing inside its brackets. An example is
`inline std::tuple<> split(){}`.
"""

import re
from dataclasses import dataclass, replace

from gpuwheel.compiler.trim.syntax import ANGLES, BRACES, NAME, PARENTHESES, names_in

# These are parts of patterns for outlines.
QUALIFIERS = rb"(?P<qualifiers>(?>(?:%s\s*(?:<>\s*)?::\s*)*))" % NAME
TYPE = rb"(?P<type>(?:[\w\s*&\"]|::|<>|(?<=decltype)\(\))*?)"

# This finds the names of the types in a template head.
TYPE_PARAMETER = re.compile(rb"[<,]\s*(?:typename|class)\b[\s.]*(%s)\s*(?=[,>=])" % NAME)

_ATTRIBUTE = re.compile(
    rb"(?:__attribute__|__declspec|alignas)\s*%s|\[\[.*?\]\]|__extension__\b" % PARENTHESES,
    re.DOTALL,
)
_BRACKETS = re.compile(rb"%s|%s" % (PARENTHESES, BRACES))
_OPERATOR = re.compile(rb"\boperator\b\s*+(?:\(\s*\)|[^\w\s(:]++)?")
_TEMPLATE = re.compile(rb"template\s*(%s)" % ANGLES)
_ANGLES = re.compile(ANGLES)
_SPECIFIERS = re.compile(
    rb"\b(?:inline|__inline|__inline__|static|extern|constexpr|consteval|explicit|friend|virtual"
    rb'|const|volatile|mutable|typename|struct|class|enum)\b|""'
)
_WITH_A_NAME_AS_ARGUMENT = re.compile(rb"(%s)\s*<\s*(%s)\s*[,>]" % (NAME, NAME))
_PLAIN_TYPE = re.compile(
    rb"\s*(?>(?:(?:const|typename|struct|class)\s+)*)(?:::)?((?>(?:%s\s*::\s*)*)%s)\s*(?:<>)?"
    rb"(?>(?:\s|&|const\b)*)(?:%s\s*)?" % (NAME, NAME, NAME)
)


@dataclass(frozen=True, slots=True)
class Reference:
    """A name as it is written, such as `c10::Scalar`."""

    qualifiers: tuple[bytes, ...]
    name: bytes
    # This is so for `List<T>`, if T is a parameter of the template in which it stands.
    is_deduced: bool = False


@dataclass(frozen=True, slots=True)
class Outline:
    """The outline of a statement, and what was taken out of it."""

    text: bytes
    attributes: bytes
    template_heads: tuple[bytes, ...]
    with_arguments: bytes  # This is `text` before its template arguments were removed.
    brackets: tuple[bytes, ...]  # These are the parentheses and braces of `with_arguments`.

    def parentheses_at(self, position: int) -> bytes:
        """Return what `()` at `position` stands for."""
        return self.brackets[_count_brackets(self._before(position))]

    def arguments_at(self, position: int) -> bytes:
        """Return what `<>` at `position` stands for."""
        arguments = _ANGLES.match(self.with_arguments, len(self._before(position)))
        return arguments[0] if arguments else b"<>"

    def plain_types(self, listed: bytes) -> tuple[Reference, ...]:
        """Return the plain types among some parameters or template arguments of the statement."""
        template_parameters = set(names_in(b" ".join(self.template_heads)))
        type_parameters = TYPE_PARAMETER.findall(b" ".join(self.template_heads))
        deduced = set()
        for name, first_argument in _WITH_A_NAME_AS_ARGUMENT.findall(listed):
            if first_argument in type_parameters:
                deduced.add(name)
        types = []
        for item in items_of(listed):
            plain = plain_type(item)
            if plain and template_parameters.isdisjoint([*plain.qualifiers, plain.name]):
                types.append(replace(plain, is_deduced=plain.name in deduced))
        return tuple(types)

    def _before(self, position: int) -> bytes:
        """Return the part of `with_arguments` that became `text[:position]`."""
        for arguments in _ANGLES.finditer(self.with_arguments):
            if arguments.start() >= position:
                break
            position += len(arguments[0]) - len(b"<>")
        return self.with_arguments[:position]


def outline_of(statement: bytes) -> Outline:
    attributes = b" ".join(_ATTRIBUTE.findall(statement))
    if attributes:
        statement = without_attributes(statement)
    if b"operator" in statement:  # The symbol of an operator would be taken for a bracket.
        statement = _OPERATOR.sub(b"operator ", statement)
    brackets = _BRACKETS.findall(statement)
    text = _BRACKETS.sub(_emptied, statement).strip()
    template_heads = []
    template = _TEMPLATE.match(text)
    while template:
        template_heads.append(template[1])
        del brackets[: _count_brackets(template[1])]
        text = text[template.end() :].lstrip()
        template = _TEMPLATE.match(text)
    without_arguments = _ANGLES.sub(b"<>", text)
    return Outline(without_arguments, attributes, tuple(template_heads), text, tuple(brackets))


def without_attributes(code: bytes) -> bytes:
    return _ATTRIBUTE.sub(b" ", code)


def items_of(listed: bytes) -> list[bytes]:
    """Return the outline of each item of a list in brackets."""
    return _ANGLES.sub(b"<>", _BRACKETS.sub(_emptied, listed[1:-1])).split(b",")


def plain_type(item: bytes) -> Reference | None:
    """Return the type of a parameter or an argument, if that is a name or a reference to one.

    A pointer does not count, since `nullptr` is a pointer to any class.
    """
    plain = _PLAIN_TYPE.fullmatch(item)
    if plain is None:
        return None
    *qualifiers, name = names_in(plain[1])
    return Reference(tuple(qualifiers), name)


def has_a_type(before_the_name: bytes) -> bool:
    """Whether the words before a declared name are more than specifiers, such as `static`."""
    return bool(_SPECIFIERS.sub(b"", before_the_name).strip())


def _emptied(brackets: re.Match[bytes]) -> bytes:
    return b"()" if brackets[0].startswith(b"(") else b"{}"


def _count_brackets(text: bytes) -> int:
    return text.count(b"(") + text.count(b"{")
