"""Whether a condition in a package's Python holds on Linux, by default. None if unknown."""

import ast
import os
from collections.abc import Callable, Sequence

from tfrepair.support.patterns import regex

Values = Callable[[ast.Name], Sequence[ast.AST]]

_SYSTEM = {"platform": "linux", "system": "Linux", "name": "posix", "__name__": "package"}
# A test of the file that is about to be opened. The package was installed whole.
_OF_A_FILE = regex(r"exists|is_?(?:file|dir)|endswith|(?:full|fn)?match|search|hasattr")
_UNKNOWN = object()


def identifier(node: ast.AST) -> str:
    """Return the name of a variable or an attribute, and nothing for any other node."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def truth(test: ast.AST, values: Values) -> bool | None:
    """`values` gives what a variable may hold."""
    value = _value(test, values, 5)
    return None if value is _UNKNOWN else bool(value)


def _value(node: ast.AST, values: Values, depth: int) -> object:
    def of(part: ast.AST) -> object:
        return _value(part, values, depth - 1)

    match node if depth else None:
        case ast.Constant(value=value):
            return value
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
            return _UNKNOWN if _UNKNOWN in (items := [*map(of, parts)]) else items
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _UNKNOWN if (inner := of(operand)) is _UNKNOWN else not inner
        case ast.BoolOp(op=operator, values=parts):
            known = [bool(each) for each in map(of, parts) if each is not _UNKNOWN]
            decisive = isinstance(operator, ast.Or)
            return (
                decisive
                if decisive in known
                else _UNKNOWN
                if len(known) < len(parts)
                else not decisive
            )
        case ast.Compare(left=left, ops=[operator], comparators=[right]):
            return _compared(of(left), operator, of(right))
        case ast.Attribute(attr="environ"):
            return os.environ
        case ast.Attribute(value=ast.Name(id="sys" | "os"), attr="platform" | "name" as name):
            return _SYSTEM[name]
        case ast.Name(id="__name__"):
            return _SYSTEM["__name__"]
        case ast.Name() as name:
            found = [each for each in map(of, values(name)) if each is not None]
            return (
                found[0]
                if found and all(each == found[0] for each in found)
                else _UNKNOWN
                if found or not values(name)
                else None
            )
        case ast.Call(func=function, args=arguments):
            subject = of(function.value) if isinstance(function, ast.Attribute) else _UNKNOWN
            return _called(identifier(function), subject, [*map(of, arguments)])
    return _UNKNOWN


def _compared(left: object, operator: ast.cmpop, right: object) -> object:
    if _UNKNOWN in (left, right):
        return _UNKNOWN
    is_negated = isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn)
    if isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
        return (left == right) != is_negated
    if isinstance(operator, ast.In | ast.NotIn) and isinstance(left, str):
        if isinstance(right, str | list) or right is os.environ:
            return (left in right) != is_negated
    return _UNKNOWN


def _called(function: str, subject: object, arguments: list[object]) -> object:
    first = arguments[0] if arguments else None
    if function == "getenv" or (function == "get" and subject is os.environ):
        default = arguments[1] if len(arguments) > 1 else None
        return os.environ.get(first, default) if isinstance(first, str) else _UNKNOWN
    if function == "system" and not arguments:
        return _SYSTEM[function]
    if isinstance(subject, str):
        if function in ("startswith", "endswith") and isinstance(first, str):
            return getattr(subject, function)(first)
        return subject.lower() if function == "lower" else _UNKNOWN
    if function in ("int", "bool") and first is not _UNKNOWN:
        return bool(first) and (function == "bool" or first != "0")
    if isinstance(first, str) and first.startswith("/"):  # no file of the package
        return _UNKNOWN
    return True if _OF_A_FILE.fullmatch(function) else _UNKNOWN
