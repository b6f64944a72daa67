"""The symbols and libraries that a wheel may look up by name while it runs."""

import re
from bisect import bisect_left
from fnmatch import fnmatchcase

from tfrepair.facts.libraries import FOREIGN_CALLS
from tfrepair.model import Binary, Names
from tfrepair.plan.state import Case

# A library whose strings name more of its own exports than this is logging `__func__`, as
# OpenSSL 3 does in over a thousand functions.
_MOST_OWN_LOOKUPS = 100
_STEM = re.compile(r"[A-Za-z]\w+_")


def kept(case: Case, names: Names) -> Names:
    """Return those of these symbols that the user asked to keep."""
    return frozenset(n for pattern in case.policy.keep for n in names if fnmatchcase(n, pattern))


def looked_up(case: Case, names: Names) -> Names:
    """Return those of these symbols that the wheel mentions, or that the user asked to keep."""
    words = case.facts.mentions.words
    found = set(kept(case, names) | names & words)
    if not FOREIGN_CALLS.isdisjoint(words):
        found |= _completed(words, names)
    for binary in case.binaries:
        named = _ends_of(binary.texts, names)
        own = named & binary.exports
        found |= named - own if len(own) > _MOST_OWN_LOOKUPS else named
        found |= _completed(binary.texts, names)
    return frozenset(found)


def _completed(words: Names, names: Names) -> set[str]:
    """Return the names that code may build from one of the words, as in f"ZSTD_{name}"."""
    stems = tuple(word for word in words if word.endswith("_") and _STEM.fullmatch(word))
    return {n for n in names if n[:1].isalpha() and n.startswith(stems)} if stems else set()


def _ends_of(texts: Names, names: Names) -> set[str]:
    """Return the names that one of the texts ends with."""
    backwards = sorted(text[::-1] for text in texts)
    found = set()
    for name in names if texts else ():
        place = bisect_left(backwards, end := name[::-1])
        if place < len(backwards) and backwards[place].startswith(end):
            found.add(name)
    return found


def named_in_python(case: Case, library: Binary) -> bool:
    """Return whether Python files have every word of this library's file name."""
    return case.facts.mentions.words.issuperset(re.findall(r"\w+", library.file_name))


def named_by_sibling(case: Case, library: Binary) -> bool:
    """Return whether another library of the wheel could open this one with dlopen."""
    others = (binary for binary in case.binaries if binary is not library)
    return any(text.endswith(library.file_name) for binary in others for text in binary.texts)


def searcher(case: Case, name: str, answering: list[Binary]) -> str | None:
    """Return what opens a library by this bare name, which only the loader's search can satisfy."""
    if name in case.facts.mentions.searched:
        return "a Python file"
    others = (binary for binary in case.binaries if binary not in answering)
    return next((binary.file_name for binary in others if name in binary.texts), None)
