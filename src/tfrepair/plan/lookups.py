"""The symbols and libraries that a wheel may look up by name while it runs."""

import re
from bisect import bisect_left
from fnmatch import fnmatchcase

from tfrepair.facts.libraries import BUNDLED_HASH, EXTENSION_MODULE, FOREIGN_CALLS
from tfrepair.model import NO_NAMES, Binary, Names
from tfrepair.model.mentions import UNKNOWN_LIBRARY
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
        texts = _texts(case, binary)
        named = _ends_of(texts, names)
        own = named & binary.exports
        found |= named - own if len(own) > _MOST_OWN_LOOKUPS else named
        found |= _completed(texts, names)
    return frozenset(found)


def _texts(case: Case, binary: Binary) -> Names:
    """Return its strings if it, or a library of the project that it links, can look names up."""
    return binary.texts if binary in case.searchers else NO_NAMES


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
    end = f"{library.file_name}\0"
    return any(end in texts for binary, texts in case.searchers.items() if binary is not library)


def opened_from_python(case: Case, library: Binary) -> bool:
    """Return whether Python may open it itself, by its name or by a pattern for any hash."""
    words = case.facts.mentions.words
    stem = re.split(r"\W", library.file_name)[0]
    return named_in_python(case, library) or (stem in words and not FOREIGN_CALLS.isdisjoint(words))


def is_preloaded(case: Case, library: Binary) -> bool:
    """Return whether Python names it, or a library that loads it, in a call with RTLD_GLOBAL."""
    globs = case.facts.mentions.preloaded - {UNKNOWN_LIBRARY}
    return any(fnmatchcase(r.file_name, g) for g in globs for r in case.loader.loaded_by[library])


def may_be_global(case: Case, library: Binary) -> bool:
    """Return whether the wheel may put it in the global scope, from Python or from native code."""
    if library not in case.global_libraries:
        roots = [root for root in case.loader.loaded_by[library] if not root.executable]
        case.global_libraries[library] = bool(roots) and (
            UNKNOWN_LIBRARY in case.facts.mentions.preloaded
            or is_preloaded(case, library)
            or any(named_by_sibling(case, root) or _passed_to_dlopen(case, root) for root in roots)
        )
    return case.global_libraries[library]


def is_opened_globally(case: Case, library: Binary) -> bool:
    """Return whether the wheel names this very library, and may put it in the global scope."""
    named = opened_from_python(case, library) or named_by_sibling(case, library)
    return is_preloaded(case, library) or (named and may_be_global(case, library))


def _passed_to_dlopen(case: Case, library: Binary) -> bool:
    """Return whether Python names it, and could hand that path to a host for plugins.

    Embedded code such as gRPC calls dlopen too, so a library that holds a copy is no such host.
    """
    hosts = (
        other
        for other in case.binaries
        if "dlopen" in other.imports and not other.executable and other is not library
        if not case.contents[other].copies and not BUNDLED_HASH.search(other.file_name)
    )
    is_module = EXTENSION_MODULE.search(library.file_name)
    return not is_module and opened_from_python(case, library) and any(hosts)


def searcher(case: Case, name: str, answering: list[Binary]) -> str | None:
    """Return what opens a library by this bare name, which only the loader's search can satisfy."""
    if case.facts.mentions.opens_bare(name):
        return "a Python file"
    others = (binary for binary in case.binaries if binary not in answering)
    return next((binary.file_name for binary in others if name in _texts(case, binary)), None)
