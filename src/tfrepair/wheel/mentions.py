"""Finding the symbols and libraries that a wheel's Python files and cffi declarations name."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator

from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.model import NO_NAMES, Names
from tfrepair.model.mentions import UNKNOWN_LIBRARY, Mentions

PYTHON_FILES = (".py", ".pyw", ".pyc", ".pth")
_SHEBANG = re.compile(rb"#![^\n]{0,255}python")
_WORD = re.compile(rb"\w+")
# cffi's generated modules write a name straight after an escape: b'\x00\x00\x03\x23crc32'.
_AFTER_ESCAPE = re.compile(rb"\\(?:x[0-9a-fA-F]{2}|[nrt0])(\w+)")
# marshal's short strings: a type, with or without its reference flag, and then a length.
_MARSHALLED = re.compile(rb"[zZ\xfa\xda](?=(.)(\w{1,255}))", re.DOTALL)
_BARE_OPEN = re.compile(rb"""(?:DLL|LoadLibrary|dlopen)\(\s*[bru]?["']([\w.+-]+)["']\s*[,)]""")
_VARIABLE_OPEN = re.compile(rb"(?:DLL|LoadLibrary|dlopen)\(\s*(?:\w+\.)*(\w+)\s*[,)]")
# An assignment, a default argument or a loop, whose values are literals.
_ASSIGNMENT = re.compile(
    rb"""\b(\w+)(?:: ?\w+)?(?: ?= ?| in )[(\[]?((?:\s*b?["'][\w.+-]+["'](?:,| if .+ else)?)+)"""
)
_BARE_LIBRARY = re.compile(rb"[\w.+-]+\.(?:so|dylib)[\d.]*")
_PATTERN = re.compile(rb"""["'/]([A-Za-z_][\w.+-]*\*[\w.+*-]*)["']""")
_GLOBAL = "RTLD_GLOBAL"
_OPENS = re.compile(r"DLL$|^LoadLibrary$|dlopen|^load_library$")
_COPIES = re.compile(r"^copy(?:2|file)?$")


def is_python(member: str, head: bytes) -> bool:
    """Return whether it is a module, or a script that starts with these bytes."""
    return member.endswith(PYTHON_FILES) or bool(_SHEBANG.match(head))


def words_in(data: bytes) -> Names:
    """Return the words of a text."""
    return frozenset(map(bytes.decode, {*_WORD.findall(data), *_AFTER_ESCAPE.findall(data)}))


def mentions_in(member: str, data: bytes) -> Mentions:
    """Return what a Python file mentions. It is read, and never run."""
    words = words_in(data)
    if member.endswith(".pyc"):
        words |= {text[: size[0]].decode() for size, text in _MARSHALLED.findall(data)}
    searched = frozenset(map(bytes.decode, _BARE_OPEN.findall(data)))
    assignments = _ASSIGNMENT.findall(data) if b".so" in data or b".dylib" in data else ()
    return Mentions(
        words,
        searched,
        _preloaded(data) if _GLOBAL in words else NO_NAMES,
        frozenset(map(bytes.decode, _VARIABLE_OPEN.findall(data))),
        frozenset(
            (variable.decode(), name.decode())
            for variable, values in assignments
            for name in _BARE_LIBRARY.findall(values)
        ),
        frozenset(map(bytes.decode, _PATTERN.findall(data) if b"glob" in data else ())),
        _copied(data) if "shutil" in words and "so" in words and b"copy" in data else NO_NAMES,
    )


def _preloaded(source: bytes) -> Names:
    """Return the file names that reach a call together with RTLD_GLOBAL."""
    if not (nodes := _nodes(source)):
        return frozenset([UNKNOWN_LIBRARY])
    found: set[str] = set()
    for parts in _calls(nodes, _OPENS):
        if any(_identifier(part) == _GLOBAL for part in parts):
            found |= _libraries(parts) or {UNKNOWN_LIBRARY}
    # The flag may also reach a call through a parameter, or through another module.
    flagged = any(_identifier(node) == _GLOBAL for node in nodes)
    return frozenset(found or [UNKNOWN_LIBRARY] * flagged)


def _copied(source: bytes) -> Names:
    return NO_NAMES.union(*map(_libraries, _calls(_nodes(source), _COPIES)))


def _nodes(source: bytes) -> list[ast.AST]:
    """Return none for what cannot be parsed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _libraries(parts: list[ast.AST]) -> set[str]:
    texts = (part.value for part in parts if isinstance(part, ast.Constant))
    return {t.rpartition("/")[2] for t in texts if isinstance(t, str) and LIBRARY_NAME.search(t)}


def _calls(nodes: list[ast.AST], function: re.Pattern[str]) -> Iterator[list[ast.AST]]:
    """Yield all that reaches each call of such a function."""
    values: dict[str, list[ast.AST]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Assign | ast.For | ast.comprehension):
            assigned = isinstance(node, ast.Assign)
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in (t for t in targets if isinstance(t, ast.Name)):
                values[target.id].append(getattr(node, "value" if assigned else "iter"))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if function.search(_identifier(call.func)):
            yield list(_reaching(call, values))


def _identifier(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _reaching(call: ast.Call, values: dict[str, list[ast.AST]]) -> Iterator[ast.AST]:
    """Yield the parts of a call, and of all that the file assigns to the variables in it."""
    pending: list[ast.AST] = [call]
    seen = set()
    while pending:
        for node in ast.walk(pending.pop()):
            yield node
            if isinstance(node, ast.Name) and node.id not in seen:
                seen.add(node.id)
                pending += values.get(node.id, ())
