"""Whether a name can be put together from the pieces of strings that some code holds."""

from collections.abc import Collection, Iterable

# Characters of a piece. Shorter ones are mostly chance, so a name may end in unseen ones.
LEAST = 3
LONGEST = 16  # a vector register's bytes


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
