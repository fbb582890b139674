"""Decides about the declarations that code can use without naming them, or names without using.

Those are operators, specialisations, overloads, and definitions outside their class. Each is kept
unless it certainly depends on a class that nothing reaches. `reach.py` says what a horizon is.
"""

from collections.abc import Iterable, Mapping

from gpuwheel.compiler.trim.declarations import Kind
from gpuwheel.compiler.trim.horizons import END, NEVER, Horizons
from gpuwheel.compiler.trim.index import Index
from gpuwheel.compiler.trim.namespaces import Path
from gpuwheel.compiler.trim.outline import Reference
from gpuwheel.compiler.trim.parts import Declaration, Part

_BASIC_TYPES = frozenset(b"ostream string string_view bool int int64_t size_t double".split())


class Terms:
    """What the code that has been reached so far does, and what that calls for."""

    def __init__(self, index: Index, horizons: Mapping[Part, int]) -> None:
        self._index = index
        self._horizons = horizons
        self.named: set[bytes] = set()
        # These occur in text whose declarations are not known.
        self.may_be_declared_elsewhere: set[bytes] = set()
        self.called_with_anything: set[bytes] = set()
        self.may_convert_to_anything = False
        self.searched = Horizons[Path]()  # An expression may look for operators in these.
        self.searched_by_fixed_text: set[Path] = set()  # It does so whatever the operands are.

    def horizon_of(self, declaration: Declaration, looked_up: int) -> int:
        """Return the last place from which code may use the declaration, as far as is known.

        For a function, `looked_up` is the last place from which its name is looked up.
        """
        declared = declaration.declared
        start = self._index.places[declaration].start
        is_overload = declared.kind in (Kind.FUNCTION, Kind.OPERATOR) and not declared.qualifiers
        if is_overload and self.may_convert_to_anything:
            return END
        if declared.kind is Kind.FUNCTION and not declared.qualifiers:
            is_in_sight = start <= looked_up
            if is_in_sight and declaration.name in self.called_with_anything:
                return END
            return self._of_parameters(declaration, may_convert=is_in_sight)
        if declared.kind is Kind.OPERATOR and not declared.qualifiers:
            searched = self.searched[declaration.namespace.path]
            if searched == NEVER or self._is_found_by_no_operand(declaration):
                return NEVER
            return min(searched, self._of_parameters(declaration, may_convert=start <= searched))
        if not declared.qualifiers and not self.named.issuperset(declared.names):
            return NEVER
        horizons = [self._of_owner(declaration), self._of_first_declaration(declaration)]
        horizons += [self._of_type(each, declaration) for each in declared.types]
        return min(horizons)

    def _of_parameters(self, function: Declaration, *, may_convert: bool) -> int:
        """Return the last place at which there may be an argument for each parameter."""
        horizon = END
        for parameter in function.parameter_types:
            of_argument = self._of_type(parameter, function)
            # Nothing is converted to a type whose arguments have to be deduced.
            if may_convert and of_argument != END and not parameter.is_deduced:
                of_argument = max(of_argument, self._of_conversions(parameter, function))
            horizon = min(horizon, of_argument)
        return horizon

    def _is_found_by_no_operand(self, operator: Declaration) -> bool:
        """Whether the operator could only be given the likes of numbers and strings.

        Those lead no lookup to torch's namespaces, and torch's own code names what it converts to.
        """
        if operator.namespace.path in self.searched_by_fixed_text:
            return False
        if len(operator.parameter_types) != 2:
            return False
        for parameter in operator.parameter_types:
            if parameter.name in _BASIC_TYPES:
                continue
            if self._of_type(parameter, operator) != NEVER:
                return False
            for a_class in self._index.meanings(parameter, operator):
                for source in self._index.converting_to(a_class):
                    if source is None:
                        return False
                    if source.name not in _BASIC_TYPES and self._of_type(source, a_class) != NEVER:
                        return False
        return True

    def _of_conversions(self, parameter: Reference, function: Declaration) -> int:
        """Return the last place at which something may convert to the parameter's class."""
        horizon = NEVER
        for a_class in self._index.meanings(parameter, function):
            for source in self._index.converting_to(a_class):
                if source is None:
                    return END
                horizon = max(horizon, self._of_type(source, a_class))
        return horizon

    def _of_owner(self, declaration: Declaration) -> int:
        """Return the horizon of the class, and the member of it, that a definition is for."""
        path = (*declaration.declared.qualifiers, declaration.name)
        for position, name in enumerate(path[:-1]):
            if name in self._index.namespaces.names:
                continue
            meanings = self._index.meanings(Reference(path[:position], name), declaration)
            if not meanings or any(each.declared.kind is not Kind.CLASS for each in meanings):
                continue
            owners: list[Part] = []
            for a_class in self._definitions(meanings):
                if a_class in self._horizons:
                    owners += a_class.members_by_name.get(path[position + 1], [a_class])
            return self._farthest(owners)
        return END

    def _of_first_declaration(self, declaration: Declaration) -> int:
        """Return the horizon of the template or function that this specialises or defines."""
        if not declaration.name or declaration.name in self.may_be_declared_elsewhere:
            return END
        reference = Reference(declaration.declared.qualifiers, declaration.name)
        meanings = self._index.meanings(reference, declaration)
        return self._farthest(meanings) if meanings else END

    def _of_type(self, reference: Reference, user: Declaration) -> int:
        """Return the horizon of the class or enum that `user` means by `reference`."""
        if reference.qualifiers:
            outer = Reference(reference.qualifiers[:-1], reference.qualifiers[-1])
            if any(
                each.defines_class(reference.name) for each in self._index.meanings(outer, user)
            ):
                reference = outer
        if reference.name in self.may_be_declared_elsewhere:
            return END
        meanings = self._index.meanings(reference, user)
        if not meanings:
            return END
        for each in meanings:
            # An alias, or the value of an enum, can be spelled in other ways too.
            if each.declared.kind not in (Kind.CLASS, Kind.ENUM) or each.name != reference.name:
                return END
        if user.declared.is_function_body:  # Earlier code may have called the function.
            return self._farthest(meanings)
        # If code after `user` can come by the class, it has reached any definition before `user`.
        places = self._index.places
        earlier = [each for each in meanings if places[each].start <= places[user].last_start]
        return self._farthest(self._definitions(earlier))

    def _definitions(self, classes: list[Declaration]) -> list[Declaration]:
        """Return the classes, but no mere declaration of one whose definition is among them."""
        home_of = self._index.home_of
        defined = {home_of(each) for each in classes if each.is_class_definition}
        return [
            each for each in classes if each.is_class_definition or home_of(each) not in defined
        ]

    def _farthest(self, parts: Iterable[Part]) -> int:
        return max((self._horizons.get(part, NEVER) for part in parts), default=NEVER)
