"""Adds a statement to the start of a Python file in a wheel."""

import ast
import codecs
from collections.abc import Sequence


def with_first_statement(source: bytes, line: bytes) -> bytes | None:
    """Return `source` with `line` as early as it may be, or None if this Python cannot parse it."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    bom = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    text = source.removeprefix(bom).removesuffix(b"\n") + b"\n"
    lines = text.splitlines(keepends=True)
    lines.insert(_length_of_preamble(tree, lines), line)
    return bom + b"".join(lines)


def _length_of_preamble(tree: ast.Module, lines: Sequence[bytes]) -> int:
    """Count the lines that must stay first: comments, the docstring and `__future__` imports."""
    statements = []
    if ast.get_docstring(tree) is not None:
        statements.append(tree.body[0])
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            statements.append(node)
    if statements:
        return statements[-1].end_lineno or 0
    for number, text in enumerate(lines):
        if not text.startswith(b"#"):
            return number
    return len(lines)
