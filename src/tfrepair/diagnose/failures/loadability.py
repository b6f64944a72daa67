"""Whether each package can load at all, asked without running anything.

A library may be there only for some machines, or get what it lacks in a way that cannot be read.
So it is an error only if importing the package is seen to need it. It is a warning if the package
has no other module, or the fault lies with a package that it was built on. The rest needs a run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tfrepair.diagnose.failures.fault import Fault
from tfrepair.diagnose.failures.missing import Missing
from tfrepair.diagnose.failures.shadowed import Shadowed
from tfrepair.facts import gpu
from tfrepair.loader.import_names import import_name, module_name
from tfrepair.loader.installation import Library
from tfrepair.loader.loads import Loads
from tfrepair.model import Severity
from tfrepair.model.linkage import EXPORT, IMPORT, REFERENCED, WEAK, Rows, Table
from tfrepair.packages.import_time import imported_with
from tfrepair.packages.installed import Installed


def find_unloadable(loads: Loads, diagnosed: Collection[Installed]) -> Iterator[Fault]:
    """Yield at most one for each package. What `diagnosed` lack of TensorFlow is told elsewhere."""
    shadowed = Shadowed(loads)
    yield from shadowed.foreseen()
    search = _Search(loads, Missing(loads, shadowed), diagnosed)
    for package in (package for package in loads.alone if package.is_package):
        if not (package.error or package.unread) and (fault := search.worst(package)):
            yield fault


@dataclass
class _Search:
    loads: Loads
    missing: Missing
    diagnosed: Collection[Installed]

    @cached_property
    def _unanswered(self) -> dict[Library, Rows]:
        """The strong imports whose names no library has. Python's are unknown without a Python."""
        known = list(self.loads.loaded_by) if self.loads.installation.python else []
        users = (x for x in known if x.package.is_package)
        rows = {x: x.linkage.rows(IMPORT | REFERENCED, WEAK) for x in users}
        columns = (x.linkage.hashes[own] for x, own in rows.items())
        names = np.unique(np.concatenate([np.zeros(0, np.uint64), *columns]))
        wanted, is_absent = Table.of([names]), np.ones(len(names), bool)
        for library in known:
            is_absent[wanted.find(library.linkage.hashes[library.linkage.rows(EXPORT)])[1]] = False
        absent = Table.of([names[is_absent]])
        found = {x: own[absent.has(x.linkage.hashes[own])] for x, own in rows.items()}
        return {library: own for library, own in found.items() if len(own)}

    def _lacks(self, package: Installed) -> dict[Library, tuple[str, str]]:
        """Return for each library that cannot load a dependency, with any version that it lacks."""
        found: dict[Library, tuple[str, str]] = {}
        process = self.loads.alone[package]
        for user in self.loads.libraries_of(package):
            for name in user.linkage.needed:
                if not (provider := process.dependencies[user][name]):
                    if user not in found or gpu.OPTIONAL_LIBRARY.match(name):
                        found[user] = name, ""
                elif provider.file.versions and user not in found:
                    needed = user.file.needed_versions.get(name, frozenset[str]())
                    if absent := needed - provider.file.versions:
                        found[user] = name, max(absent)
            if user in self._unanswered:
                found.setdefault(user, ("", ""))
        return found

    def worst(self, package: Installed) -> Fault | None:
        if not (lacks := self._lacks(package)):
            return None
        process, roots = self.loads.alone[package], self.loads.roots[package]
        failing = {root: [x for x in process.search_list(root) if x in lacks] for root in roots}
        modules = [root for root in roots if root.is_module]
        imported = cache(
            lambda: set(imported_with(package, import_name(package) or "", needed=True))
        )
        found = []
        for root, users in failing.items():
            # The loader finds all files before it looks for a symbol.
            users.sort(key=lambda user: not lacks[user][0])
            if not users or any(gpu.OPTIONAL_LIBRARY.match(lacks[user][0]) for user in users):
                continue
            user = users[0]
            if user.package.is_package and user.package is not package:
                continue  # it is told of that package
            if package in self.diagnosed and self.loads.uses_tensorflow(user):
                continue
            is_sure = root.is_module and module_name(root) in imported()
            is_only = root.is_module and all(failing[module] for module in modules)
            if is_sure or is_only or self._is_mismatch(package, root, user, lacks[user][0]):
                found.append((not is_sure, root.member, user))
        if not found:
            return None
        is_unsure, _, user = min(found, key=lambda each: each[:2])
        fault = self._explained(package, user, *lacks[user])
        return fault.graded(Severity.WARNING) if is_unsure else fault

    def _is_mismatch(self, package: Installed, root: Library, user: Library, name: str) -> bool:
        """Return whether what is missing belongs to another package that this one is built on."""
        process = self.loads.alone[package]
        if not name:
            others = (x.package for x in process.search_list(user) if x.package is not package)
            is_built_on = any(other.key in package.requires for other in others)
        elif process.dependencies[user][name]:
            is_built_on = True  # a version is missing, which no loader overlooks
        else:
            other = self.missing.other_release(name, package)
            is_built_on = bool(other and other.package is not package)
        return is_built_on and self.loads.is_plain(package, root)

    def _explained(self, package: Installed, user: Library, name: str, version: str) -> Fault:
        if not name:
            symbol = min(user.linkage.names(self._unanswered[user]))
            return self.missing.symbol(symbol, user, package)
        if provider := self.loads.alone[package].dependencies[user][name]:
            return self.missing.version(version, user, provider, package)
        return self.missing.library(name, user, package)
