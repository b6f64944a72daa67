"""Windows's lookup.

Every import names the library that must export it, and a library that is loaded already answers
to its file name wherever it lies. No definition ever replaces another, so a copy is private
unless the library itself hands its objects to TensorFlow or takes TensorFlow's.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from tfrepair.facts.tensorflow import library_role
from tfrepair.loaders import pe_crossing, pe_links
from tfrepair.loaders.base import Exposure, Loader
from tfrepair.model import NO_NAMES, Binary, Component, Copy, Names, refusal
from tfrepair.symbols import msvc

if TYPE_CHECKING:
    from tfrepair.plan.crossing import Crossing
    from tfrepair.plan.state import Case

_SYSTEM = re.compile(
    r"(?:api-ms-win-.*|kernel32|ntdll|advapi32|ucrtbase|vcruntime\w+|msvc[pr]\w+|python3\d*)\.dll$"
)
_AT_SOURCE = {
    "split-runtime": "link TensorFlow's import library instead of the copy's objects",
    "grafted-tensorflow": "pass --exclude '_pywrap_tensorflow_*;tensorflow_*' to delvewheel",
}


class PeLoader(Loader):
    two_level = True
    checks_links = True

    def key(self, dependency: str) -> str:
        return super().key(dependency).lower()

    def is_system(self, dependency: str) -> bool:
        return bool(_SYSTEM.match(dependency))

    def exposure(self, binary: Binary, names: Names, copy: Copy | None) -> Exposure | None:
        return None

    def outside(self, binary: Binary, root: Binary | None = None) -> Names:
        """Its imports that name one of TensorFlow's libraries."""
        theirs = {d for d in binary.needed if library_role(d) and not self.sibling(binary, d)}
        return frozenset(name for name in binary.imports if binary.qualifiers[name] in theirs)

    def unlinked(self, binary: Binary) -> Names:
        """The catalog knows a name's first provider only, and an import may name another."""
        index, names = self.target.index, self.outside(binary)
        for library in index.libraries:
            asked = [name for name in names if binary.qualifiers[name] == self.key(library.name)]
            names -= index.exported_by(library, asked)
        return names

    def crossings(self, case: Case, group: list[Binary]) -> dict[Component, Crossing]:
        return pe_crossing.crossings(case, group)

    def review(self, case: Case) -> None:
        for binary in self.binaries:
            self._share_functions(case, binary)
            pe_crossing.report_doubt(case, binary)
        for binary in self.binaries:
            pe_links.plan(case, binary)
        case.result.findings[:] = [
            replace(finding, at_source=_AT_SOURCE[finding.code])
            if finding.repair and finding.code in _AT_SOURCE
            else finding
            for finding in case.result.findings
        ]

    def _share_functions(self, case: Case, binary: Binary) -> None:
        """Only variables prove a copy here, but its functions are redirected with them."""
        edit = case.edit_of(binary)
        if edit.share is None:
            return
        share, contents = edit.share, case.contents[binary]
        components = set(share.hidden_components)
        if Component.MESSAGES in components:  # the core's registries hide in its functions
            components.add(Component.CORE)
        hidden = NO_NAMES.union(*(contents.hidden[component] for component in components))
        functions = frozenset(
            name
            for name in hidden | share.exported
            if name not in binary.sizes and not msvc.is_from_header(name)
        )
        share = replace(
            share, hidden=share.hidden | functions & hidden, strong=share.strong | functions
        )
        providers = {name: self.dependency_on(self.catalog.provider(name)) for name in functions}
        case.edit(binary, share=share, rebind={**providers, **edit.rebind})
        by_ordinal = self.key(binary.file_name) + "#"
        for user in self.loaded_by[binary] if share.exported else ():
            if any(name.startswith(by_ordinal) for name in user.imports):
                reason = f"{user.file_name} imports from it by ordinal, which may mean the copy"
                case.report(refusal(binary.member, reason, "import by name"))


LOADER = PeLoader
