"""What the variables of a Python file may hold. It is read, and never run."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, product

from tfrepair.packages.python_imports import parse

_FIELD = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[sdi]")
_MOST = 64  # spellings of one expression


def literals(nodes: Iterable[ast.AST]) -> list[str]:
    """Return the strings among these nodes."""
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def identifier(node: ast.AST) -> str:
    """Return the name of a variable or an attribute, and nothing for any other node."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class Flow:
    """A variable stands for all that the file assigns to it, wherever that is.

    The file is parsed at the first question, which most files are never asked.
    """

    def __init__(self, source: bytes) -> None:
        self.source = source

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(tree)) if (tree := parse(self.source)) else []

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.nodes if isinstance(node, ast.Call)]

    @cached_property
    def _values(self) -> dict[str, list[ast.AST]]:
        values: dict[str, list[ast.AST]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Assign | ast.For | ast.comprehension):
                assigned = isinstance(node, ast.Assign)
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for target in (t for t in targets if isinstance(t, ast.Name)):
                    values[target.id].append(getattr(node, "value" if assigned else "iter"))
        return values

    def calls_of(self, function: re.Pattern[str]) -> list[ast.Call]:
        return [call for call in self.calls if function.search(identifier(call.func))]

    def reaching(self, start: ast.AST) -> list[ast.AST]:
        """Return the parts of an expression, and of the values of the variables in it."""
        found, pending, seen = [], [start], set()
        while pending:
            for node in ast.walk(pending.pop()):
                found.append(node)
                if isinstance(node, ast.Name) and node.id not in seen:
                    seen.add(node.id)
                    pending += self._values.get(node.id, ())
        return found

    def spellings(self, node: ast.AST, depth: int = 5) -> list[str]:
        """Return the strings that an expression may give, with `*` for each unknown part."""
        return list(islice(dict.fromkeys(self._spellings(node, depth - 1)), _MOST)) or ["*"]

    def _spellings(self, node: ast.AST, depth: int) -> Iterator[str]:
        parts: list[ast.expr] = []
        choices: list[ast.AST] = []
        match node if depth else None:
            case ast.Constant(value=str() as text):
                yield _FIELD.sub("*", text)
            case ast.JoinedStr(values=values):
                parts = values
            case ast.BinOp(op=ast.Add(), left=left, right=right):
                parts = [left, right]
            case ast.BinOp(op=ast.Mod(), left=inner) | ast.FormattedValue(value=inner):
                choices = [inner]
            case ast.Call(func=ast.Attribute(attr="format" | "encode", value=inner)):
                choices = [inner]
            case ast.IfExp(body=body, orelse=otherwise):
                choices = [body, otherwise]
            case ast.Tuple(elts=items) | ast.List(elts=items):
                choices = [*items]
            case ast.Name(id=name):
                choices = self._values.get(name, [])[:8]
        if parts:
            spelled = product(*(self.spellings(part, depth) for part in parts))
            yield from map("".join, islice(spelled, _MOST))
        for choice in choices:
            yield from self.spellings(choice, depth)
