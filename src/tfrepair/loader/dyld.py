"""macOS's loader (dyld/Loader.cpp, resolveSymbol).

An import names the library that must provide it, and a library's uses of its own strong
definitions were bound by the linker: two strong copies never meet. But a weak definition is looked
up in every loaded image, in load order. So is a flat import, which `-undefined dynamic_lookup`
makes.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tfrepair.loader.process import (
    Bindings,
    L,
    Process,
    Rules,
    SharedObject,
    first_in,
    flags_of,
    in_named_library,
)
from tfrepair.model.linkage import WEAK, Rows

RPATH = "@rpath/"


class Dyld(Rules):
    origin = "@loader_path"
    two_level = True

    def is_system(self, dependency: str) -> bool:
        return dependency.startswith(("/usr/lib/", "/System/")) or self.key(dependency) == "Python"

    def loaded_name(self, dependency: str) -> str | None:
        """Any loaded library of that install name satisfies an @rpath dependency."""
        return dependency if dependency.startswith(RPATH) else None

    def search_path(
        self, name: str, users: Sequence[SharedObject], library_path: Sequence[str]
    ) -> Iterator[str]:
        places = [(name, users[0])]
        if name.startswith(RPATH):
            rest = name.removeprefix(RPATH)
            places = [(f"{rpath}/{rest}", user) for user in users for rpath in user.linkage.rpaths]
        return filter(None, (self.expand(path, user.path) for path, user in places))

    def look_up(self, process: Process[L], user: L, rows: Rows) -> Bindings:
        found = in_named_library(process, user, rows)
        is_flat = user.linkage.versions[rows] == 0
        searched = np.flatnonzero(is_flat | (flags_of(process, found) & WEAK != 0))
        last = max(map(process.numbers.__getitem__, process.scope(user)))
        first = first_in(process, process.libraries[: last + 1], user, rows[searched])
        found.providers[searched], found.rows[searched] = first
        return found
