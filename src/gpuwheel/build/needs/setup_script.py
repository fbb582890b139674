"""Follows a setup.py from its statements back to the values that they are sure to use."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.build.needs.branches import Truth, all_of, any_of, in_a_cuda_build, negated
from gpuwheel.build.needs.uses import SOURCE_SUFFIXES, Uses
from gpuwheel.sources.files import SourceFiles
from gpuwheel.sources.project import text_of

_PROBE = re.compile(r"(?i)\b_*(?:has|have|try|check|find)_")
_OFF = ("0", "", "FALSE", "False", "false", "OFF", "off", None, False)


class SetupReader:
    """Reads one setup.py. A list or a function counts only if code that is reached names it."""

    def __init__(self, files: SourceFiles, folder: Path, uses: Uses) -> None:
        self._files = files
        self._folder = folder
        self._uses = uses
        self._definitions: dict[str, list[ast.AST]] = defaultdict(list)
        self._visited: set[tuple[ast.AST, bool]] = set()

    def read(self) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # Python warns of invalid escapes.
                tree = ast.parse(text_of(self._folder / "setup.py"))
            self._run(tree.body)
        except (SyntaxError, ValueError, RecursionError):
            pass  # The script may be for a later Python than this one.

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for number, statement in enumerate(statements):
            match statement:
                case ast.If(test, body, orelse):
                    condition = _truth_of(test)
                    if condition is None:
                        self._forget(statement)
                        taken: list[ast.stmt] = [statement]
                    else:
                        taken = body if condition else orelse
                        self._run(taken)
                    if _may_leave(taken):
                        self._forget(ast.Module(list(statements[number + 1 :]), []))
                        return
                case ast.With(body=body) | ast.For(body=body):
                    self._run(body)
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    self._definitions[name] = [statement]
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    if value:
                        self._assign(name, value)
                case (
                    ast.AugAssign(ast.Name(name), _, value)
                    | ast.Assign([ast.Subscript(ast.Name(name))], value)
                    | ast.Expr(
                        ast.Call(ast.Attribute(ast.Name(name), "append" | "extend"), [value])
                    )
                ):
                    self._definitions[name].append(value)
                case ast.Expr() | ast.Assign() | ast.AugAssign() | ast.Return():
                    self._use(statement, are_libraries=_sets_libraries(statement))
                case _:
                    self._forget(statement)
                    if _may_leave([statement]):
                        return

    def _assign(self, name: str, value: ast.expr) -> None:
        is_extended = any(getattr(node, "id", None) == name for node in ast.walk(value))
        if not is_extended:
            self._definitions[name] = []
        self._definitions[name].append(value)

    def _forget(self, statement: ast.AST) -> None:
        """Forget the variables that a statement may or may not replace."""
        for node in ast.walk(statement):
            match node:
                case ast.Assign([ast.Name(name)]):
                    self._definitions[name] = []

    def _use(self, node: ast.AST, *, are_libraries: bool) -> None:
        """Take note of the strings that `node` is made of."""
        if (node, are_libraries) in self._visited:
            return
        self._visited.add((node, are_libraries))
        children: Sequence[ast.AST] = ()
        match node:
            case ast.Constant(str(text)):
                self._note(text, is_library=are_libraries)
            case ast.Name(name):
                children = list(self._definitions[name])
            case ast.FunctionDef(body=body):
                self._run(body)
            case ast.ClassDef(body=children):
                pass
            case ast.keyword("package_data" | "data_files" | "depends"):
                pass  # These files are not compiled.
            case ast.keyword("libraries", value):
                self._use(value, are_libraries=True)
            case ast.IfExp(test, body, orelse):
                children = {True: [body], False: [orelse], None: []}[_truth_of(test)]
            case ast.Call(function, _, keywords) if _PROBE.search(ast.unparse(function)) or any(
                keyword.arg == "optional" for keyword in keywords
            ):
                pass
            case ast.comprehension(ifs=[_, *_]):
                pass  # It may leave anything out.
            case _:
                children = list(ast.iter_child_nodes(node))
        for child in children:
            self._use(child, are_libraries=are_libraries)

    def _note(self, text: str, *, is_library: bool) -> None:
        if is_library:
            self._uses.links.add(text)
        self._uses.links.update(re.findall(r"(?:^|\s)-l([\w-]+)", text))
        if not text.endswith(SOURCE_SUFFIXES):
            return
        if "*" in text:
            self._uses.sources.update(self._files.matching(self._folder, text))
            return
        found = self._files.ending_with(text)  # Its folder is often joined to it later.
        if len(found) == 1:
            self._uses.sources.add(found[0])


def _may_leave(statements: Sequence[ast.stmt]) -> bool:
    """Whether the statements may skip those that follow them."""
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Return | ast.Continue | ast.Break):
                return True
    return False


def _sets_libraries(statement: ast.stmt) -> bool:
    """Whether a statement is like `extension.libraries += [...]`."""
    return any(getattr(node, "attr", None) == "libraries" for node in ast.walk(statement))


def _truth_of(test: ast.expr) -> Truth:
    match test:
        case ast.BoolOp(ast.And(), values):
            return all_of(map(_truth_of, values))
        case ast.BoolOp(ast.Or(), values):
            return any_of(map(_truth_of, values))
        case ast.UnaryOp(ast.Not(), operand):
            return negated(_truth_of(operand))
        case ast.Compare(ast.Name("__name__"), [ast.Eq()]):
            return True
        case ast.Compare(left, [ast.In()], [ast.Attribute(_, "environ")]):
            return _truth_of(left)
        case ast.Compare(left, [ast.Eq() | ast.Is() as operator], [ast.Constant(value)]) | (
            ast.Compare(left, [ast.NotEq() | ast.IsNot() as operator], [ast.Constant(value)])
        ):
            asks_if_off = (value in _OFF) == isinstance(operator, ast.Eq | ast.Is)
            return negated(_truth_of(left)) if asks_if_off else _truth_of(left)
        case ast.Call(ast.Attribute(ast.Attribute(_, "cuda"), "is_available")):
            return True
        case ast.Call(ast.Attribute(_, "get" | "getenv"), [name, *_]):
            return _truth_of(name)
        case ast.Name(name) | ast.Attribute(_, name) | ast.Constant(str(name)):
            return in_a_cuda_build(name)
    return None
