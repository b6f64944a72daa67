"""Finding the symbols and libraries that a wheel's Python files and cffi declarations name."""

import ast
import re

from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.model import NO_NAMES, Names
from tfrepair.model.mentions import UNKNOWN_LIBRARY, Mentions
from tfrepair.packages.wheel.flow import Flow, identifier, literals
from tfrepair.packages.wheel.openings import unwritten_openings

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
_COPIES = re.compile(r"^(?:copy(?:2|file)?|(?:sym|hard)?link(?:_to)?)$")
_MAY_COPY = re.compile(rb"shutil|symlink|hardlink|os\.link")


def is_python(member: str, head: bytes) -> bool:
    """Return whether it is a module, or a script that starts with these bytes."""
    return member.endswith(PYTHON_FILES) or bool(_SHEBANG.match(head))


def words_in(data: bytes) -> Names:
    """Return the words of a text."""
    return frozenset(map(bytes.decode, {*_WORD.findall(data), *_AFTER_ESCAPE.findall(data)}))


def mentions_in(member: str, data: bytes) -> Mentions:
    """Return what a Python file mentions. It is read, and never run."""
    words, flow = words_in(data), Flow(data)
    if member.endswith(".pyc"):
        words |= {text[: size[0]].decode() for size, text in _MARSHALLED.findall(data)}
    searched = frozenset(map(bytes.decode, _BARE_OPEN.findall(data)))
    assignments = _ASSIGNMENT.findall(data) if b".so" in data or b".dylib" in data else ()
    written = Mentions(
        words,
        searched,
        _preloaded(flow) if _GLOBAL in words else NO_NAMES,
        frozenset(map(bytes.decode, _VARIABLE_OPEN.findall(data))),
        frozenset(
            (variable.decode(), name.decode())
            for variable, values in assignments
            for name in _BARE_LIBRARY.findall(values)
        ),
        frozenset(map(bytes.decode, _PATTERN.findall(data) if b"glob" in data else ())),
        _copied(flow) if b".so" in data and _MAY_COPY.search(data) else NO_NAMES,
    )
    return Mentions.of_all([written, unwritten_openings(member, flow)])


def _preloaded(flow: Flow) -> Names:
    """Return the file names that reach a call together with RTLD_GLOBAL."""
    if not flow.nodes:
        return frozenset([UNKNOWN_LIBRARY])
    found: set[str] = set()
    for parts in map(flow.reaching, flow.calls_of(_OPENS)):
        if any(identifier(part) == _GLOBAL for part in parts):
            found |= _libraries(parts) or {UNKNOWN_LIBRARY}
    # The flag may also reach a call through a parameter, or through another module.
    flagged = any(identifier(node) == _GLOBAL for node in flow.nodes)
    return frozenset(found or [UNKNOWN_LIBRARY] * flagged)


def _copied(flow: Flow) -> Names:
    return NO_NAMES.union(*(_libraries(flow.reaching(call)) for call in flow.calls_of(_COPIES)))


def _libraries(parts: list[ast.AST]) -> set[str]:
    return {text.rpartition("/")[2] for text in literals(parts) if LIBRARY_NAME.search(text)}
