"""Libraries that a Python file may open, though no call shows their names."""

import ast
import re

from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.model import NO_NAMES, Names
from tfrepair.model.mentions import ANY_FOLDER, UNKNOWN_LIBRARY, Mentions
from tfrepair.packages.wheel.flow import Flow, identifier, literals

MAY_OPEN = re.compile(rb"(?:DLL|LoadLibrary|dlopen|load_(?:op_)?library)\(")
_OPENS = re.compile(r"DLL$|^LoadLibrary$|dlopen|^load_(?:op_)?library$")
_MAY_NAME = re.compile(rb"""\.(?:so|dylib)[\d.]*["']""")
_MAY_LIST = re.compile(rb"(?:listdir|scandir|iterdir|walk|glob)\(")
_ABOUT_LIBRARIES = re.compile(rb"""\.(?:so|dylib)\b|["']lib(?!s\b|rar|64)\w""")
_LISTS = {"listdir", "scandir", "iterdir", "walk"}
_GLOBS = {"glob", "iglob", "rglob"}
# Calls whose arguments become part of a path, or are only compared with one.
_TAKES_PARTS = {
    *("join", "joinpath", "with_name", "Path", "abspath", "realpath", "load_library"),
    *("resource_filename", "get_path_to_datafile", "startswith", "endswith", *_GLOBS),
}
_EVERY_LIBRARY = re.compile(r"\*(?:\.?so\S*|\.?\*)?")
_BARE = re.compile(r"[\w+-][\w.+*-]*")
_PREFIX = re.compile(r"lib(?!s$|rar|64$)[\w+-]+(?=$|\\?\.$|\.[*+])")


def unwritten_openings(member: str, flow: Flow) -> Mentions:
    """Return the bare names that it may open, and the ways in which it searches for libraries."""
    source = flow.source
    may_search = _MAY_LIST.search(source) and _ABOUT_LIBRARIES.search(source)
    if not (may_search or MAY_OPEN.search(source) or _MAY_NAME.search(source)):
        return Mentions()
    opens = [call for call in flow.calls_of(_OPENS) if call.args]
    given = [call.args[0] for call in opens if not identifier(call.func).startswith("load_")]
    bare = {text for name in given for text in flow.spellings(name) if _BARE.fullmatch(text)}
    if any("*" in flow.spellings(n) and not any(map(_is_path, flow.reaching(n))) for n in given):
        bare.add(UNKNOWN_LIBRARY)
    listed = NO_NAMES.union(*(_listed(member, flow, call) for call in flow.calls))
    patterns = NO_NAMES
    if not opens:  # another file may open what this one finds
        prefixes = filter(None, map(_PREFIX.match, literals(flow.nodes) if listed else ()))
        patterns = frozenset(f"{prefix[0]}*" for prefix in prefixes)
        listed = listed - {ANY_FOLDER} if may_search else NO_NAMES
    elif {node.value for node in flow.nodes if isinstance(node, ast.Expr)}.issuperset(opens):
        listed = NO_NAMES  # opening a library a second time does no harm; using it twice may
    return Mentions(assembled=frozenset(bare), listed=listed, patterns=patterns, loose=_loose(flow))


def _is_path(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=function):
            return identifier(function) in _TAKES_PARTS
        case ast.BinOp(op=ast.Div()):
            return True
        case ast.BinOp() | ast.JoinedStr():
            parts = list(ast.walk(node))
            return "/" in "".join(literals(parts)) or "sep" in map(identifier, parts)
    return identifier(node) in ("__file__", "__path__")


def _loose(flow: Flow) -> Names:
    """Return the bare names of libraries that the file is not seen to put in a path."""
    texts = {text for text in literals(flow.nodes) if LIBRARY_NAME.search(text)}
    if not (names := frozenset(filter(_BARE.fullmatch, texts))):
        return NO_NAMES
    paths = [node for node in flow.nodes if isinstance(node, ast.expr) and _is_path(node)]
    return names.difference(literals(flow.reaching(ast.List(paths))))


def _listed(member: str, flow: Flow, call: ast.Call) -> Names:
    """Return the last names of the folders in which a call may find every library."""
    if (function := identifier(call.func)) not in _LISTS | _GLOBS:
        return NO_NAMES
    parts = flow.reaching(call)
    steps = {step for text in literals(parts) for step in text.split("/")}
    patterns = [step for step in steps if "*" in step]
    if function in _GLOBS and not (patterns and all(map(_EVERY_LIBRARY.fullmatch, patterns))):
        return NO_NAMES
    folders = frozenset(step for step in steps if re.fullmatch(r"[\w.-]*\w", step))
    is_own = any(identifier(part) in ("__file__", "__path__") for part in parts)
    if function in ("walk", "rglob") or "**" in steps or not (folders or is_own):
        return frozenset([ANY_FOLDER])
    return folders or frozenset(member.split("/")[-2:-1])
