"""Windows's lookup.

Every import names the library that must export it, and a library that is loaded already answers
to its file name wherever it lies. No definition ever replaces another, so a copy is private
unless the library itself hands its objects to TensorFlow or takes TensorFlow's.
"""

import re

from tfrepair.facts.tensorflow import library_role
from tfrepair.loader.base import Exposure, Loader
from tfrepair.model import Binary, Copy, Names

_SYSTEM = re.compile(
    r"(?:api-ms-win-.*|kernel32|ntdll|advapi32|ucrtbase|vcruntime\w+|msvc[pr]\w+|python3\d*)\.dll$"
)
_ORDINAL = "#"  # the reader names an import by ordinal "library#number"


class PeLoader(Loader):
    searches = False
    two_level = True
    lists_dependencies = False
    marks_inline = False

    def key(self, dependency: str) -> str:
        return super().key(dependency).lower()

    def is_system(self, dependency: str) -> bool:
        return bool(_SYSTEM.match(dependency))

    def exposure(self, binary: Binary, names: Names, copy: Copy | None) -> Exposure | None:
        return None

    def outside(self, binary: Binary, root: Binary | None = None) -> Names:
        """Return its imports that name one of TensorFlow's libraries."""
        theirs = {d for d in binary.needed if library_role(d) and not self.sibling(binary, d)}
        return frozenset(name for name in binary.imports if binary.qualifiers[name] in theirs)

    def unlinked(self, binary: Binary) -> Names:
        index, names = self.target.index, self.outside(binary)
        # The catalog knows a name's first provider only, and an import may name another.
        for library in index.libraries:
            asked = [name for name in names if binary.qualifiers[name] == self.key(library.name)]
            names -= index.exported_by(library, asked)
            # An ordinal cannot be checked, and holds only in the library that it was linked to.
            names -= {name for name in asked if _ORDINAL in name}
        return names

    def ordinal_importers(self, binary: Binary) -> list[Binary]:
        prefix = self.key(binary.file_name) + _ORDINAL
        users = self.loaded_by[binary]
        return [user for user in users if any(name.startswith(prefix) for name in user.imports)]
