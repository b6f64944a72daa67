"""What a package's libraries ask of the world outside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfrepair.facts.libraries import is_bundled, unhashed
from tfrepair.hosts.target import file_key
from tfrepair.model import NO_NAMES, Binary, Names, Platform


class Needs(NamedTuple):
    """Libraries are named by their files."""

    linked: Names  # those that are not in the package
    bundled: Names  # those that a bundler put there, as they were called before
    held: Names  # all that are in it
    imports: Names  # that the project's own libraries do not define
    unlinked: Names  # those that nothing in the package defines, and that name no library

    @staticmethod
    def of(binaries: Sequence[Binary], platform: Platform) -> Needs:
        own = [binary for binary in binaries if binary.platform == platform]
        held = {file_key(name, platform) for b in own for name in (b.member, b.name) if name}
        linked = {file_key(name, platform) for binary in own for name in binary.needed}
        bundled = [binary for binary in own if is_bundled(binary.member)]
        built = [binary for binary in own if binary not in bundled]
        imports = NO_NAMES.union(*(binary.imports for binary in built))
        unlinked = NO_NAMES.union(
            *(b.imports.difference(b.qualifiers) for b in own if not b.executable)
        )
        return Needs(
            frozenset(linked - held),
            frozenset(unhashed(file_key(binary.member, platform)) for binary in bundled),
            frozenset(held),
            imports.difference(*(binary.exports & imports for binary in built)),
            unlinked.difference(*(binary.exports & unlinked for binary in own)),
        )
