"""What a host provides of a set of names, and which component each belongs to."""

from collections.abc import Collection, Iterable
from itertools import compress, repeat
from weakref import WeakKeyDictionary

import numpy as np

from tfrepair.hosts.index import Library
from tfrepair.hosts.target import Target
from tfrepair.model import NO_NAMES, Component, Names
from tfrepair.support.lean import compacted

Parts = dict[Component, Names]  # with an entry for every component


class Catalog:
    """Answers about one target. An argument named `provided` must have come from `provided()`.

    Sibling libraries repeat most names and many whole sets, so each is worked out once.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._asked: set[str] = set()
        self._rows: dict[str, int] = {}  # in the index, of the names that are provided
        self._provided: set[str] = set()
        self._weak: set[str] = set()
        self._from: dict[Library, set[str]] = {library: set() for library in target.index.libraries}
        self._components: dict[Component, set[str]] = {component: set() for component in Component}
        self._classified: set[str] = set()
        self._splits: WeakKeyDictionary[Names, Parts] = WeakKeyDictionary()
        self._duplicates: WeakKeyDictionary[Names, Parts] = WeakKeyDictionary()
        self._sets: dict[Names, Names] = {}
        self._unions: dict[tuple[Names, ...], Names] = {}

    def one(self, names: Names) -> Names:
        """Return the first equal set that was passed here, so that a copy need not be kept."""
        if (first := self._sets.get(names)) is None:
            first = compacted(names)
            self._sets[first] = first
        return first

    def union(self, sets: Iterable[Names]) -> Names:
        """Return the union of these sets. It and they are kept for as long as the catalog."""
        key = tuple(filter(None, sets))
        if key not in self._unions:
            self._unions[key] = self.one(NO_NAMES.union(*key))
        return self._unions[key]

    def provided(self, names: Names) -> Names:
        """Return those that the host exports."""
        if new := names - self._asked:
            self._asked.update(new)
            self._look_up(list(new))
        return names & self._provided

    def _look_up(self, names: list[str]) -> None:
        index = self.target.index
        hits, rows = index.locate(names)
        found = list(map(names.__getitem__, hits.tolist()))
        self._rows.update(zip(found, rows.tolist(), strict=True))
        self._provided.update(found)
        self._weak.update(compress(found, index.rows["weak"][rows].tolist()))
        for number, known in enumerate(self._from.values()):
            known.update(compress(found, (index.rows["library"][rows] == number).tolist()))

    def strong(self, provided: Names) -> Names:
        """Return those that the host does not export as weak or inline."""
        return provided - self._weak

    def sizes(self, provided: Iterable[str]) -> list[int]:
        """Return the size of each in the host, in order: 0 for code, and where it is unknown."""
        rows = np.fromiter(map(self._rows.__getitem__, provided), np.intp)
        sizes: list[int] = self.target.index.rows["size"][rows].tolist()
        return sizes

    def provider(self, provided: str) -> Library:
        """Return the first of the host's libraries that exports this name."""
        index = self.target.index
        return index.libraries[int(index.rows["library"][self._rows[provided]])]

    def providers(self, provided: Collection[str]) -> list[Library]:
        """Return the `provider` of each of these names, once, in the index's order."""
        return [
            library
            for library, names in self._from.items()
            if names and not names.isdisjoint(provided)
        ]

    def provided_by(self, library: Library, provided: Names) -> Names:
        """Return those whose `provider` is this library."""
        return provided & self._from[library]

    def within(self, libraries: Collection[Library], provided: Names) -> Names:
        """Return those whose `provider` is one of these libraries."""
        others = (library for library in self._from if library not in libraries)
        beyond = NO_NAMES.union(*(self.provided_by(library, provided) for library in others))
        return self.one(provided - beyond if beyond else provided)

    def split(self, names: Names) -> Parts:
        """Return these names by component, whether the host exports them or not."""
        if not (parts := self._splits.get(names)):
            parts = self._splits[names] = self._split(names)
        return parts

    def of_component(self, names: Names, component: Component) -> Names:
        """Return one part of `split`."""
        self._classify(names)
        return names & self._components[component]

    def duplicates(self, names: Names) -> Parts:
        """Return those that the host exports, by component."""
        if not (parts := self._duplicates.get(names)):
            parts = self._duplicates[names] = self._split(self.provided(names))
        return parts

    def _split(self, names: Names) -> Parts:
        if not names:
            return dict.fromkeys(Component, NO_NAMES)
        self._classify(names)
        return {c: self.one(names & known) for c, known in self._components.items()}

    def _classify(self, names: Names) -> None:
        new = names - self._classified
        self._classified |= new
        found = map(self.target.vocabulary.classify, new, repeat(self.target.messages))
        for name, component in zip(new, found, strict=True):
            self._components[component].add(name)
