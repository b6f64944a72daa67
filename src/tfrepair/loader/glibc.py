"""Linux's loaders: glibc (ld.so(8), elf/dl-load.c, elf/dl-lookup.c) and musl (ldso/dynlink.c).

A reference binds to the first definition in the global scope, and then in the scope of the dlopen
that first loaded its library: what was opened and its dependencies, breadth first. So whoever first
loads a system library is ahead of it in that library's own lookups. A weak definition counts as
much as a strong one.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tfrepair.loader.process import Bindings, L, Process, Rules, SharedObject, first_in, flags_of
from tfrepair.model.linkage import UNIQUE, Rows
from tfrepair.support.patterns import regex

_SYSTEM = regex(
    r"(?:lib(?:c|m|dl|rt|util|pthread|resolv|nsl|anl|mvec|gcc_s|stdc\+\+|atomic|gomp|python3[\d.]*)"
    r"|ld-linux[\w-]*|libc\.musl-\w+)\.so"
)


class Glibc(Rules):
    origin = "$ORIGIN"
    has_filters = True
    has_resolvers = True

    def is_system(self, dependency: str) -> bool:
        return bool(_SYSTEM.match(self.key(dependency)))

    def loaded_name(self, dependency: str) -> str | None:
        return None if "$" in dependency else dependency

    def search_path(
        self, name: str, users: Sequence[SharedObject], library_path: Sequence[str]
    ) -> list[str]:
        if "/" in name:
            return [*filter(None, [self.expand(name, users[0].path)])]
        return [f"{folder}/{name}" for folder in self._folders(users, library_path)]

    def _folders(self, users: Sequence[SharedObject], library_path: Sequence[str]) -> Iterator[str]:
        """DT_RPATH, LD_LIBRARY_PATH, DT_RUNPATH. A library with a DT_RUNPATH inherits nothing."""
        has_runpath = users[0].linkage.has_runpath
        for user in () if has_runpath else users:
            yield from () if user.linkage.has_runpath else self._rpaths(user)
        yield from library_path
        yield from self._rpaths(users[0]) if has_runpath else ()

    def _rpaths(self, user: SharedObject) -> tuple[str, ...]:
        return tuple(filter(None, (self.expand(path, user.path) for path in user.linkage.rpaths)))

    def look_up(self, process: Process[L], user: L, rows: Rows) -> Bindings:
        """The process keeps one STB_GNU_UNIQUE symbol of each name: the first that was bound."""
        found = self._first(process, user, rows)
        pending = np.flatnonzero(flags_of(process, found) & UNIQUE)
        for holder in process.relocated:
            if not len(pending) or holder is user:
                break
            hits, theirs = holder.linkage.unique.find(user.linkage.hashes[rows[pending]])
            if len(hits):
                earlier = self._first(process, holder, theirs)
                is_kept = flags_of(process, earlier) & UNIQUE != 0
                merged = pending[hits[is_kept]]
                found.providers[merged] = earlier.providers[is_kept]
                found.rows[merged] = earlier.rows[is_kept]
                pending = np.delete(pending, hits[is_kept])
        return found

    def _first(self, process: Process[L], user: L, rows: Rows) -> Bindings:
        scope = (user, *process.scope(user)) if user.linkage.symbolic else process.scope(user)
        return first_in(process, scope, user, rows, versioned=True)


class OldGlibc(Glibc):
    hides = False


class Musl(Glibc):
    """It matches symbols by name alone, and a loaded library by the name that found it."""

    hides = False
    protects = False
    has_filters = False
    has_resolvers = False

    def answers_to(self, library: SharedObject) -> str | None:
        return None

    def _folders(self, users: Sequence[SharedObject], library_path: Sequence[str]) -> Iterator[str]:
        yield from library_path
        for user in users:
            yield from self._rpaths(user)

    def look_up(self, process: Process[L], user: L, rows: Rows) -> Bindings:
        return first_in(process, process.scope(user), user, rows)
