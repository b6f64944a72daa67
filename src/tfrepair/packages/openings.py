"""Which libraries a package's Python may open itself, told from its bytes.

Nothing is parsed, so no syntax can hide a sign. A sign only ever makes a repair more careful.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tfrepair.model import NO_NAMES, Names
from tfrepair.support.patterns import regex

PYTHON_FILES = (".py", ".pyw", ".pyc", ".pth")
_SHEBANG = regex(rb"#![^\n]{0,255}python")
FOREIGN_CALLS = (b"ctypes", b"cffi")
_GLOBAL_FLAGS = (b"RTLD_GLOBAL", b"setdlopenflags")
_LIBRARY = regex(rb"\.(?<=\w\.)(?:so|dylib)\b")  # a search is quick for what starts with a dot


class Openings(NamedTuple):
    """A library is known by its `stem`."""

    has_foreign_calls: bool = False  # it uses ctypes or cffi, and so may look up any export
    asks_for_global: bool = False
    named: Names = NO_NAMES
    quoted: Names = NO_NAMES  # a string starts with the name, so it may be opened with no path
    made_global: Names = NO_NAMES  # a file that asks for RTLD_GLOBAL names these, or names none

    @staticmethod
    def of_all(parts: Iterable[Openings]) -> Openings:
        columns = [*zip(Openings(), *parts, strict=True)]
        flags, names = map(any, columns[:2]), (NO_NAMES.union(*each) for each in columns[2:])
        return Openings(*flags, *names)  # type: ignore[arg-type]


def stem(file_name: str) -> str:
    """Return the first word of a file's name, which a pattern or a format for it has too."""
    return re.split(r"[^\w+]", file_name.rpartition("/")[2].lstrip("."), maxsplit=1)[0]


def is_python(member: str, head: bytes | bytearray) -> bool:
    """Return whether it is a module, or a script that starts with these bytes."""
    return member.endswith(PYTHON_FILES) or bool(_SHEBANG.match(head))


def openings_in(text: bytes, stems: Collection[str]) -> Openings:
    """Return what one Python file shows of the libraries that have these stems."""
    calls = any(word in text for word in FOREIGN_CALLS)
    asks = any(word in text for word in _GLOBAL_FLAGS)
    names_a_library = bool(_LIBRARY.search(text))
    if not (calls or asks or names_a_library):
        return Openings()
    present = {word: re.escape(word.encode()) for word in stems if word.encode() in text}
    named = frozenset(word for word, p in present.items() if re.search(p + rb"\b", text))
    quoted = frozenset(word for word in named if re.search(rb"""["']""" + present[word], text))
    made_global = named if named or names_a_library else frozenset(stems)
    return Openings(calls, asks, named, quoted, made_global if asks else NO_NAMES)
