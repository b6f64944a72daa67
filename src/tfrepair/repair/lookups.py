"""The symbols and libraries that a wheel may look up by name while it runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import filter as filter_names
from fnmatch import fnmatchcase

from tfrepair.diagnose.case import Case
from tfrepair.facts.libraries import BUNDLED_HASH, FOREIGN_CALLS, LISTS_FOLDERS
from tfrepair.facts.tensorflow import library_role
from tfrepair.model import Binary, Names
from tfrepair.model.mentions import UNKNOWN_LIBRARY, can_fill
from tfrepair.symbols.pieces import name_formats, spelled, spells_file

# A library whose strings name more of its own exports than this is logging `__func__`, as
# OpenSSL 3 does in over a thousand functions.
_MOST_OWN_LOOKUPS = 100
_TAIL = 6  # characters by which names are indexed; any number gives the same result
_STEM = re.compile(r"[A-Za-z]\w+_")


def kept(case: Case, names: Names) -> Names:
    """Return those of these symbols that the user asked to keep."""
    return frozenset(n for pattern in case.policy.keep for n in names if fnmatchcase(n, pattern))


def looked_up(case: Case, names: Names) -> Names:
    """Return those of these symbols that the wheel mentions, or that the user asked to keep."""
    words = case.facts.mentions.words
    found = set(kept(case, names) | names & words)
    found |= spelled(names, case.facts.mentions.pieces)
    plain = frozenset(name for name in names if name[:1].isalpha())
    if not FOREIGN_CALLS.isdisjoint(words):
        found |= _completed(words, plain)
        opened = (b for b in case.binaries if "getattr" in words and opened_from_python(case, b))
        found |= {name for b in opened for name in plain & b.exports if _is_joined(name, words)}
    by_tail: dict[str, list[str]] = defaultdict(list)
    for name in names if case.searchers else ():
        by_tail[name[-_TAIL:]].append(name)
    short = [tail for tail in by_tail if len(tail) < _TAIL]
    for binary, joined in case.searchers.items():
        texts = binary.texts
        # A linker stores a string as the end of a longer one if it can.
        named = {n for text in texts for n in by_tail.get(text[-_TAIL:], ()) if text.endswith(n)}
        named.update(name for name in short if f"{name}\0" in joined)
        own = named & binary.exports
        found |= named - own if len(own) > _MOST_OWN_LOOKUPS else named
        found |= _completed(texts, plain) | spelled(names, binary.pieces)
    return frozenset(found)


def _completed(words: Iterable[str], names: Names) -> set[str]:
    """Return the names that code may build from one of the words, as in f"ZSTD_{name}"."""
    stems = tuple(word for word in words if word.endswith("_") and _STEM.fullmatch(word))
    return {name for name in names if name.startswith(stems)} if stems else set()


def _is_joined(name: str, words: Names) -> bool:
    """Return whether the words give the name, as in f"{prefix}_{verb}" or `kind + "gemm"`."""
    halves = ((name[:cut], name[cut:].strip("_")) for cut in range(1, len(name)))
    return any(map(words.issuperset, (name.strip("_").split("_"), *halves)))


def named_in_python(case: Case, library: Binary) -> bool:
    """Return whether Python files have every word of this library's file name."""
    return case.facts.mentions.words.issuperset(re.findall(r"\w+", library.file_name))


def named_by_sibling(case: Case, library: Binary) -> bool:
    """Return whether another library of the wheel could open this one with dlopen."""
    return any(_naming(case, library))


def _naming(case: Case, library: Binary) -> Iterator[Binary]:
    end = f"{library.file_name}\0"
    others = ((b, texts) for b, texts in case.searchers.items() if b is not library)
    return (b for b, texts in others if end in texts or spells_file(library.file_name, b.pieces))


def _opened_globally_by_sibling(case: Case, library: Binary) -> bool:
    """Return whether a sibling names it, and may pass that name to dlopen with RTLD_GLOBAL."""
    for sibling in _naming(case, library):
        reached = case.loader.scopes[sibling].siblings
        callers = [b for b in reached if "dlopen" in b.imports or "dlopen" in b.optional_imports]
        if not callers or not all(caller.opens_only_locally for caller in callers):
            return True
    return False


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
            or any(_opened_globally_by_sibling(case, root) for root in roots)
            or any(_passed_to_dlopen(case, root) for root in roots)
        )
    return case.global_libraries[library]


def is_opened_globally(case: Case, library: Binary) -> bool:
    """Return whether the wheel names this very library, and may put it in the global scope."""
    named = opened_from_python(case, library) or named_by_sibling(case, library)
    return is_preloaded(case, library) or (named and may_be_global(case, library))


def may_promote_itself(binary: Binary) -> bool:
    """Return whether it could find its own file, and open that again with RTLD_GLOBAL."""
    return {"dladdr", "dlopen"} <= binary.imports and not binary.opens_only_locally


def outside_preloads(case: Case) -> list[str]:
    """Return the libraries outside the wheel that its Python may put in the global scope."""
    mentions = case.facts.mentions
    names = set(mentions.preloaded)
    if UNKNOWN_LIBRARY in names:
        names |= mentions.searched | {name for _, name in mentions.assigned}
    own = {name for b in case.binaries for name in (b.file_name, b.name or "")} if names else ()
    found = [
        name for name in sorted(names) if not filter_names(own, name) and not library_role(name)
    ]
    return found + [UNKNOWN_LIBRARY] * (
        UNKNOWN_LIBRARY in names and "find_library" in mentions.words
    )


def _passed_to_dlopen(case: Case, library: Binary) -> bool:
    """Return whether Python names it, and could hand that path to a host for plugins.

    Embedded code such as gRPC calls dlopen too, so a library that holds a copy is no such host.
    """
    hosts = (
        other
        for other in case.binaries
        if "dlopen" in other.imports and not other.executable and other is not library
        if not other.opens_only_locally
        if not case.contents[other].copies and not BUNDLED_HASH.search(other.file_name)
    )
    return not library.is_module and opened_from_python(case, library) and any(hosts)


def searcher(case: Case, name: str, answering: list[Binary]) -> str | None:
    """Return what opens a library by this bare name, which only the loader's search can satisfy."""
    if case.facts.mentions.opens_bare(name):
        return "a Python file"
    # Its own name may be in a library's strings for other reasons, unless it opens libraries.
    others = (b for b in case.searchers if b not in answering or "dlopen" in b.imports)
    return next((binary.file_name for binary in others if _can_write(binary, name)), None)


def _can_write(binary: Binary, name: str) -> bool:
    texts = binary.texts
    is_formatted = any(can_fill(glob, name, texts) for glob in name_formats(texts))
    return name in texts or is_formatted or bool(spelled([name], binary.pieces))


def native_lister(case: Case, library: Binary) -> Binary | None:
    """Return a library that can list folders, and names a function of this one without linking it.

    That is how a host finds its plugins.
    """
    for host in (b for b in case.searchers if b is not library and "dlopen" in b.imports):
        if any(map(LISTS_FOLDERS.search, host.imports | host.exports)):
            named = library.exports.intersection(host.texts) | spelled(library.exports, host.pieces)
            if named - host.imports - host.exports:
                return host
    return None
