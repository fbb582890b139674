"""The parts of a header that can be left out: its statements, and its classes' member functions.

Each has two sets of mentions. Code that uses the part can come by what its *interface* names. What
only its *implementation* names stays within its header.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from gpuwheel.compiler.trim import functions
from gpuwheel.compiler.trim.declarations import Kind, classify
from gpuwheel.compiler.trim.functions import MemberFunction
from gpuwheel.compiler.trim.mentions import Mentions, mentions_of
from gpuwheel.compiler.trim.outline import TYPE_PARAMETER, Reference, without_attributes
from gpuwheel.compiler.trim.statements import Statement, Unbalanced, split_class
from gpuwheel.compiler.trim.syntax import NAME

_TEMPLATE_HEAD = re.compile(rb"\s*template\s*<[^<>(){};]*[<>]")
_HAS_A_BASE = re.compile(rb"\b(?:class|struct)\b[^;{}=,]*[^:;{}]:[^:]")
_TYPE_KEYWORD = re.compile(rb"\b(?:class|struct|union|enum)\b")
_ENUMERATOR = re.compile(rb"([{,])\s*%s(?=\s*[,=}])" % NAME)
_CALL = re.compile(rb"(?<![\w:.>])(%s)\s*\(" % NAME)


class Declaration:
    """A statement in one of torch's namespaces."""

    def __init__(self, code: bytes, statement: Statement) -> None:
        self.code = code[statement.start : statement.end]
        self.span = (statement.start, statement.end)
        self.namespace = statement.namespace
        self.declared = classify(self.code, statement.namespace)
        self.name = self.declared.names[0] if self.declared.names else b""
        self.has_class_body = self.declared.is_class and b"{" in self.code  # A specialisation too.
        self.is_class_definition = self.has_class_body and self.declared.kind is Kind.CLASS

    @property
    def declaration(self) -> "Declaration":
        return self

    @property
    def may_declare_a_type(self) -> bool:
        if self.declared.kind is Kind.EFFECT:
            return _TYPE_KEYWORD.search(self.code) is not None
        return self.declared.kind in (Kind.CLASS, Kind.ENUM)

    @cached_property
    def may_name_members_of_others(self) -> bool:
        """Whether some of its code may name, without a dot, a member that it does not declare."""
        if self.declared.qualifiers or self.declared.kind in (Kind.SPECIALISATION, Kind.EFFECT):
            return True
        return _HAS_A_BASE.search(without_attributes(self.code)) is not None

    @cached_property
    def members(self) -> Sequence["Member"]:
        """Return the member functions of a class."""
        if not self.is_class_definition:
            return ()
        try:
            spans = list(split_class(self.code))
        except Unbalanced:
            return ()
        members = []
        for start, end in spans:
            function = functions.as_member_function(self.code[start:end], self.name)
            if function:
                members.append(Member(self, start, end, function))
        return members

    @cached_property
    def members_by_name(self) -> Mapping[bytes, Sequence["Member"]]:
        by_name: dict[bytes, list[Member]] = {}
        for member in self.members:
            by_name.setdefault(member.function.name, []).append(member)
        return by_name

    @cached_property
    def parameter_types(self) -> tuple[Reference, ...]:
        return functions.parameter_types(self.code)

    @cached_property
    def converts_from(self) -> list[Reference | None]:
        """Return the types that may convert to this class by themselves. None is any type."""
        if not self.is_class_definition:
            return []
        sources = functions.converting_constructors(self.code, self.name)
        # A name without a namespace may be that of an alias in a base.
        if self.may_name_members_of_others and any(
            each and not each.qualifiers for each in sources
        ):
            return [None]
        return sources

    @cached_property
    def interface(self) -> Mentions:
        if self.declared.kind in (Kind.FUNCTION, Kind.OPERATOR):
            return self.mentions_in(functions.head_of(self.code))
        if self.declared.kind is Kind.ENUM:
            return self.mentions_in(_ENUMERATOR.sub(rb"\1", self.code))
        between_members = []
        position = 0
        for member in self.members:
            between_members.append(self.code[position : member.span[0] - self.span[0]])
            position = member.span[1] - self.span[0]
        return self.mentions_in(b" ".join([*between_members, self.code[position:]]))

    @cached_property
    def implementation(self) -> Mentions | None:
        is_function = self.declared.kind in (Kind.FUNCTION, Kind.OPERATOR)
        if is_function and functions.head_of(self.code) != self.code:
            return self.mentions_in(self.code)
        return None

    def defines_class(self, name: bytes) -> bool:
        """Whether the statement is a class, and defines one called `name` inside it."""
        pattern = rb"\b(?:class|struct)\s+%s\s*(?:final\s*)?[:{]" % re.escape(name)
        return self.is_class_definition and re.search(pattern, self.code) is not None

    def mentions_in(self, code: bytes) -> Mentions:
        """Return the names in some of the statement's code. Template parameters hide others."""
        return mentions_of(code).without(_type_parameters(self.code) | _type_parameters(code))


class Member:
    """A member function of a class."""

    members: Sequence["Member"] = ()

    def __init__(
        self, a_class: Declaration, start: int, end: int, function: MemberFunction
    ) -> None:
        self.declaration = a_class
        self.span = (a_class.span[0] + start, a_class.span[0] + end)
        self.function = function
        # The explicit instantiation of a template needs all of its members.
        self.is_found_by_name = bool(function.name) and not a_class.declared.is_template
        self.code = a_class.code[start:end]

    @cached_property
    def interface(self) -> Mentions:
        if self.declaration.declared.is_template:
            return self._mentions_in(self.code)
        return self._mentions_in(functions.head_of(self.code))

    @cached_property
    def implementation(self) -> Mentions | None:
        if self.declaration.declared.is_template or functions.head_of(self.code) == self.code:
            return None
        return self._mentions_in(self.code)

    def _mentions_in(self, code: bytes) -> Mentions:
        """Return the names in the member's code, other than the one that it declares."""
        for call in _CALL.finditer(code):
            if call[1] == self.function.name:
                code = code[: call.start()] + code[call.end(1) :]
                break
        return self.declaration.mentions_in(code)


Part = Declaration | Member


def _type_parameters(code: bytes) -> set[bytes]:
    head = _TEMPLATE_HEAD.match(code)
    if head is None:
        return set()
    return set(TYPE_PARAMETER.findall(head[0]))
