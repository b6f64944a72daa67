"""Libraries that a Python file opens without writing out their names. It is read, and never run."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, product

from tfrepair.model import NO_NAMES, Names
from tfrepair.model.mentions import ANY_FOLDER
from tfrepair.wheel.imports import parse

_OPENS = re.compile(r"DLL$|^LoadLibrary$|dlopen|^load_(?:op_)?library$")
_MAY_OPEN = re.compile(rb"(?:DLL|LoadLibrary|dlopen|load_(?:op_)?library)\(")
_LISTS = {"listdir", "scandir", "iterdir", "walk"}
_GLOBS = {"glob", "iglob", "rglob"}
_EVERY_LIBRARY = re.compile(r"\*(?:\.?so\S*|\.?\*)?")
_FIELD = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[sdi]")
_BARE = re.compile(r"[\w+-][\w.+*-]*")
_MOST = 64  # spellings of one expression


def identifier(node: ast.AST) -> str:
    """Return the name of a variable or an attribute, and nothing for any other node."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class Flow:
    """A variable stands for all that the file assigns to it, wherever that is."""

    def __init__(self, source: bytes) -> None:
        self.nodes = list(ast.walk(tree)) if (tree := parse(source)) else []
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self._values: dict[str, list[ast.AST]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Assign | ast.For | ast.comprehension):
                assigned = isinstance(node, ast.Assign)
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for target in (t for t in targets if isinstance(t, ast.Name)):
                    self._values[target.id].append(getattr(node, "value" if assigned else "iter"))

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


def unwritten_openings(member: str, source: bytes) -> tuple[Names, Names]:
    """Return globs for the bare names that it puts together, and folders whose files it opens."""
    if not _MAY_OPEN.search(source):
        return NO_NAMES, NO_NAMES
    flow = Flow(source)
    opens = [call for call in flow.calls_of(_OPENS) if call.args]
    searches = (call for call in opens if not identifier(call.func).startswith("load_"))
    texts = (text for call in searches for text in flow.spellings(call.args[0]))
    bare = frozenset(text for text in texts if _BARE.fullmatch(text))
    # Opening a library a second time does no harm. Doing something with it twice may.
    dropped = {node.value for node in flow.nodes if isinstance(node, ast.Expr)}
    calls = () if dropped.issuperset(opens) else flow.calls
    return bare, NO_NAMES.union(*(_listed(member, flow, call) for call in calls))


def _listed(member: str, flow: Flow, call: ast.Call) -> Names:
    """Return the last names of the folders in which a call may find every library."""
    if (function := identifier(call.func)) not in _LISTS | _GLOBS:
        return NO_NAMES
    parts = flow.reaching(call)
    texts = [p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)]
    steps = {step for text in texts for step in text.split("/")}
    patterns = [step for step in steps if "*" in step]
    if function in _GLOBS and not (patterns and all(map(_EVERY_LIBRARY.fullmatch, patterns))):
        return NO_NAMES
    folders = frozenset(step for step in steps if re.fullmatch(r"[\w.-]*\w", step))
    is_own = any(identifier(part) in ("__file__", "__path__") for part in parts)
    if function in ("walk", "rglob") or "**" in steps or not (folders or is_own):
        return frozenset([ANY_FOLDER])
    return folders or frozenset(member.split("/")[-2:-1])
