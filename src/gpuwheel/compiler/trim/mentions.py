"""Lists the names that a piece of code may look up, and where it may look for each."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Self

from gpuwheel.compiler.trim.syntax import ANGLES, NAME, PARENTHESES, names_in

# After a dot, and in `->name(`, a name is a member's. Other arrows may start a return type.
_MEMBER = re.compile(rb"(?:\.(?<!\.\.)|->(?<!-->)(?=%s\())(%s)(?!\s*::)(\(\))?" % (NAME, NAME))
_MAY_BE_MEMBER = re.compile(rb"(?:\.|->)\s*+(?:template\s+)?(%s)(?!\(\))" % NAME)
_EMPTY_CALL = re.compile(rb"(?:\.|->)\s*+(?:template\s+)?(%s)\(\)" % NAME)
# The first group is empty in `::name` and in `Type<T>::name`.
_QUALIFIED = re.compile(rb"(?:(?<![\w$])(%s)\s*+)?::\s*+(?:template\s+)?(?=(%s))" % (NAME, NAME))
_AFTER_COLONS = re.compile(rb"::\s*+(?:template\s+)?%s" % NAME)
_CALLED = re.compile(rb"(?<![\w$])(%s)(?=\s*+(?:%s\s*+)?\()" % (NAME, ANGLES))
_CALLED_WITH_ARGUMENTS = re.compile(rb"(?<![\w$])(%s)\s*+(?:<(?![<=])|\((?!\)))" % NAME)
_CALLED_WITH_ANYTHING = re.compile(
    rb"(?<![\w$])(%s)(?=[\s)]*+(?:<(?![<=])|\((?>(?:[^(){};]++|%s)*)\{))" % (NAME, PARENTHESES)
)
_NAMESPACE = re.compile(rb"namespace\b([^;{]*)")
# The body of `struct at::Box<int> {` or of `void at::f() {` is in the namespace `at`.
_DEFINED_OUTSIDE = re.compile(
    rb"(?:\b(?:class|struct|union)\s++(?P<of_class>%(qualifiers)s)%(name)s\s*+(?:%(angles)s)?"
    rb"\s*+(?:final\s*+)?(?:\{|:(?!:))"
    rb"|(?<![\w$])(?P<of_function>%(qualifiers)s)(?:operator\b[^(;{}]*+|~?%(name)s)\s*+"
    rb"(?:%(angles)s\s*+)?%(parentheses)s(?>(?:\s|const\b|noexcept\b)*)(?:->[^(){};]*+)?\{)"
    % {
        b"qualifiers": rb"(?>(?:%s\s*+::\s*+)+)" % NAME,
        b"name": NAME,
        b"angles": ANGLES,
        b"parentheses": PARENTHESES,
    }
)
_VIRTUAL = re.compile(rb"virtual\b([^;{]*)")
# After any other word, a name is being declared, or is an operand that cannot be a function.
_BEFORE_AN_EXPRESSION = (
    rb"return|else|do|throw|case|new|delete|sizeof|and|or|not|xor|bitand|bitor|compl|requires"
    rb"|\w+_eq|co_\w+|__extension__"
)
_AFTER_A_TYPE = rb"(?:\b(?!(?:%s)\b)%s|>)[\s&*]++" % (_BEFORE_AN_EXPRESSION, NAME)
_VARIABLE = re.compile(rb"%s(%s)\s*+[,)=;{]" % (_AFTER_A_TYPE, NAME))
_DECLARATOR = re.compile(
    rb"\b(?!(?:%s)\b)(%s\s++)%s(?=\s*\()" % (_BEFORE_AN_EXPRESSION, NAME, NAME)
)


@dataclass(frozen=True, slots=True)
class Mentions:
    """The names in a piece of code. Each set has at least those that its comment says."""

    names: frozenset[bytes]
    # These are looked up in the classes and namespaces around the code.
    unqualified: frozenset[bytes]
    # Of those, these are also looked up in the namespaces of their arguments.
    called_with_arguments: frozenset[bytes]
    # These may be called with a list in braces, or with template arguments. Then an argument can
    # become an object of any class.
    called_with_anything: frozenset[bytes]
    # These are the pairs in `first::second`.
    qualified: frozenset[tuple[bytes, bytes]]
    # These are members of some object. Those in `x.name()` are listed apart.
    members: frozenset[bytes]
    members_without_arguments: frozenset[bytes]
    virtual: frozenset[bytes]
    # These are the namespaces that the code opens, uses or gives another name.
    namespaces: frozenset[bytes]
    # The code declares variables of these names and never calls them. This set may lack some.
    variables: frozenset[bytes]

    def after(self, qualifiers: Set[bytes]) -> list[bytes]:
        """Return the names that follow one of `qualifiers` and two colons."""
        return [name for qualifier, name in self.qualified if qualifier in qualifiers]

    def without(self, hidden: Set[bytes]) -> Self:
        """Return the mentions of code in which `hidden` cannot mean anything in a namespace."""
        if self.unqualified.isdisjoint(hidden):
            return self
        hidden = hidden - {name for _, name in self.qualified}  # It may say `using std::swap;`.
        return replace(
            self,
            unqualified=self.unqualified - hidden,
            called_with_arguments=self.called_with_arguments - hidden,
        )


def scopes_of_definitions(code: bytes) -> list[bytes]:
    """Return the namespaces and classes whose members the code defines from outside."""
    scopes = []
    for of_class, of_function in _DEFINED_OUTSIDE.findall(code):
        scopes += names_in(of_class + of_function)
    return scopes


def mentions_of(code: bytes) -> Mentions:
    """Return the names in `code`, which has neither literals nor directives."""
    without_members = _MEMBER.sub(b" ._", code)
    unqualified_code = _AFTER_COLONS.sub(b" ._", without_members)
    expressions = _DECLARATOR.sub(rb"\1.", unqualified_code)
    called = frozenset(_CALLED.findall(expressions))
    return Mentions(
        names=frozenset(names_in(code)),
        unqualified=frozenset(names_in(unqualified_code)),
        called_with_arguments=frozenset(_CALLED_WITH_ARGUMENTS.findall(expressions)),
        called_with_anything=frozenset(_CALLED_WITH_ANYTHING.findall(code)),
        qualified=frozenset(_QUALIFIED.findall(without_members)),
        members=frozenset(_MAY_BE_MEMBER.findall(code)),
        members_without_arguments=frozenset(_EMPTY_CALL.findall(code)),
        virtual=frozenset(_CALLED.findall(b" ".join(_VIRTUAL.findall(code)))),
        namespaces=frozenset(names_in(b" ".join(_NAMESPACE.findall(code)))),
        variables=frozenset(_VARIABLE.findall(unqualified_code)) - called,
    )
