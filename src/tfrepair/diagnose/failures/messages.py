"""What an error's text says: the complaints of loaders and runtimes, and Python's traceback."""

import re
from typing import Literal, NamedTuple

from tfrepair.model.run import PythonLine
from tfrepair.support.patterns import regex

Kind = Literal[
    "library",
    "symbol",
    "version",
    "file",
    "module",
    "tls",
    "openmp",
    "plugin",
    "numpy",
    "registered",
    "twice",
]


class Complaint(NamedTuple):
    kind: Kind
    text: str
    name: str = ""  # of what is missing, or is there twice
    user: str = ""  # the file that cannot be loaded
    provider: str = ""  # the file that lacks something
    version: str = ""


class Raised(NamedTuple):
    """A Python exception."""

    type: str
    message: str
    statement: str  # that raised it, if the traceback shows that
    text: str  # the whole chain
    said: str  # the part of that which is not other output
    before: str  # what was printed ahead of it

    @property
    def is_mistake(self) -> bool:
        """Whether a mistake in Python raises it, and native code that went wrong hardly does."""
        return self.type in _MISTAKES


_MISTAKES = (
    *("NameError", "UnboundLocalError", "SyntaxError", "IndentationError", "ZeroDivisionError"),
    *("KeyError", "IndexError", "TypeError", "AttributeError", "ModuleNotFoundError"),
    *("FileNotFoundError", "PermissionError", "KeyboardInterrupt", "NotImplementedError"),
)
_FILE = r"(?<![^\s:'\"`(])[^\s:'\"`(]{1,4096}"
_USER = rf"(?P<user>{_FILE})"
_NAME = rf"(?P<name>{_FILE})"
_BAD_FILE = (
    "invalid ELF header|wrong ELF class: \\w+|file too short|ELF load command [\\w /-]+ aligned"
    "|cannot enable executable stack[\\w ]*|failed to map segment from shared object"
    "|cannot dynamically load [\\w -]*executable|object file has no \\w+ \\w+|ELF file [\\w ]+"
)
# glibc's wording comes first, and then musl's, dyld's and Windows'.
_WORDINGS: tuple[tuple[Kind, str], ...] = (
    ("version", rf"(?P<provider>{_FILE}): version [`'](?P<version>[^']+)' not found"
                r"(?: \(required by (?P<user>[^)]+)\))?"),
    ("symbol", rf"(?:{_USER}: )?undefined symbol: (?P<name>[\w.$@]*[\w$])"
               r"(?:, version (?P<version>[\w.+-]*\w))?"),
    ("symbol", rf"{_USER}: symbol (?P<name>[^\s,]+),? version (?P<version>\S+) not defined in file"
               r" (?P<provider>\S+)"),
    ("symbol", rf"Error relocating {_USER}: {_NAME}: symbol not found"),
    ("symbol", r"(?:Symbol not found:|not found in flat namespace) ['(]*_?(?P<name>[^\s')]+)"),
    ("symbol", r"procedure entry point (?P<name>\S+) could not"),
    ("library", rf"{_NAME}: cannot open shared object file"),
    ("library", rf"Error loading shared library {_NAME}: No such[\w ]+(?:\(needed by {_USER}\))?"),
    ("library", r"Library not loaded: '?(?P<name>[^\s']+)"),
    ("file", rf"{_USER}: (?P<name>{_BAD_FILE})"),
    ("module", r"(?P<name>dynamic module does not define module export function \(\w+\))"),
    ("module", r"(?P<name>Python version mismatch: module was compiled for Python [\d.]*\d)"),
    ("module", r'generic_type: (?P<name>type "[^"]+" referenced unknown base type "[^"]+")'),
    ("tls", rf"{_USER}: cannot allocate memory in static TLS block"),
    ("tls", r"cannot load any more object with static TLS"),
    ("openmp", rf"OMP: Error #15: Initializing (?P<user>[^\s,]+), but found {_NAME}"),
    ("openmp", rf"MKL_THREADING_LAYER=\w+ is incompatible with {_NAME}"),
    ("plugin", r'Could not (?:load|find) the Qt platform plugin "(?P<name>[^"]*)"'
               r' in "(?P<provider>[^"]*)"'),
    ("plugin", r"Cannot mix incompatible Qt library[^\n]*"),
    ("numpy", r"A module that was compiled using NumPy 1\.x|numpy\.\w+ size changed[^\n]*"
              r"|module (?:was )?compiled against (?:NumPy C-)?(?:API|ABI) version[^\n]*"
              r"|numpy\._?core\.\w+ failed to import|_ARRAY_API not found"),
    ("registered", r'generic_type: type "(?P<name>[^"]+)" is already registered'),
    ("registered", r'native_enum<\.\.\.>\("(?P<name>[^"]+)"\) is already registered'),
    # The registries of protobuf, abseil's flags, gflags and LLVM.
    ("twice", r"File already exists in database: (?P<name>\S+)"),
    ("twice", r"(?:[Ff]lag|Option) '(?P<name>[^']+)' (?:was defined|registered) more than once"),
)  # fmt: skip
_PATTERNS = [(kind, regex(pattern)) for kind, pattern in _WORDINGS]
_COLOUR = regex(r"\x1b\[[\d;]*m")
_START = "Traceback (most recent call last)"
_CHAINED = regex(r"(?:During handling of the above|The above exception was the direct).*\s*$")
# Python's own traceback and faulthandler's, pytest's, and IPython's.
_LINE = regex(
    r'^[ |]*File "(?P<file>[^"\n]+)", line (?P<line>\d+),?(?: in (?P<function>.+))?$'
    r"|^(?:File )?(?P<short>\S+\.py):(?P<number>\d+)[:,] ?(?:in (?P<scope>\S+))?",
    re.MULTILINE,
)
_EXCEPTION = regex(
    r"^(?:E +)?(?P<type>(?:\w+\.)*\w*(?:Error|Exception|Interrupt))(?:: ?(?P<message>.*))?$"
    r"|^E +(?P<assertion>assert .*)$",
    re.MULTILINE,
)
_ANY_EXCEPTION = regex(r"^(?P<type>[A-Za-z_][\w.<>]*)(?:: ?(?P<message>.*))?$", re.MULTILINE)
_MARKED = regex(r"^E {3}.*", re.MULTILINE)  # by pytest, amid all that its tests printed
_NEWEST_FIRST = "(most recent call first)"


def plain(text: str) -> str:
    return _COLOUR.sub("", text).replace("\r\n", "\n").lstrip("\ufeff")


def complaints_in(text: str) -> list[Complaint]:
    """Return them in the order of the text, each once."""
    found = sorted(
        (match.start(), Complaint(kind, match[0], **{k: v for k, v in parts.items() if v}))
        for kind, pattern in _PATTERNS
        for match in pattern.finditer(text)
        for parts in [match.groupdict()]
    )
    return list(dict.fromkeys(complaint for _, complaint in found))


def raised_in(text: str) -> Raised | None:
    """Return the last exception that the text shows."""
    start = text.rfind(_START)
    match = _ANY_EXCEPTION.search(text, start) if start >= 0 else None
    marked = "\n".join(_MARKED.findall(text, max(start, 0)))
    if marked or not match:
        found = (m for m in _EXCEPTION.finditer(text) if not marked or _MARKED.match(m[0]))
        match, start = [match, *found][-1], 0
    if not match:
        return None
    while _CHAINED.search(text, max(start - 200, 0), start) and start > 0:
        start = max(text.rfind(_START, 0, start), 0)
    parts = match.groupdict()
    above = [line.strip(" >") for line in text[start : match.start()].splitlines()]
    statement = next((line for line in reversed(above) if line.strip("^~ ")), "")
    following = filter(None, map(str.strip, text[match.end() : match.end() + 1000].splitlines()))
    message = parts["message"] or parts.get("assertion")
    message = message or (next(following, "") if message == "" else "")
    kind, chain = parts["type"] or "AssertionError", text[start:]
    return Raised(kind, message.strip(), statement, chain, marked or chain, text[:start])


def lines_in(text: str) -> list[PythonLine]:
    """Return the frames of a traceback, the innermost first."""
    _, is_dump, dump = text.partition(_NEWEST_FIRST)
    found = [
        PythonLine(
            m["file"] or m["short"],
            int((m["line"] or m["number"])[:9]),
            m["function"] or m["scope"] or "",
        )
        for m in _LINE.finditer(dump or text)
    ]
    return found if is_dump else found[::-1]
