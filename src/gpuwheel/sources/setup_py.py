"""Reads a setup.py without running it.

It answers only where no condition in the script could change the answer.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

# These hold in every build, since gpuwheel runs setup.py as a program, and only under CPython.
_IS_MAIN = "__name__ == '__main__'"
_IS_CPYTHON = re.compile(r"\w+\.startswith\('cp3?'\)")

_CONDITIONAL = (
    *(ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.Try, ast.For, ast.While, ast.Lambda),
    *(ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp, ast.ClassDef),
)

Tag = tuple[str, str]  # the Python tag and the ABI tag, such as py39 and none


class SetupScript:
    def __init__(self, text: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # about the project's escape sequences
                tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):  # the build reports this
            tree = ast.parse("")
        self._nodes = list(ast.walk(tree))
        self._parents = {
            child: node for node in self._nodes for child in ast.iter_child_nodes(node)
        }
        self._bindings = Counter(filter(None, map(_bound_name, self._nodes)))

    def always_has_text(self, text: str) -> bool:
        """Whether a string that contains `text` is evaluated in every build."""
        return any(text in _text(node) and self._always_runs(node) for node in self._nodes)

    def argument_texts(self, keyword: str) -> list[str]:
        """Return the text, or the texts in the list, that `setup()` is given for this keyword."""
        for node in self._nodes:
            is_argument = isinstance(node, ast.keyword) and node.arg == keyword
            if is_argument and _is_setup_call(self._parents[node]):
                value = self._value_of(next(ast.iter_child_nodes(node)))
                items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
                return [text for text in map(_text, items) if text]
        return []

    def _value_of(self, node: ast.AST) -> ast.AST:
        """Return what was assigned to a variable that is assigned once, or else the node itself."""
        if isinstance(node, ast.Name) and self._bindings[node.id] == 1:
            for other in self._nodes:
                if isinstance(other, ast.Assign) and ast.unparse(other.targets[0]) == node.id:
                    return other.value
        return node

    def wheel_tag(self) -> Tag | None:
        """Return the tag that every build gives its wheel, if the script fixes one."""
        if any(map(_sets_bdist_wheel_later, self._nodes)):
            return None
        tags = []
        for node, value in self._bdist_wheel_entries():
            if not self._always_reaches_setup(node):
                return None
            if isinstance(value, ast.Dict):
                tags += self._tags_of_options(value)
            elif isinstance(value, ast.ClassDef):
                tags += _tags_of_command(value)
            else:
                return None
        return tags[0] if len(set(tags)) == 1 else None

    def _bdist_wheel_entries(self) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Yield each table that has the key, as `options` and `cmdclass` do, with its value."""
        for node in self._nodes:
            if isinstance(node, ast.Dict):
                for key, value in zip(node.keys, node.values, strict=True):
                    if _text(key) == "bdist_wheel":
                        yield node, self._resolved(value)

    def _tags_of_options(self, options: ast.Dict) -> list[Tag | None]:
        values = dict(zip(map(_text, options.keys), options.values, strict=True))
        if "" in values:  # a key that is computed
            return [None]
        if "py_limited_api" not in values:
            return []
        python = _text(self._resolved(values["py_limited_api"]))
        return [(python, "abi3") if python else None]

    def _resolved(self, node: ast.AST) -> ast.AST:
        """Return what a name stands for, if it can stand for nothing else."""
        if not isinstance(node, ast.Name) or self._bindings[node.id] != 1:
            return node
        binding = next(other for other in self._nodes if _bound_name(other) == node.id)
        if not self._always_runs(binding):
            return node
        statement = self._parents[binding]
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            return binding
        is_mutable = isinstance(statement.value, ast.Dict)
        if is_mutable and self._uses(node.id) != [node]:
            return node
        return statement.value

    def _always_reaches_setup(self, table: ast.AST) -> bool:
        """Whether the table is passed on as it is written, directly or under a name."""
        if not self._always_runs(table):
            return False
        parent = self._parents[table]
        if isinstance(parent, ast.keyword):
            return _is_setup_call(self._parents[parent])
        if not isinstance(parent, ast.Assign | ast.AnnAssign):
            return False
        target = parent.targets[0] if isinstance(parent, ast.Assign) else parent.target
        if not isinstance(target, ast.Name) or self._bindings[target.id] != 1:
            return False
        return all(
            isinstance(self._parents[use], ast.keyword) and self._always_reaches_setup(use)
            for use in self._uses(target.id)
        )

    def _always_runs(self, node: ast.AST, callers: Sequence[str] = ()) -> bool:
        parent = self._parents.get(node)
        if parent is None:
            return True
        if isinstance(parent, ast.FunctionDef):
            # An earlier `return` may leave the rest of the function out.
            returns = [other for other in ast.walk(parent) if isinstance(other, ast.Return)]
            if parent.name in callers or any(other is not parent.body[-1] for other in returns):
                return False
            callers = (*callers, parent.name)
            return any(self._always_runs(use, callers) for use in self._uses(parent.name))
        is_main = isinstance(parent, ast.If) and ast.unparse(parent.test) == _IS_MAIN
        if isinstance(parent, _CONDITIONAL) and not is_main:
            return False
        return self._always_runs(parent, callers)

    def _uses(self, name: str) -> list[ast.Name]:
        return [
            node
            for node in self._nodes
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
        ]


def _tags_of_command(command: ast.ClassDef) -> list[Tag | None]:
    """Return the tag of a subclass of bdist_wheel, or nothing if it leaves the tag alone."""
    for method in command.body:
        if isinstance(method, ast.FunctionDef) and method.name == "get_tag":
            return [_returned_tag(method.body, {})]
    return [None] if "py_limited_api" in ast.unparse(command) else []


def _returned_tag(statements: Sequence[ast.stmt], known: dict[str, str]) -> Tag | None:
    """Follow the body of get_tag. `known` has the variables that hold a literal text."""
    for index, statement in enumerate(statements):
        match statement:
            case ast.Return(ast.Tuple(items) | ast.BinOp(ast.Tuple(items), ast.Add())):
                texts = [_text(item) or known.get(ast.unparse(item), "") for item in items[:2]]
                return (texts[0], texts[1]) if len(texts) == 2 and all(texts) else None
            case ast.Assign([target], value):
                known |= _assigned(target, value)
            case ast.If(test, body) if _IS_CPYTHON.fullmatch(ast.unparse(test)):
                return _returned_tag([*body, *statements[index + 1 :]], known)
            case ast.If(_, [ast.Raise()], []) | ast.Expr() | ast.Assert():
                pass
            case _:
                return None
    return None


def _assigned(target: ast.expr, value: ast.expr) -> dict[str, str]:
    """Return the text that each name gets, which is empty where it is not a literal."""
    if not isinstance(target, ast.Tuple):
        return {ast.unparse(target): _text(value)}
    names = list(map(ast.unparse, target.elts))
    if isinstance(value, ast.Tuple) and len(value.elts) == len(names):
        return dict(zip(names, map(_text, value.elts), strict=True))
    return dict.fromkeys(names, "")


def _sets_bdist_wheel_later(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and _text(node.slice) == "bdist_wheel"


def _is_setup_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup"


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.ClassDef(name) | ast.arg(name):
            return name
        case ast.alias(name, other_name):
            return other_name or name
    return None
