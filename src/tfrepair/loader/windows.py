"""Windows's loader.

Every import names the library that must export it, and a library that is loaded already answers
to its file name wherever it lies. No definition ever replaces another, so a copy is private
unless the library itself hands its objects to TensorFlow or takes TensorFlow's.
"""

import posixpath
from collections.abc import Sequence

from tfrepair.loader.process import Bindings, L, Process, Rules, SharedObject, in_named_library
from tfrepair.model.linkage import Rows
from tfrepair.support.patterns import regex

_SYSTEM = regex(
    r"(?:api-ms-win-.*|kernel32|ntdll|advapi32|ucrtbase|vcruntime\w+|msvc[pr]\w+|python3\d*)\.dll$"
)
ORDINAL = "#"  # the reader names an import by ordinal "library#number"


class Windows(Rules):
    searches = False
    two_level = True
    lists_dependencies = False
    marks_inline = False

    def key(self, dependency: str) -> str:
        return super().key(dependency).lower()

    def is_system(self, dependency: str) -> bool:
        return bool(_SYSTEM.match(dependency))

    def loaded_name(self, dependency: str) -> str | None:
        return self.key(dependency)

    def answers_to(self, library: SharedObject) -> str | None:
        return self.key(library.path)

    def search_path(
        self, name: str, users: Sequence[SharedObject], library_path: Sequence[str]
    ) -> list[str]:
        """Python opens a library with LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR."""
        return [f"{posixpath.dirname(users[-1].path)}/{name}"]

    def look_up(self, process: Process[L], user: L, rows: Rows) -> Bindings:
        return in_named_library(process, user, rows)
