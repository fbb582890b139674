"""Finds the declarations that a name may mean."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuwheel.compiler.trim.declarations import Kind
from gpuwheel.compiler.trim.layout import Place, Trimmable
from gpuwheel.compiler.trim.namespaces import Namespaces, Path, Paths, is_directive
from gpuwheel.compiler.trim.outline import Reference
from gpuwheel.compiler.trim.parts import Declaration

_FOUND_BY_NAME = (Kind.CLASS, Kind.ENUM, Kind.FUNCTION, Kind.ALIAS, Kind.USING)


class Index:
    """The declarations of one text that may be left out."""

    def __init__(self, sections: Iterable[Trimmable]) -> None:
        self.places: dict[Declaration, Place] = {}
        for section in sections:
            for declaration in section.parsed.declarations:
                earlier = self.places.get(declaration)  # A header may be included twice.
                self.places[declaration] = (
                    earlier.up_to(section.place) if earlier else section.place
                )

        self.directives: list[Declaration] = []
        self.effects: list[Declaration] = []
        others = []
        for declaration in self.places:
            if declaration.declared.kind is not Kind.EFFECT:
                others.append(declaration)
            elif is_directive(declaration.code):
                self.directives.append(declaration)
            else:
                self.effects.append(declaration)
        self.namespaces = Namespaces(
            {declaration.namespace for declaration in self.places},
            [(directive.code, directive.namespace) for directive in self.directives],
        )

        self.by_name: dict[bytes, dict[Path, list[Declaration]]] = defaultdict(dict)
        self.conditional: list[Declaration] = []  # No lookup in a namespace finds these.
        for declaration in others:
            home = self.home_of(declaration)
            if declaration.declared.kind in _FOUND_BY_NAME and home is not None:
                for name in declaration.declared.names:
                    self.by_name[name].setdefault(home, []).append(declaration)
            else:
                self.conditional.append(declaration)
        self._defined_apart = {each.name for each in self.conditional if each.has_class_body}

    def home_of(self, declaration: Declaration) -> Path | None:
        """Return the namespace that the declaration belongs to, or None if it may be a class's."""
        qualifiers = declaration.declared.qualifiers
        if not qualifiers:
            return declaration.namespace.path
        # This is the definition of a class outside its namespace, as in `struct ivalue::Tuple`.
        path = (*declaration.namespace.path, *qualifiers)
        if declaration.is_class_definition and path in self.by_name.get(declaration.name, ()):
            return path
        return None

    def visible_from(
        self, declaration: Declaration, named: frozenset[bytes] = frozenset()
    ) -> Paths:
        """Return what the declaration's own lookups may search, if it uses namespaces `named`."""
        named = named.union(self.places[declaration].namespaces, declaration.declared.qualifiers)
        return self.namespaces.visible_from(declaration.namespace.path, named)

    def find(self, name: bytes, visible: Paths) -> Iterator[list[Declaration]]:
        """Yield the declarations of `name` in each of the namespaces that has any."""
        for home, declarations in self.by_name.get(name, {}).items():
            if home in visible:
                yield declarations

    def meanings(self, reference: Reference, user: Declaration) -> list[Declaration]:
        """Return the declarations that `user` may mean by `reference`. A class's are not known."""
        if not reference.qualifiers:
            visible = self.visible_from(user)
        elif reference.qualifiers[-1] in self.namespaces.names:
            visible = self.namespaces.searched_after(reference.qualifiers[-1])
        else:
            return []
        meanings = []
        for declarations in self.find(reference.name, visible):
            if self.places[declarations[0]].start <= self.places[user].last_start:
                meanings += declarations
        return meanings

    def converting_to(self, a_class: Declaration) -> list[Reference | None]:
        """Return the types that may convert to the class by themselves. None is any type."""
        if a_class.name in self._defined_apart:  # A specialisation has constructors of its own.
            return [None]
        return a_class.converts_from

    def those_that_may_instantiate(self, templates: Iterable[bytes]) -> set[Declaration]:
        """Return the declarations that name one of `templates`, or name one that does."""
        found = set()
        names = set(templates)
        while names:
            pattern = re.compile(rb"\b(?:%s)\b" % b"|".join(map(re.escape, names)))
            new = [each for each in self.places if each not in found and pattern.search(each.code)]
            found.update(new)
            names = set()
            for declaration in new:
                names.update(declaration.declared.qualifiers[-1:] or declaration.declared.names)
        return found
