"""A second release of a package, which Python passes over, but whose libraries are loaded."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tfrepair import formats
from tfrepair.diagnose.failures.fault import Fault, error
from tfrepair.loader.installation import Library
from tfrepair.loader.loads import Loads
from tfrepair.model import Severity
from tfrepair.packages.installed import Installed, shadowed_packages

_EVERY_SITE = b"getsitepackages"


class Shadowed:
    def __init__(self, loads: Loads) -> None:
        self._loads = loads

    @cached_property
    def _releases(self) -> dict[Installed, Installed]:
        """Each, with the one that is imported."""
        installation = self._loads.installation
        first = {package.key: package for package in installation.packages if package.libraries}
        paths = installation.interpreter.paths if installation.interpreter else []
        return {
            hidden: first[hidden.key]
            for hidden in shadowed_packages(paths)
            if hidden.key in first and hidden.version != first[hidden.key].version
        }

    @cached_property
    def _owners(self) -> dict[str, Installed]:
        return {
            os.path.realpath(hidden.place_of(member)): hidden
            for hidden in self._releases
            for member in filter(formats.LIBRARY_NAME.search, hidden.files())
        }

    def owner(self, library: Library | None) -> Installed | None:
        return self._owners.get(library.path) if library else None

    def fault(self, library: Library) -> Fault:
        """For one of theirs that is loaded."""
        hidden = self._owners[library.path]
        member = os.path.relpath(library.path, hidden.site)
        return self._fault(hidden, f"its {member} is loaded too")

    def blame(self, fault: Fault, *libraries: Library | None) -> Fault:
        """Return the fault, or the second release that some of its libraries come from."""
        for library in libraries:
            if library and self.owner(library):
                return self.fault(library).showing(fault.finding.message.removesuffix("."))
        return fault

    def _fault(self, hidden: Installed, how: str) -> Fault:
        first = self._releases[hidden]
        message = f"{first} is imported, but {hidden} lies in {hidden.site}, and {how}."
        text = f"uninstall {hidden} from {shlex.quote(str(hidden.site))}, or take that off the path"
        return Fault(
            first, error("shadowed-release", None, message), None, (("search-path", text),)
        )

    def foreseen(self) -> Iterator[Fault]:
        """Yield those that a dependency leads to, or that the imported release would look for."""
        for hidden, first in self._releases.items():
            reached = next((x for x in self._loads.loaded_by if self.owner(x) is hidden), None)
            if reached:
                yield self.fault(reached).graded(Severity.WARNING)
                continue
            sources = first.sources() if hidden in self._owners.values() else ()
            for member in (member for member, text in sources if _EVERY_SITE in text):
                fault = self._fault(hidden, "its libraries may be loaded too")
                evidence = (f"{member} searches every site-packages",)
                finding = fault.finding._replace(severity=Severity.WARNING, evidence=evidence)
                yield replace(fault, finding=finding)
                break
