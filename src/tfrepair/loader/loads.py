"""The loads that using each package of an installation makes, and what it gets when it is alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from tfrepair.facts.tensorflow import PLUGIN_FOLDER, library_role
from tfrepair.loader.global_loads import GlobalLoad, global_loads, unlinked_in
from tfrepair.loader.installation import PYTHON, Installation, Library
from tfrepair.loader.process import NOWHERE, Load, Process
from tfrepair.packages.installed import Installed
from tfrepair.packages.openings import Openings, openings_in, stem


class Loads:
    """Python's own modules count as a package."""

    # Where one library has to stand for all that a collision harms, these come first.
    in_focus: Sequence[Library] = ()

    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.start = installation.bind(())
        self.globals: list[GlobalLoad] = list(global_loads(installation))
        self.roots = {p: unlinked_in(own) for p, own in installation.of.items()}
        self.roots[PYTHON] = installation.python_modules
        self.of = {package: self._sequence(package) for package in self.roots}
        self.alone: dict[Installed, Process[Library]] = {
            package: installation.bind(loads) for package, loads in self.of.items() if loads
        }
        self._named: dict[Installed, frozenset[str]] = {}

    def _sequence(self, package: Installed) -> list[Load[Library]]:
        """What it opens globally comes first, and then its modules."""
        own = (each for each in self.globals if each.package is package and each.runs_on_import)
        roots = sorted(self.roots[package], key=lambda root: not root.is_module)
        return [*(load for each in own for load in each.loads), *map(Load, roots)]

    def libraries_of(self, package: Installed) -> list[Library]:
        """Return what using it loads, besides what Python starts with."""
        process = self.alone.get(package)
        return process.libraries[len(self.start.libraries) :] if process else []

    @cached_property
    def loaded_by(self) -> dict[Library, list[Installed]]:
        """Every library that anything loads, with the packages that do: its own first."""
        users: dict[Library, list[Installed]] = defaultdict(list)
        users.update((library, [PYTHON]) for library in self.start.libraries)
        for package in self.alone:
            for library in self.libraries_of(package):
                place = 0 if library.package is package else len(users[library])
                users[library].insert(place, package)
        return dict(users)

    def roots_for(self, package: Installed, library: Library) -> list[Library]:
        """Return the package's roots that load this library, its modules first."""
        process = self.alone[package]
        roots = dict.fromkeys(load.library for load in self.of[package])
        return [root for root in roots if library in process.search_list(root)]

    def is_plain(self, package: Installed, library: Library) -> bool:
        """Return whether the package is seen to load it: for a module, or by a name in its Python.

        Any other library, such as a plugin, merely could be loaded.
        """
        roots = [] if library in self.start.numbers else self.roots_for(package, library)
        if not roots or any(root.is_module for root in roots) or package.is_tensorflow:
            return True
        if not package.loading_code:  # then its libraries are all that there is to use
            return True
        if package not in self._named:
            stems = {stem(load.library.path) for load in self.of[package]}
            found = (openings_in(text, stems) for _, text in package.sources())
            self._named[package] = Openings.of_all(found).named
        made_global = (
            r for x in self.globals if x.package is package and x.is_plain for r in x.roots
        )
        return any(stem(r.path) in self._named[package] for r in roots) or any(
            root in roots for root in made_global
        )

    def is_built_on(self, user: Installed, base: Installed) -> bool:
        """Return whether a library of one links a library of the other."""
        return user is not base and base in self._built_on.get(user, ())

    @cached_property
    def _built_on(self) -> dict[Installed, set[Installed]]:
        return {
            package: {x.package for x in self.libraries_of(package) if x.package.is_package}
            for package in self.alone
        }

    def are_linked(self, one: Installed, other: Installed) -> bool:
        """Return whether one package was built against the other, and so means to share with it."""
        return self.is_built_on(one, other) or self.is_built_on(other, one)

    def uses(self, user: Installed, base: Installed) -> bool:
        """Return whether it requires, links or imports the other package."""
        return user is not base and (
            base.key in user.requires or self.is_built_on(user, base) or user.imports(base)
        )

    def related(self, package: Installed) -> set[Installed]:
        """Return the packages that use it or that it uses, directly or through others."""
        users = self._reached(package, lambda each, other: self.uses(other, each))
        return {*users, *self._reached(package, self.uses)}

    def _reached(
        self, first: Installed, leads: Callable[[Installed, Installed], bool]
    ) -> list[Installed]:
        order = [first]
        for each in order:
            order += [p for p in self.installation.packages if p not in order and leads(each, p)]
        return order[1:]

    def uses_tensorflow(self, library: Library) -> bool:
        """Return whether it links TensorFlow, calls it without linking it, or is its plugin."""
        needed, rows = library.linkage.needed, library.file.from_tensorflow
        if library.member.startswith(f"{PLUGIN_FOLDER}/") or any(map(library_role, needed)):
            return True
        if not len(rows):
            return False
        own = (Load(x, True) for x in self.installation.of[library.package] if x is not library)
        process = self.installation.bind([*own, Load(library)])
        return NOWHERE in process.resolve(library, rows).providers
