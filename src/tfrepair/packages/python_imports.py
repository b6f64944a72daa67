"""What a Python file imports as it is itself imported. The source is read, and never run."""

import ast
import warnings
from collections.abc import Iterable, Iterator

from tfrepair.support.patterns import regex

# A line that may start a statement which `_run` follows to an import, and one that starts none.
_MAY_IMPORT = regex(rb"\n(?:try|with|if(?! __name__ == .__main__.:)|import|\S.*import)")
_DEFINITION = regex(rb"\n(?:def |class |@)")
_IMPORT = regex(
    rb"from[ \t]+(\w*)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+)"
    rb"""|import(?:_module|__)\(\s*f?["'](\w+)"""
)


def parse(source: bytes) -> ast.Module | None:
    """Return None for a file that this Python cannot read."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def ever_imported(source: bytes) -> set[str]:
    """Return the top-level names that any part of this file may import."""
    names = (name for found in _IMPORT.findall(source) for name in b"".join(found).split(b","))
    return {word.partition(b".")[0].decode() for name in names for word in name.split()[:1]}


def always_imported(member: str, source: bytes, *, needed: bool = False) -> list[str]:
    """Return the absolute names that this file imports, in order. Not all are modules.

    With `needed`, only those whose failure it does not get over.
    """
    found: list[str] = []
    tree = parse(_head(source)) or parse(source)
    for node in _run(tree.body if tree else (), needed):
        if isinstance(node, ast.Import):
            found.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = member.split("/")[: -node.level] if node.level else []
            start = [*parents, *filter(None, [node.module])]
            found.extend(".".join([*start, alias.name]) for alias in node.names)
    return found


def _head(source: bytes) -> bytes:
    """Leave out the definitions that end a file. A cut inside a string or statement won't parse."""
    last = max((match.end() for match in _MAY_IMPORT.finditer(source)), default=0)
    rest = _DEFINITION.search(source, last)
    return source[: rest.start() + 1] if rest else source


def _run(statements: Iterable[ast.stmt], needed: bool) -> Iterator[ast.stmt]:
    """Yield those that need no condition. SWIG's test of `__package__` holds inside a package."""
    for node in statements:
        yield node
        is_swig = isinstance(node, ast.If) and "__package__" in ast.unparse(node.test)
        if (isinstance(node, ast.Try | ast.With) or is_swig) and not (needed and _forgives(node)):
            yield from _run(getattr(node, "body", ()), needed)


def _forgives(node: ast.stmt) -> bool:
    """A `with` may suppress an error too."""
    handlers = node.handlers if isinstance(node, ast.Try) else ()
    return isinstance(node, ast.With) or any(
        not isinstance(h.body[-1], ast.Raise) for h in handlers
    )
