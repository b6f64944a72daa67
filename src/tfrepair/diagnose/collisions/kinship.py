"""The packages with which one package may share state on purpose."""

import re
from contextlib import suppress
from functools import cache, cached_property

from tfrepair.formats.elf.linkage import EXPORT
from tfrepair.loader.dependents import used_by, users_of, uses
from tfrepair.loader.global_scope import is_tensorflow
from tfrepair.loader.installation import Installation
from tfrepair.packages.installed import Package
from tfrepair.symbols.names import is_cxx, scope, variable_of

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh")


class Kinship:
    """What a package shares with TensorFlow is diagnosed by itself, and does not count here."""

    def __init__(self, installation: Installation, package: Package) -> None:
        self.installation, self.package = installation, package
        self.bases, self._declares = cache(self._bases), cache(self._has_scope)

    @cached_property
    def related(self) -> set[Package]:
        """The packages that use it or that it uses, directly or not."""
        place = self.installation, self.package
        found = (*users_of(*place), *used_by(*place))
        return {package for package in found if package.linkages and not is_tensorflow(package)}

    @cached_property
    def _used(self) -> list[Package]:
        others = (package for package in self.installation.packages if not is_tensorflow(package))
        return [other for other in others if uses(self.installation, self.package, other)]

    def _bases(self, other: Package) -> list[Package]:
        """Return the packages that both use."""
        return [p for p in self._used if uses(self.installation, other, p)]

    def is_from_base(self, other: Package, name: str) -> bool:
        """Return whether a variable is of a package that both use, by its namespace or class."""
        name = variable_of(name)
        outermost = scope(name)[0] if is_cxx(name) else name
        return any(self._declares(base, outermost) for base in self.bases(other))

    def _has_scope(self, base: Package, word: str) -> bool:
        mangled = re.compile(rf"_ZZ?N?K?{len(word)}{re.escape(word)}")
        for library in self.installation.of[base]:
            if any(map(mangled.match, library.linkage.names(library.linkage.rows(EXPORT)))):
                return True
        start = rb"(?:namespace|class|struct|inline)\b[^;{(]{0,200}?\b"
        declared = re.compile(start + re.escape(word.encode()) + rb"\b")
        for member in (member for member in base.files() if member.endswith(_HEADERS)):
            with suppress(OSError):
                text = (base.site / member).read_bytes()
                if word.encode() in text and declared.search(text):
                    return True
        return False
