"""What a Python file imports as it is itself imported. The source is read, and never run."""

import ast
import warnings
from collections.abc import Iterable, Iterator


def parse(source: bytes) -> ast.Module | None:
    """Return None for a file that this Python cannot read."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def always_imported(member: str, source: bytes) -> list[str]:
    """Return the absolute names that this file imports, in order. Not all are modules."""
    found: list[str] = []
    tree = parse(source)
    for node in _run(tree.body if tree else ()):
        if isinstance(node, ast.Import):
            found.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = member.split("/")[: -node.level] if node.level else []
            start = [*parents, *filter(None, [node.module])]
            found.extend(".".join([*start, alias.name]) for alias in node.names)
    return found


def _run(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield those that need no condition. SWIG's test of `__package__` holds inside a package."""
    for node in statements:
        yield node
        is_swig = isinstance(node, ast.If) and "__package__" in ast.unparse(node.test)
        if isinstance(node, ast.Try | ast.With) or is_swig:
            yield from _run(getattr(node, "body", ()))
