"""Whether a name can be put together from the pieces of strings that some code holds."""

import re
from collections.abc import Collection, Iterable

# Characters of a piece. Shorter ones are mostly chance, so a name may end in unseen ones.
LEAST = 3
LONGEST = 16  # a vector register's bytes
# printf's fields, those of std::format, and the version that is appended to `libz.so.`.
_FIELD = re.compile(r"%l{0,2}z?[sdiu]|\{\d*\}|(?<=\.so\.)$")


def spelled(names: Iterable[str], pieces: Collection[str]) -> set[str]:
    """Return the names that these pieces cover. Pieces may overlap, as a compiler's stores do."""
    known = frozenset(pieces)
    heads = {piece[:LEAST] for piece in known}
    return {name for name in names if name[:LEAST] in heads and _is_covered(name, known)}


def _is_covered(name: str, pieces: frozenset[str]) -> bool:
    covered = 0
    for start in range(len(name)):
        if start > covered:
            break
        ends = range(start + LEAST, min(start + LONGEST, len(name)) + 1)
        covered = max([covered, *(end for end in ends if name[start:end] in pieces)])
    return covered > 0 and covered >= len(name) - LEAST


def spells_file(name: str, pieces: Collection[str]) -> bool:
    """A file's name may start at the very end of a piece of its path."""
    return bool(spelled((name[skipped:] for skipped in range(LEAST)), pieces))


def name_formats(texts: Iterable[str]) -> set[str]:
    """Return a glob for each of these strings that gives a library's name once it is filled in."""
    named = (text for text in texts if ".so" in text or ".dylib" in text)
    globs = (_FIELD.sub("*", text) for text in named if text[0].isalpha())
    return {glob for glob in globs if "*" in glob}
