"""glibc's lookup (elf/dl-lookup.c).

A reference binds to the first definition in the global scope, then in the scope of the library
that was opened: itself and its dependencies, breadth first. Weak definitions count as much as
strong ones. TensorFlow is in the global scope only in global mode.
"""

import re
from collections import Counter
from functools import cached_property

from tfrepair.facts.tensorflow import SYMBOL_VERSION
from tfrepair.loader.base import Exposure, Loader, Mixing
from tfrepair.model import NO_NAMES, Binary, Copy, Names, Severity

_SYSTEM = re.compile(
    r"(?:lib(?:c|m|dl|rt|util|pthread|resolv|nsl|anl|mvec|gcc_s|stdc\+\+|atomic|gomp|python3[\d.]*)"
    r"|ld-linux[\w-]*|libc\.musl-\w+)\.so"
)


class ElfLoader(Loader):
    origin = "$ORIGIN"
    protecting_isolates = True
    has_resolvers = True

    def is_system(self, dependency: str) -> bool:
        return bool(_SYSTEM.match(self.key(dependency)))

    def public_name(self, binary: Binary) -> str | None:
        """A loaded library answers to its soname, and to the name that it was asked for by."""
        if self.dependents[binary]:
            return binary.name or binary.file_name
        # `-l` finds only names that start so. The rest are modules and ops, opened by path.
        return binary.name if (binary.name or "").startswith("lib") else None

    def exposure(self, binary: Binary, names: Names, copy: Copy | None) -> Exposure | None:
        looked_up = names & binary.replaceable | names & (binary.imports | binary.optional_imports)
        if exposed := looked_up - self._other_version(binary, looked_up):
            severity = Severity.ERROR if self.target.loads_globally else Severity.WARNING
            return Exposure(exposed, severity, Mixing.CAPTURED)
        # Loaded first, a library is ahead of its own dependencies in their lookups too.
        offered = names & binary.exports
        offered -= self._other_version(binary, offered)
        if offered and copy and self.scopes[binary].tensorflow:
            return Exposure(offered, Severity.WARNING, Mixing.CAPTURING)
        return None

    def _other_version(self, binary: Binary, names: Names) -> Names:
        """Return the names that cannot match TensorFlow's, as the two have different versions."""
        if not any(library.symbol_version for library in self.target.index.libraries):
            return NO_NAMES
        return frozenset(
            name
            for name in names.intersection(binary.qualifiers)
            if self.catalog.provider(name).symbol_version not in (None, binary.qualifiers[name])
        )

    @cached_property
    def _merged(self) -> Names:
        counts = Counter(name for binary in self.binaries for name in binary.unique)
        return frozenset(name for name, count in counts.items() if count > 1)

    def must_rename(self, binary: Binary, names: Names) -> Names:
        """Return the STB_GNU_UNIQUE symbols that siblings share, which hiding would split."""
        return names & binary.unique & self._merged

    def unlinked(self, binary: Binary) -> Names:
        # A library that is only ever a dependency may lean on what its users load.
        roots = [root for root in self.loaded_by[binary] if len(self.loaded_by[root]) == 1]
        if binary.is_module or not roots:
            roots = [binary]
        missing: set[str] = set()
        for root in roots:
            names = self.outside(binary, root)
            linked = self.scopes[root].tensorflow
            missing |= names.difference(
                name
                for name in self.catalog.provided(names)
                if self.catalog.provider(name) in linked
            )
        # A version such as GLIBC_2.14 ties an import to a library that the linker did see.
        return frozenset(
            name for name in missing if binary.qualifiers.get(name) in (None, SYMBOL_VERSION)
        )


class OldGlibcLoader(ElfLoader):
    hides = False


class MuslLoader(ElfLoader):
    """musl searches in the same order, by name alone (ldso/dynlink.c, find_sym)."""

    hides = False
    protects = False
    has_resolvers = False

    def _other_version(self, binary: Binary, names: Names) -> Names:
        return NO_NAMES
