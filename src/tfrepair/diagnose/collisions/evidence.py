"""The symbols that two libraries both define, and the proof that their builds differ."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfrepair.facts.interfaces import STABLE_NAME, STABLE_NAMESPACES, TOLERANT_NAME
from tfrepair.formats.elf.comparison import Difference, compare
from tfrepair.loader.installation import Library
from tfrepair.model import NO_NAMES, Component
from tfrepair.model.binary import Release
from tfrepair.model.linkage import STATE, WEAK, Rows
from tfrepair.symbols.components import classify
from tfrepair.symbols.libraries import libraries_of
from tfrepair.symbols.names import demangle, is_cxx, scope, variable_of

_MOST_COMPARED = 60  # definitions of one family. Two releases differ in far more than 1 in 60.
_LONGEST_NAME = 90
C_FAMILY, TOLERANT_FAMILY = "C", "tolerant C"


@dataclass(frozen=True)
class Pairs:
    """Symbols of one name in two libraries, as a row of each."""

    ours: Library
    theirs: Library
    rows: Rows
    their_rows: Rows

    @staticmethod
    def between(ours: Library, theirs: Library, rows: Rows, *, any_version: bool = False) -> Pairs:
        """Return those of these symbols that the other library exports."""
        versions = None if any_version else ours.linkage.versions[rows]
        found, their_rows = theirs.linkage.exports.find(ours.linkage.hashes[rows], versions)
        order = np.argsort(found)
        return Pairs(ours, theirs, rows[found[order]], their_rows[order])

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, chosen: np.typing.NDArray[np.bool_] | list[int]) -> Pairs:
        return Pairs(self.ours, self.theirs, self.rows[chosen], self.their_rows[chosen])

    def having(self, flag: int) -> np.typing.NDArray[np.bool_]:
        """Return which of them have a flag in either library."""
        flags = self.ours.linkage.flags[self.rows] | self.theirs.linkage.flags[self.their_rows]
        return flags & flag != 0  # type: ignore[no-any-return]

    @property
    def are_state(self) -> np.typing.NDArray[np.bool_]:
        """Which of them are writable variables in either library."""
        return self.having(STATE)

    @property
    def differ_in_state(self) -> bool:
        """Whether a variable or a class does. A constant, such as a version, tells nothing."""
        is_vtable = np.array([name.startswith("_ZTV") for name in self.names], bool)
        return bool(self.where(self.are_state | is_vtable).difference(Difference.VALUE)[0])

    @property
    def _sides(self) -> tuple[tuple[Library, Rows], ...]:
        return (self.ours, self.rows), (self.theirs, self.their_rows)

    @property
    def strong(self) -> Pairs:
        """Those that come from no header."""
        return self.where(~self.having(WEAK))

    @cached_property
    def names(self) -> list[str]:
        return self.ours.linkage.names(self.rows) if len(self) else []

    def families(self) -> dict[str, Pairs]:
        """Return them by outermost namespace or known component, without the language's runtime.

        Whatever has a stable interface is left out too.
        """
        members: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            if (family := family_of(name)) is not None:
                members.setdefault(family, []).append(position)
        return {family: self.where(positions) for family, positions in members.items()}

    def difference(self, least: Difference = Difference.CODE) -> tuple[Difference, str]:
        """Return the most telling difference that is at least `least`, and a line that shows it."""
        sizes, their_sizes = (
            self.ours.file.sizes[self.rows],
            self.theirs.file.sizes[self.their_rows],
        )
        resized = (sizes != their_sizes) & (sizes > 0) & (their_sizes > 0)
        is_data = np.zeros(len(self), bool)
        for library, own in self._sides if resized.any() else ():
            is_data |= library.contents.some(own).data
        wanted = [np.flatnonzero(resized & is_data)[:1]]
        wanted.append(np.flatnonzero(resized)[: int(least is Difference.CODE)])
        alike = np.flatnonzero(~resized)
        wanted.append(alike[:: len(alike) // _MOST_COMPARED + 1])
        for position in np.concatenate(wanted[: 1 if least is Difference.SIZE else None]).tolist():
            rows = int(self.rows[position]), int(self.their_rows[position])
            found = compare(self.ours.contents, rows[0], self.theirs.contents, rows[1])
            if found >= least:
                name = short(self.where([position]).names[0])
                sized = f"takes {sizes[position]:,} bytes here and {their_sizes[position]:,} there"
                what = (
                    "has other values there" if found is Difference.VALUE else "is other code there"
                )
                return found, f"the two differ: {name} {sized if resized[position] else what}"
        return Difference.NONE, ""


def family_of(name: str) -> str | None:
    """Return the body of code that a name is of; None where any definition of it will do."""
    name = variable_of(name)
    if TOLERANT_NAME.match(name):
        return TOLERANT_FAMILY
    component = classify(name, NO_NAMES)
    if component is Component.RUNTIME:
        return None
    if component is not Component.OTHER:
        return str((Component.CORE if component is Component.MESSAGES else component).value)
    if not is_cxx(name):
        return None if STABLE_NAME.match(name) else C_FAMILY
    outermost = scope(name)[0]
    return None if outermost in STABLE_NAMESPACES else f"{outermost}::"


def component_of(family: str) -> Component:
    return next(
        (component for component in Component if component.value == family), Component.OTHER
    )


def embedded_in(names: list[str], component: Component) -> tuple[Release, ...]:
    """Return the libraries that these symbols of one component come from."""
    if component is not Component.OTHER:
        return (Release(component.value, component.label, None),)
    return tuple(Release(name, name, None) for name in libraries_of(names))


def short(name: str) -> str:
    """Return a symbol as a programmer writes it, cut to fit in a line."""
    text = demangle(name)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."


def some(names: list[str]) -> str:
    """Return the shortest name, and how many more there are."""
    first = short(min(names, key=lambda name: (len(name), name)))
    return first + f" and {len(names) - 1:,} more" * (len(names) > 1)
