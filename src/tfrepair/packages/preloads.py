"""Where Python source puts a library in the global scope. The source is read, and never run."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tfrepair.packages.conditions import identifier, truth
from tfrepair.packages.python_imports import parse
from tfrepair.support.patterns import regex

_OPENS = regex(r"DLL$|^LoadLibrary$|dlopen$|^load_library$|^load_shared", re.IGNORECASE)
_SETS_FLAGS = "setdlopenflags"
_FLAG, _FLAG_VALUE = "RTLD_GLOBAL", 0x100
_LEAVES = {ast.Name, ast.Constant, ast.Load, ast.Store, ast.alias}
_UNBINDING = {*_LEAVES, ast.Attribute, ast.Expr, ast.arg, ast.keyword}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Preload:
    """One place that asks for RTLD_GLOBAL."""

    file: str
    line: int
    certain: bool = False  # no condition that cannot be read stands before it
    at_top: bool = False  # importing its file runs it
    functions: frozenset[str] = frozenset()  # those of its file that run it
    texts: frozenset[str] = frozenset()  # the strings that reach the path of a dlopen
    calls: frozenset[str] = frozenset()  # other files' functions and names that reach it
    helper: str | None = None  # the function that is given the path, or that only sets the flag
    sets_flags: bool = False
    modules: frozenset[str] = frozenset()  # imported while `sys.setdlopenflags` has the flag
    lasting: bool = False  # that flag is never taken back


def may_preload(source: bytes) -> bool:
    """Return whether `preloads_in` is worth calling."""
    return b"RTLD_GLOBAL" in source or b"setdlopenflags" in source


def preloads_in(file: str, source: bytes) -> list[Preload]:
    return list(Source(file, tree).preloads()) if (tree := parse(source)) else []


def texts_for(source: bytes, names: frozenset[str]) -> frozenset[str]:
    """Return the strings that a file gives these names, or passes to a function of one of them."""
    if not (tree := parse(source)):
        return frozenset()
    parsed = Source("", tree)
    calls = [node for node in parsed.calls if identifier(node.func) in names]
    values = [value for name in names for value in parsed.values.get(name, ())]
    return _texts(list(parsed.reaching([*values, *(a for call in calls for a in call.args)])))


def imports_after(source: bytes, function: str) -> frozenset[str]:
    """Return what a file imports once it has called a function, or inside `with function():`."""
    if not (tree := parse(source)):
        return frozenset()
    parsed = Source("", tree)
    calls = (call for call in parsed.calls if identifier(call.func) == function)
    return frozenset().union(*map(parsed.imported_after, calls))


def _texts(nodes: list[ast.AST]) -> frozenset[str]:
    texts = (node.value for node in nodes if isinstance(node, ast.Constant))
    return frozenset(text for text in texts if isinstance(text, str) and " " not in text)


class Source:
    """A name stands for everything that the file assigns or passes to it, wherever that is."""

    def __init__(self, file: str, tree: ast.Module) -> None:
        self.file = file
        self.nodes: list[ast.AST] = [tree]
        self.parents: dict[ast.AST, ast.AST] = {}
        for node in self.nodes:
            for child in () if type(node) in _LEAVES else ast.iter_child_nodes(node):
                self.parents[child] = node
                self.nodes.append(child)
        self.calls = [node for node in self.nodes if type(node) is ast.Call]
        self.calls_of: dict[str, list[ast.Call]] = defaultdict(list)
        for call in self.calls:
            self.calls_of[identifier(call.func)].append(call)

    @cached_property
    def locals(self) -> dict[ast.AST | None, set[str]]:
        found: dict[ast.AST | None, set[str]] = defaultdict(set)
        for node in self.nodes:
            if type(node) is ast.arg:
                found[self._function_of(node)].add(node.arg)
            elif type(node) is ast.Name and type(node.ctx) is ast.Store:
                found[self._function_of(node)].add(node.id)
        for node in self.nodes:
            if type(node) is ast.Global:
                found[self._function_of(node)].difference_update(node.names)
        return found

    @cached_property
    def values(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = defaultdict(list)
        for node in (node for node in self.nodes if type(node) not in _UNBINDING):
            if isinstance(node, _SCOPES):
                found.setdefault(node.name, [])
            bound = self._parameters(node) if isinstance(node, _SCOPES) else self._assigned(node)
            for name, value in bound:
                found[name].append(value)
        return found

    def _variable(self, node: ast.AST) -> str:
        """Return the key of what a node names: for a local variable, with its function's line."""
        if isinstance(node, ast.Name):
            for function, _ in self._ancestors(node):
                if isinstance(function, _SCOPES) and node.id in self.locals[function]:
                    return f"{function.lineno}.{node.id}"
        return identifier(node)

    def _assigned(self, node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
        targets: list[ast.expr] = []
        value: ast.AST | None = None
        if isinstance(node, ast.Assign):
            targets, value = node.targets, node.value
        elif isinstance(node, ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            targets, value = [node.target], node.value
        elif isinstance(node, ast.For | ast.comprehension):
            targets, value = [node.target], node.iter
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr in ("append", "extend", "add") and node.args:
                targets, value = [node.func.value], node.args[0]
        elif isinstance(node, ast.Return | ast.Yield) and node.value:
            if function := self._function_of(node):
                yield function.name, node.value
        if value:
            parts = (part for target in targets for part in getattr(target, "elts", [target]))
            yield from ((self._variable(part), value) for part in parts)

    def _parameters(
        self, function: ast.FunctionDef | ast.AsyncFunctionDef
    ) -> Iterator[tuple[str, ast.AST]]:
        names = [parameter.arg for parameter in function.args.args if parameter.arg != "self"]
        for name, default in zip(names[::-1], function.args.defaults[::-1], strict=False):
            yield f"{function.lineno}.{name}", default
        for call in self.calls_of[function.name]:
            for name, argument in zip(names, call.args, strict=False):
                yield f"{function.lineno}.{name}", argument
            for keyword in call.keywords:
                yield f"{function.lineno}.{keyword.arg}", keyword.value

    def reaching(self, starts: list[ast.AST]) -> Iterator[ast.AST]:
        """Yield the parts of these expressions, and of the values of the names in them."""
        pending, seen = list(starts), {""}
        while pending:
            for node in ast.walk(pending.pop()):
                yield node
                if (name := self._variable(node)) not in seen:
                    seen.add(name)
                    pending += self.values.get(name, ())

    def preloads(self) -> Iterator[Preload]:
        for call in self.calls:
            name = identifier(call.func)
            arguments: list[ast.AST] = [*call.args, *(keyword.value for keyword in call.keywords)]
            if name == _SETS_FLAGS and self._is_global(arguments):
                yield from filter(None, [self._placed(call, self._imports(call))])
            elif _OPENS.search(name) and len(arguments) > 1 and self._is_global(arguments[1:]):
                yield from filter(None, [self._placed(call, self._opening(call, arguments))])

    def _is_global(self, arguments: list[ast.AST]) -> bool:
        return any(
            identifier(node) == _FLAG or getattr(node, "value", None) in (_FLAG, _FLAG_VALUE)
            for node in self.reaching(arguments)
        )

    def _ancestors(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Yield each enclosing node, and its child on the way."""
        while node in self.parents:
            yield self.parents[node], node
            node = self.parents[node]

    def _placed(self, call: ast.Call, preload: Preload) -> Preload | None:
        """Return it with what leads to the call; None if nothing does on Linux by default."""
        if (runs := self._runs(call)) is False:
            return None
        function = self._function_of(call)
        at_top, functions = self.callers(function.name) if function else (True, frozenset())
        named = functions.union([function.name] if function else ())
        return replace(preload, certain=bool(runs), at_top=at_top, functions=named)

    def callers(self, function: str) -> tuple[bool, frozenset[str]]:
        """Return whether importing the file plainly calls a function, and which of its own do.

        A function that is only named counts as called, as from a table.
        """
        at_top, order = False, [function]
        for name in order:
            for node in self._uses.get(name, ()):
                if self._runs(node):
                    caller = self._function_of(node)
                    at_top |= caller is None and node is getattr(self.parents[node], "func", None)
                    order += [caller.name] if caller and caller.name not in order else []
        return at_top, frozenset(order[1:])

    @cached_property
    def _uses(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                found[identifier(node)].append(node)
        return found

    def _runs(self, node: ast.AST, *, past_returns: bool = True) -> bool | None:
        """Return whether it runs whenever its function or file does; None if that is unknown."""
        answers: set[bool | None] = set()
        for parent, child in self._ancestors(node):
            if isinstance(parent, ast.If | ast.IfExp | ast.While) and child is not parent.test:
                holds = truth(parent.test, self._values_of)
                in_body = (
                    child in parent.body if isinstance(parent.body, list) else child is parent.body
                )
                answers.add(None if holds is None else holds == in_body)
            elif isinstance(parent, ast.ExceptHandler | ast.Lambda | ast.match_case):
                answers.add(None)
            elif isinstance(parent, _SCOPES):
                line = getattr(node, "lineno", 0) * past_returns
                returns = (n for n in ast.walk(parent) if isinstance(n, ast.Return))
                for earlier in (n for n in returns if (n.end_lineno or 0) < line):
                    if self._function_of(earlier) is parent:
                        leaves = self._runs(earlier, past_returns=False)
                        answers.add(True if leaves is False else None)
                break
        return False if False in answers else None if None in answers else True

    def _values_of(self, name: ast.Name) -> list[ast.AST]:
        """A variable of the module has its first value, until one of its functions has run."""
        values = self.values.get(variable := self._variable(name), [])
        first = [value for value in values if not self._function_of(value)]
        return first if first and variable == name.id else values

    def _opening(self, call: ast.Call, arguments: list[ast.AST]) -> Preload:
        parts = list(self.reaching(arguments[:1]))
        names = {identifier(part) for part in parts} - {""}
        function, helper = self._function_of(call), None
        if function and names.intersection(p.arg for p in function.args.args if p.arg != "self"):
            helper = function.name
        called = {identifier(part.func) for part in parts if isinstance(part, ast.Call)}
        constants = {name for name in names if name.isupper()}
        outside = frozenset((called | constants) - self.values.keys())
        return Preload(self.file, call.lineno, texts=_texts(parts), calls=outside, helper=helper)

    def _imports(self, call: ast.Call) -> Preload:
        function, modules = self._function_of(call), self.imported_after(call)
        return Preload(
            *(self.file, call.lineno),
            helper=function.name if function and not modules else None,
            sets_flags=True,
            modules=modules,
            lasting=not function and not self._resets(call),
        )

    def _function_of(self, node: ast.AST) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        return next((p for p, _ in self._ancestors(node) if isinstance(p, _SCOPES)), None)

    def _resets(self, call: ast.Call) -> list[int]:
        later = (other for other in self.calls if other.lineno > call.lineno)
        return [other.lineno for other in later if identifier(other.func) == _SETS_FLAGS]

    def imported_after(self, call: ast.Call) -> frozenset[str]:
        """Return what is imported from a call until its block ends or the flags change."""
        item = self.parents[call]
        block = self.parents[item] if isinstance(item, ast.withitem) else self._function_of(call)
        last = min(self._resets(call), default=1 << 30)
        nodes = ast.walk(block) if block else self.nodes
        chosen = (node for node in nodes if call.lineno <= getattr(node, "lineno", -1) < last)
        return frozenset(name for node in chosen for name in _imported(node))


def _imported(node: ast.AST) -> list[str]:
    """Return the dotted names that a statement may import. A relative one starts with a dot."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        start = "." * bool(node.level) + (node.module or "")
        return [start, *(f"{start.rstrip('.')}.{alias.name}" for alias in node.names)]
    if isinstance(node, ast.Call) and identifier(node.func) in ("import_module", "__import__"):
        return list(_texts(list(node.args[:1])))
    return []
