"""Says what a statement of a namespace declares. What is not recognised here is always kept."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from gpuwheel.compiler.trim.functions import Function, as_function
from gpuwheel.compiler.trim.outline import (
    QUALIFIERS,
    TYPE,
    Outline,
    Reference,
    has_a_type,
    outline_of,
)
from gpuwheel.compiler.trim.statements import Namespace
from gpuwheel.compiler.trim.syntax import NAME, PARENTHESES, names_in


class Kind(Enum):
    """The kinds of statement. Each comment says when such a statement is needed."""

    CLASS = auto()  # Its name is looked up.
    ENUM = auto()  # Its name is looked up, or that of a value.
    FUNCTION = auto()  # Its name is looked up, and there may be arguments for it.
    ALIAS = auto()  # Its name is looked up. Constants are of this kind too.
    USING = auto()  # Its name is looked up. It stands for the same name in another namespace.
    SPECIALISATION = auto()  # Its template is needed, and so are the classes in its arguments.
    OPERATOR = auto()  # Its namespace is searched, and there may be operands for it.
    ASSERTION = auto()  # The classes in it are needed.
    EFFECT = auto()  # Always. It does something by being there, or was not recognised.


@dataclass(frozen=True, slots=True)
class Declared:
    """What a statement declares."""

    kind: Kind
    # An effect has a name only if it is a template whose instances are initialised at the start.
    names: tuple[bytes, ...] = ()
    # In `Tensor::abs` or `detail::check`, these are the classes or namespaces before the name.
    qualifiers: tuple[bytes, ...] = ()
    # These are the types that a specialisation or an assertion is about.
    types: tuple[Reference, ...] = ()
    is_template: bool = False
    is_class: bool = False
    is_extern: bool = False  # It declares a variable that is defined elsewhere.
    is_function_body: bool = False


_EFFECT = Declared(Kind.EFFECT)

# With one of these attributes, the compiler emits a definition even if nothing uses it.
_EMITTED = re.compile(
    rb"\b(?:__)?(?:used|retain|constructor|destructor|init_priority|section|alias|weak|weakref"
    rb"|ifunc|externally_visible|global)(?:__)?\b"
)
_DEVICE_MEMORY = re.compile(rb"\b(?:__)?(?:device|constant|shared|managed)(?:__)?\b")
_EXPLICIT_INSTANTIATION = re.compile(rb"(?:extern\s+)?template\b")

_CLASS = re.compile(
    rb"(?:class|struct|union)\s+%s(?P<name>%s)\s*(?P<arguments><>)?\s*(?:final\s*)?"
    rb"(?:(?::[^{}]*)?\{\}\s*)?;" % (QUALIFIERS, NAME)
)
_STATIC_AND_INLINE = re.compile(
    rb"(?:constexpr\s+)?(?:static\s+(?:\w+\s+)*?inline|inline\s+(?:\w+\s+)*?static)\s"
    rb"(?>(?:[^(){};]++|%s)*)" % PARENTHESES
)
_ENUM = re.compile(
    rb"enum\b\s*(?P<scoped>(?:class|struct)\b)?\s*(?P<name>(?:%s)?)\s*(?::[^:{][^{}]*)?"
    rb"(?P<values>\{\})?\s*;" % NAME
)
_ALIAS = re.compile(rb"(?:using|concept)\s+(%s)\s*=.*;" % NAME, re.DOTALL)
_TYPEDEF = re.compile(rb"typedef\s[\w\s:*&<>]+?[\s*&>](%s)\s*;" % NAME)
_USING = re.compile(rb"using\s+(?!namespace\b|enum\b)[\w\s:]*::\s*(?!operator\b)(%s)\s*;" % NAME)

_VARIABLE = re.compile(
    rb"(?!typedef\b|using\b|namespace\b)%s(?<!\w)%s(?P<name>%s)\s*(?:<>\s*)?(?>(?:\[[^\]]*\]\s*)*)"
    rb"(?P<value>=[^,]*|\{\}\s*)?;" % (TYPE, QUALIFIERS, NAME)
)
_BUILT_IN_TYPE = re.compile(
    rb"(?:\s|\*|\b(?:static|inline|const|unsigned|long|short|int|char|bool|float|double"
    rb"|u?int\d+_t|size_t)\b)+"
)
_LITERAL_VALUE = re.compile(rb'=\s*(?:-?\s*\d[\w.\']*|true|false|"")\s*')

_EMITTED_ONLY_IF_USED = re.compile(
    rb"\b(?:inline|__inline|__inline__|static|constexpr|consteval)\b"
)
_MAY_BE_DEFINED_IN_A_HEADER = re.compile(rb"\b(?:inline|static)\b|\bconst\b[^*&]*\Z")
# The arguments of a variable, as in `static Registrar registrar(name);`, cannot start like this.
_CERTAIN_PARAMETERS = re.compile(rb"\(\s*(?:\)|const\b|(?!new\b|sizeof\b)[\w:]+\s+\w+\s*[,)=])")
_POSSIBLE_PARAMETERS = re.compile(rb"\(\s*(?:\.\.\.|::|(?!true\b|false\b|nullptr\b)[A-Za-z_])")


def classify(statement: bytes, namespace: Namespace) -> Declared:
    """Return what a statement of `namespace` declares."""
    outline = outline_of(statement)
    text = outline.text
    if _EMITTED.search(outline.attributes) or b"<<<" in statement:
        return _EFFECT
    if _EXPLICIT_INSTANTIATION.match(text):
        return _EFFECT
    if re.match(rb"static_assert\b", text):
        types = [Reference((), name) for name in dict.fromkeys(names_in(statement))]
        return Declared(Kind.ASSERTION, types=tuple(types))
    a_class = _CLASS.fullmatch(text)
    if a_class:
        return _class(a_class, outline, statement)
    enum = _ENUM.fullmatch(text)
    if enum:
        values = outline.brackets[-1] if enum["values"] and not enum["scoped"] else b""
        # Its own name comes first, even if that is empty.
        return Declared(Kind.ENUM, tuple(dict.fromkeys([enum["name"], *names_in(values)])))
    alias = _ALIAS.fullmatch(text) or _TYPEDEF.fullmatch(text)
    if alias:
        return Declared(Kind.ALIAS, (alias[1],))
    using = _USING.fullmatch(text)
    if using:
        return Declared(Kind.USING, (using[1],))
    function = as_function(outline)
    if function:
        return _function(function, namespace)
    variable = _VARIABLE.fullmatch(text)
    if variable:
        return _variable(variable, outline)
    return _EFFECT


def _class(match: re.Match[bytes], outline: Outline, statement: bytes) -> Declared:
    names, qualifiers = (match["name"],), tuple(names_in(match["qualifiers"]))
    is_template = bool(outline.template_heads)
    if _has_an_inline_variable(statement):
        return Declared(Kind.EFFECT, names) if is_template else _EFFECT
    if match["arguments"]:
        types = outline.plain_types(outline.arguments_at(match.start("arguments")))
        return Declared(Kind.SPECIALISATION, names, qualifiers, types, is_template, is_class=True)
    return Declared(Kind.CLASS, names, qualifiers, is_template=is_template, is_class=True)


def _has_an_inline_variable(a_class: bytes) -> bool:
    """Whether the class defines a static variable, whose initialiser may run at the start."""
    for member in _STATIC_AND_INLINE.findall(a_class):
        if b"constexpr" not in member and not as_function(outline_of(member + b";")):
            return True
    return False


def _function(function: Function, namespace: Namespace) -> Declared:
    is_operator = re.match(rb"operator\b", function.name) is not None
    if function.has_body:
        is_generic = any(head[1:-1].strip() for head in function.outline.template_heads)
        is_inline = _EMITTED_ONLY_IF_USED.search(function.type)
        if not (is_generic or is_inline or namespace.is_anonymous):
            return _EFFECT
    elif function.declares_several or (not is_operator and _may_be_a_variable(function, namespace)):
        return _as_an_effect(function.outline, function.qualifiers, function.name)

    kind, names = Kind.FUNCTION, [function.name]
    types: tuple[Reference, ...] = ()
    if is_operator:
        kind, names = Kind.OPERATOR, []
    elif function.arguments:
        kind, types = Kind.SPECIALISATION, function.outline.plain_types(function.arguments)
    return Declared(
        kind, tuple(names), function.qualifiers, types, is_function_body=function.has_body
    )


def _may_be_a_variable(function: Function, namespace: Namespace) -> bool:
    """Whether `Type name(...);` may define a variable, and give the arguments for it."""
    if not has_a_type(function.type):  # A deduction guide has none, and nor has `Type (name);`.
        return b"->" not in function.rest
    if function.rest != b";" or re.search(rb"\bvoid\s*\Z", function.type):
        return False
    if _CERTAIN_PARAMETERS.match(function.parameters):
        return False
    if function.outline.template_heads:
        return bool(function.qualifiers and not function.arguments)
    # A library's header cannot define an external variable, since many files include it.
    if namespace.is_anonymous or _MAY_BE_DEFINED_IN_A_HEADER.search(function.type):
        return True
    return not _POSSIBLE_PARAMETERS.match(function.parameters)


def _variable(match: re.Match[bytes], outline: Outline) -> Declared:
    """Describe a variable. It can be left out if defining it neither runs nor emits anything."""
    words, value = set(names_in(match["type"])), match["value"] or b""
    qualifiers = tuple(names_in(match["qualifiers"]))
    if _DEVICE_MEMORY.search(outline.attributes) or not has_a_type(match["type"]):
        return _EFFECT
    is_only_declared = b"extern" in words and not value
    is_literal = _BUILT_IN_TYPE.fullmatch(match["type"]) and _LITERAL_VALUE.fullmatch(value)
    if is_only_declared or b"constexpr" in words or (b"const" in words and is_literal):
        return Declared(Kind.ALIAS, (match["name"],), qualifiers, is_extern=is_only_declared)
    return _as_an_effect(outline, qualifiers, match["name"])


def _as_an_effect(outline: Outline, qualifiers: tuple[bytes, ...], name: bytes) -> Declared:
    """Describe a variable that is initialised at the start, or a template of such variables."""
    if not outline.template_heads:
        return _EFFECT
    return Declared(Kind.EFFECT, qualifiers[-1:] or (name,))
