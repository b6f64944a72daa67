"""Which library a symbol comes from, for those that belong to no component of their own."""

from collections import Counter
from collections.abc import Iterable

from tfrepair.facts.embedded import NAMESPACES, PREFIXES
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import demangle, examples, scope

_LIBRARIES = list(PREFIXES)
_PREFIX = regex("|".join(f"({pattern})" for pattern in PREFIXES.values()))


def library_of(symbol: str) -> str | None:
    """Return a well-known library's name, or else a C++ symbol's outermost scope, as `ns::*`."""
    parts = scope(symbol)
    outer = parts[0] if parts else symbol
    if (match := _PREFIX.match(outer)) and match.lastindex:
        return _LIBRARIES[match.lastindex - 1]
    return NAMESPACES.get(outer, f"{demangle(outer)}::*") if len(parts) > 1 else None


def libraries_of(symbols: Iterable[str]) -> list[str]:
    """Return the libraries that these come from, the one with the most symbols first."""
    counts = Counter(filter(None, map(library_of, symbols)))
    return sorted(counts, key=lambda library: (-counts[library], library))


def unnamed(symbols: Iterable[str]) -> str:
    """Return what to call code whose library is not known."""
    return f"code for {examples(symbols, 2)}"
