"""Finds the declarations of torch that a file can reach.

All text that cannot be trimmed is reached, and so is each declaration that has an effect. Code
that is reached then reaches whatever its names might mean.

Nearly every class of torch is declared early and defined late, so one rule spares most of them. A
header means the same whether or not later headers are included. So a class's definition is needed
only if code after it can come by the class, by naming it or by using something whose type names
it. The last place from which a declaration may be used is called its *horizon* here.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuwheel.compiler.trim.declarations import Kind
from gpuwheel.compiler.trim.horizons import END, NEVER, Horizons
from gpuwheel.compiler.trim.index import Index
from gpuwheel.compiler.trim.layout import Fixed
from gpuwheel.compiler.trim.mentions import Mentions
from gpuwheel.compiler.trim.namespaces import Path, Paths
from gpuwheel.compiler.trim.parts import Declaration, Member, Part
from gpuwheel.compiler.trim.terms import Terms

# The language itself calls these, in a range-based for, a structured binding and a coroutine.
_CALLED_BY_THE_LANGUAGE = (
    b"begin end get await_ready await_suspend await_resume await_transform get_return_object "
    b"initial_suspend final_suspend return_void return_value yield_value unhandled_exception"
).split()
# In `return ::f()`, the word before the colons is no qualifier. Neither is a bracket or a sign.
_BEFORE_A_GLOBAL_NAME = frozenset([b"", *b"return else throw new const typename using".split()])


class Reach:
    """Follows names until no more declarations are reached."""

    def __init__(self, index: Index, fixed: Iterable[Fixed]) -> None:
        self.kept: dict[Part, int] = dict.fromkeys(index.directives, END)  # These are horizons.
        self._index = index
        self._namespaces = index.namespaces
        self._terms = Terms(index, self.kept)
        self._to_follow: list[tuple[int, int, Part]] = []
        self._order = itertools.count()
        self._conditional = dict.fromkeys(index.conditional, END)

        # This has the start and the horizon of the last lookup of a name in some namespaces.
        self._looked_up: dict[Paths, dict[bytes, tuple[int, int]]] = defaultdict(dict)
        self._called = Horizons[bytes]()
        self._with_types = Horizons[Path]()  # An argument may have a type from these namespaces.

        self._members_by_name: dict[bytes, list[Member]] = defaultdict(list)
        self._used_members = Horizons[bytes]()
        self._used_without_arguments = Horizons[bytes]()
        self._virtual: set[bytes] = set()

        self._called.extend(_CALLED_BY_THE_LANGUAGE, END)
        self._used_members.extend(_CALLED_BY_THE_LANGUAGE, END)
        for each in fixed:
            self._follow_fixed(each)
        self._reach_effects()
        while True:
            self._follow_all()
            self._reach_members()
            self._reach_those_found_by_arguments()
            self._reach_those_whose_terms_are_met()
            if not self._to_follow:
                break

    def _follow_fixed(self, fixed: Fixed) -> None:
        mentions = fixed.section.mentions
        if not mentions.names:
            return
        visible = self._namespaces.visible_from((), fixed.namespaces)
        self._terms.may_be_declared_elsewhere |= mentions.names
        self._terms.named |= mentions.names
        self._terms.searched.extend(visible, END)
        self._terms.searched_by_fixed_text |= visible
        self._virtual |= mentions.virtual
        self._with_types.extend(visible, END)
        if fixed.section.may_convert_to_anything:
            self._terms.may_convert_to_anything = True
        self._look_up(mentions.unqualified, visible, END, END)
        if fixed.section.knows_torch:
            self._used_members.extend(mentions.unqualified - mentions.variables, END)
        elif b"template" not in mentions.names:  # Only a template can be given torch's types.
            return
        self._follow_qualified(mentions, END, END)
        self._called.extend(mentions.called_with_arguments, END)
        # The text may have given any namespace, even the global one, the contents of another.
        self._look_up(mentions.after(fixed.namespaces | _BEFORE_A_GLOBAL_NAME), visible, END, END)

    def _reach_effects(self) -> None:
        templates: list[bytes] = []
        for effect in self._index.effects:
            self._reach(effect, END)
            self._terms.may_be_declared_elsewhere |= effect.interface.unqualified
            templates += effect.declared.names
        # Even an unused function initialises the static variables of the templates that it uses.
        for declaration in self._index.those_that_may_instantiate(templates):
            self._reach(declaration, END)
            for member in declaration.members:
                self._reach(member, END)

    def _follow_all(self) -> None:
        """Follow the names in what has been reached, starting with the farthest horizon."""
        while self._to_follow:
            negative_horizon, _, part = heapq.heappop(self._to_follow)
            horizon = -negative_horizon
            if horizon < self.kept[part]:
                continue
            declaration = part.declaration
            if declaration.may_declare_a_type:
                home = self._index.home_of(declaration) or declaration.namespace.path
                self._with_types.extend([home], horizon)
            self._follow(part.interface, declaration, horizon)
            if part.implementation:
                self._follow(part.implementation, declaration, self._index.places[declaration].end)
            for member in part.members:
                if not member.is_found_by_name:
                    self._reach(member, horizon)

    def _follow(self, mentions: Mentions, declaration: Declaration, horizon: int) -> None:
        start = self._index.places[declaration].last_start
        visible = self._index.visible_from(declaration, mentions.namespaces)
        if b"(" in declaration.code:
            self._terms.searched.extend(visible, start)
        self._follow_qualified(mentions, start, horizon)
        if mentions.namespaces:  # The code may give a namespace another name.
            self._look_up(mentions.after(mentions.namespaces), visible, start, horizon)
        used = mentions.unqualified - mentions.variables
        if declaration.may_name_members_of_others:
            self._used_members.extend(used, horizon)
        own_members = declaration.members_by_name.keys() & mentions.unqualified
        if own_members:
            for name in own_members & used:
                for member in declaration.members_by_name[name]:
                    self._reach(member, horizon)
            mentions = mentions.without(own_members)
        self._called.extend(mentions.called_with_arguments - mentions.variables, horizon)
        self._look_up(mentions.unqualified & used, visible, start, horizon)
        for name in self._index.by_name.keys() & mentions.unqualified & mentions.variables:
            for declarations in self._index.find(name, visible):
                self._reach_other_than_functions(declarations, start, horizon)

    def _follow_qualified(self, mentions: Mentions, start: int, horizon: int) -> None:
        """Follow the names that come after a dot, an arrow or two colons."""
        self._terms.named |= mentions.names
        self._terms.called_with_anything |= mentions.called_with_anything
        self._virtual |= mentions.virtual
        self._used_members.extend(mentions.members, horizon)
        self._used_without_arguments.extend(mentions.members_without_arguments, horizon)
        for qualifier, name in mentions.qualified:
            if qualifier not in self._namespaces.outermost_names:
                self._used_members.extend([name], horizon)
            if name == b"operator":
                self._terms.searched.extend(self._namespaces.searched_after(qualifier), start)
            if name in self._index.by_name:
                self._look_up([name], self._namespaces.searched_after(qualifier), start, horizon)

    def _look_up(self, names: Iterable[bytes], visible: Paths, start: int, horizon: int) -> None:
        """Reach every declaration of `names` that a lookup at the place `start` may find."""
        done = self._looked_up[visible]
        for name in self._index.by_name.keys() & names:
            done_start, done_horizon = done.get(name, (NEVER, NEVER))
            if start <= done_start and horizon <= done_horizon:
                continue
            done[name] = (start, horizon)
            for declarations in self._index.find(name, visible):
                self._reach_other_than_functions(declarations, start, horizon)
                functions = [each for each in declarations if each.declared.kind is Kind.FUNCTION]
                # The first function always stays, since it hides those of outer namespaces.
                for function in functions[:1]:
                    self._reach(function, NEVER)
                for function in functions:
                    self._reach_on_terms(function, horizon)

    def _reach_other_than_functions(
        self, declarations: Sequence[Declaration], start: int, horizon: int
    ) -> None:
        places = self._index.places
        if places[declarations[0]].start > start:
            return
        # A variable needs its definition, however late that comes.
        is_extern = declarations[0].declared.is_extern
        for declaration in declarations:
            is_needed = is_extern or places[declaration].start <= horizon
            if is_needed and declaration.declared.kind is not Kind.FUNCTION:
                self._reach(declaration, horizon)

    def _reach_on_terms(self, function: Declaration, horizon: int) -> None:
        if self._conditional.get(function, NEVER) < horizon:
            self._conditional[function] = horizon
            self._try_terms(function, horizon)

    def _try_terms(self, declaration: Declaration, horizon: int) -> None:
        if self.kept.get(declaration, NEVER) < horizon:
            allowed = self._terms.horizon_of(declaration, horizon)
            if allowed != NEVER:
                self._reach(declaration, min(horizon, allowed))

    def _reach(self, part: Part, horizon: int) -> None:
        horizon = max(horizon, self._index.places[part.declaration].end)
        if self.kept.get(part, NEVER) >= horizon:
            return
        if part not in self.kept and isinstance(part, Declaration):
            self._note_class(part)
        self.kept[part] = horizon
        heapq.heappush(self._to_follow, (-horizon, next(self._order), part))

    def _note_class(self, declaration: Declaration) -> None:
        for member in declaration.members:
            if member.is_found_by_name:
                self._members_by_name[member.function.name].append(member)
            if member.function.is_virtual:
                self._virtual.add(member.function.name)

    def _reach_members(self) -> None:
        for name, members in self._members_by_name.items():
            horizon = self._used_members.get(name, NEVER)
            without_arguments = self._used_without_arguments.get(name, NEVER)
            callable_so = set()
            if without_arguments > horizon:
                for member in members:
                    if not member.function.needs_arguments:
                        callable_so.add(member.declaration)
            for member in members:
                # Code can use a member only if it can come by the class.
                of_class = self.kept[member.declaration]
                if member.declaration in callable_so:
                    self._reach(member, min(without_arguments, of_class))
                elif horizon != NEVER:
                    self._reach(member, min(horizon, of_class))
                elif name in self._virtual:  # It has a place in the class's table of functions.
                    self._reach(member, NEVER)

    def _reach_those_found_by_arguments(self) -> None:
        for path, horizon in self._with_types.items():
            self._terms.searched.extend(self._namespaces.with_those_used([path]), horizon)
        associated = self._namespaces.with_those_used(self._with_types)
        for name in self._called.keys() & self._index.by_name.keys():
            horizon = self._called[name]
            for declarations in self._index.find(name, associated):
                for declaration in declarations:
                    if declaration.declared.kind is Kind.FUNCTION:
                        self._reach_on_terms(declaration, horizon)
                    elif declaration.declared.kind is Kind.USING:
                        self._reach(declaration, horizon)

    def _reach_those_whose_terms_are_met(self) -> None:
        for declaration, horizon in self._conditional.items():
            self._try_terms(declaration, horizon)
