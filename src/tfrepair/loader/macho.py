"""dyld's lookup (dyld/Loader.cpp, resolveSymbol).

An import names the library that must provide it, and a library's uses of its own strong
definitions were bound by the linker: two strong copies never meet. But a weak definition is looked
up in every loaded image, in load order, where a strong one beats it. So is a flat import, which
`-undefined dynamic_lookup` makes.
"""

import posixpath
from functools import cached_property

from tfrepair.facts.tensorflow import PACKAGE, library_role
from tfrepair.hosts.index import Library
from tfrepair.loader.base import Exposure, Loader, Mixing
from tfrepair.model import NO_NAMES, Binary, Component, Copy, Names, Severity
from tfrepair.symbols.names import examples

# From here on protobuf's objects hold an absl::Mutex, where they held a std::mutex.
_WITH_ABSEIL = "4.22 or later"
_SELF_CONTAINED = (Component.ABSEIL, Component.GRPC, Component.LLVM)


class MachOLoader(Loader):
    origin = "@loader_path"
    two_level = True
    name_is_file = False

    def is_system(self, dependency: str) -> bool:
        return dependency.startswith(("/usr/lib/", "/System/")) or self.key(dependency) == "Python"

    def dependency_on(self, library: Library) -> str:
        return "@rpath/" + self.key(library.path)

    def public_name(self, binary: Binary) -> str | None:
        """dyld answers an @rpath dependency with any loaded library of that install name."""
        name = binary.name or ""
        linkable = self.dependents[binary] or self.key(name).startswith("lib")
        return name if linkable and name.startswith("@rpath/") else None

    def private_name(self, name: str, digits: str) -> str:
        """A path that leads nowhere, as delocate gives the libraries that it bundles."""
        return f"/{digits}/{self.key(name)}"

    def dependency_by(self, user: Binary, dependency: str, library: Binary, name: str) -> str:
        if not (user.path and library.path and dependency.startswith("@rpath/")):
            return dependency
        path = posixpath.relpath(f"/{library.path}", posixpath.dirname(f"/{user.path}"))
        return f"{self.origin}/{path}"

    def sibling(self, binary: Binary, dependency: str) -> Binary | None:
        if self.is_system(dependency):
            return None
        path = self.rpath_folder(binary, dependency)
        exact = (b for b in self._by_name.get(self.key(dependency), ()) if path and b.path == path)
        return next(exact, None) or super().sibling(binary, dependency)

    def outside(self, binary: Binary, root: Binary | None = None) -> Names:
        """Return the flat imports that no sibling provides, and those that name TensorFlow."""
        elsewhere = self.bound_elsewhere(binary)
        flat = super().outside(binary, root).difference(binary.qualifiers)
        return flat | {name for name in binary.imports if library_role(elsewhere.get(name, ""))}

    def unlinked(self, binary: Binary) -> Names:
        names = self.outside(binary)
        flat = names.difference(binary.qualifiers)
        index, linked = self.target.index, self.scopes[binary].tensorflow
        missing = flat.difference(*(index.exported_by(library, flat) for library in linked))
        for dependency in binary.needed:
            named = frozenset(name for name in names if binary.qualifiers.get(name) == dependency)
            if named and (library := self.target.library_for(dependency)):
                missing |= named - index.exported_by(library, named)
        return missing

    def is_open(self, binary: Binary, copy: Copy) -> bool:
        """Return True also for a hidden copy whose headers left weak definitions exported."""
        if copy.is_exported or (copy.component is Component.PROTOBUF and copy.exported):
            return True
        return copy.component in _SELF_CONTAINED and not copy.exported.isdisjoint(binary.state)

    def must_rename(self, binary: Binary, names: Names) -> Names:
        """Return the weak definitions: siblings share those, and hiding would split them."""
        return names & binary.weak

    def merged(self, binary: Binary) -> Names:
        return binary.weak

    @cached_property
    def _weak(self) -> Names:
        return NO_NAMES.union(*(binary.weak for binary in self.binaries))

    def exposure(self, binary: Binary, names: Names, copy: Copy | None) -> Exposure | None:
        exported = names & binary.exports
        taken = (names - exported).difference(self.bound_elsewhere(binary))
        merged = exported & (binary.weak | binary.replaceable) | exported - self.catalog.strong(
            names
        )
        merged |= taken & self._weak | taken.difference(binary.qualifiers)
        if not merged:
            return None
        state = merged & binary.state
        if not state:
            return Exposure(merged, Severity.WARNING, Mixing.MERGED)
        shown = frozenset(name for name in state if not name.startswith("_ZGV")) or state
        evidence = (f"both copies would use the same {examples(shown)}",)
        if clash := self._incompatibility(binary, copy):
            return Exposure(merged, Severity.ERROR, Mixing.MERGED, (*evidence, clash))
        return Exposure(merged, Severity.WARNING, Mixing.MERGED, evidence)

    def _incompatibility(self, binary: Binary, copy: Copy | None) -> str | None:
        """Why the two copies would read their one variable differently, if that is known."""
        if copy is None or copy.component is not Component.PROTOBUF:
            return None
        own = binary.protobuf_generation
        theirs = self.target.index.protobuf_generation
        if not own or not theirs or (own == _WITH_ABSEIL) == (theirs == _WITH_ABSEIL):
            return None
        return (
            f"protobuf: {own} here, {self.target.protobuf or theirs} in TensorFlow;"
            " one locks it with a std::mutex and the other with an absl::Mutex"
        )

    def reaches(self, binary: Binary, dependency: str) -> bool:
        library = self.target.library_for(dependency)
        path = self.rpath_folder(binary, dependency)
        return library is not None and path == posixpath.join(PACKAGE, library.path)

    def finds_unlinked(self, binary: Binary, library: Library, names: Names) -> bool:
        # A flat lookup finds TensorFlow's dylibs. Its extension module is RTLD_LOCAL.
        return library.path.endswith(".dylib") and names.isdisjoint(binary.qualifiers)
