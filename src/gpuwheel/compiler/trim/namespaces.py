"""Says which of torch's namespaces a lookup may search."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from gpuwheel.compiler.trim.statements import Namespace
from gpuwheel.compiler.trim.syntax import NAME

Path = tuple[bytes, ...]  # This is a namespace's full name. That of the global one is empty.
Paths = frozenset[Path]

_DIRECTIVE = re.compile(rb"\s*(?:using\s+namespace|namespace\s+(%s)\s*=)([\w\s:]*);" % NAME)


def is_directive(statement: bytes) -> bool:
    """Whether the statement is `using namespace`, or gives a namespace another name."""
    return _DIRECTIVE.fullmatch(statement) is not None


class Namespaces:
    """The namespaces of one text, and which of them use which."""

    def __init__(
        self, opened: Iterable[Namespace], directives: Iterable[tuple[bytes, Namespace]]
    ) -> None:
        self._by_last_name: dict[bytes, set[Path]] = defaultdict(set)
        self._uses: dict[Path, set[Path]] = defaultdict(set)
        for namespace in opened:
            for length in range(1, len(namespace.path) + 1):
                path = namespace.path[:length]
                self._by_last_name[path[-1]].add(path)
            for inline in namespace.inline:
                self._uses[inline].add(inline[:-1])
                self._uses[inline[:-1]].add(inline)

        targets = []
        for code, namespace in directives:
            ((alias, target),) = _DIRECTIVE.findall(code)
            user = namespace.path
            if alias:
                user = (*user, alias)
                self._by_last_name[alias].add(user)
            targets.append((user, re.findall(NAME, target)[-1]))
        for user, name in targets:
            self._uses[user] |= self._by_last_name.get(name, set())

        self.names = frozenset(self._by_last_name)
        outermost = [name for name, paths in self._by_last_name.items() if (name,) in paths]
        self.outermost_names = frozenset([b"std", *outermost])
        self.visible_from = cache(self._visible_from)
        self.searched_after = cache(self._searched_after)

    def _visible_from(self, path: Path, named: frozenset[bytes]) -> Paths:
        """Return what code in `path` may search, if it opens or uses namespaces called `named`."""
        visible = self.with_those_used(path[:length] for length in range(len(path) + 1))
        candidates = [each for name in named for each in self._by_last_name.get(name, ())]
        while True:
            new = [each for each in candidates if each[:-1] in visible and each not in visible]
            if not new:
                return visible
            visible |= self.with_those_used(new)

    def _searched_after(self, qualifier: bytes) -> Paths:
        """Return what `qualifier::name` may search. If that is no namespace, it is `::name`."""
        return self.with_those_used(self._by_last_name.get(qualifier) or [()])

    def with_those_used(self, paths: Iterable[Path]) -> Paths:
        found = set(paths)
        pending = list(found)
        while pending:
            new = self._uses.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return frozenset(found)
