"""Comparing where the loader bound a wheel's symbols with where they are meant to go."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfrepair.commands.verify.expected_bindings import Intention
from tfrepair.formats.elf.slots import Slot
from tfrepair.hosts.catalog import Catalog
from tfrepair.observe.reading import NOWHERE
from tfrepair.report.phrases import count
from tfrepair.report.types import BindingReport
from tfrepair.symbols.names import examples


@dataclass
class _Seen:
    """One library's symbols, by where some run found them bound."""

    host: set[str] = field(default_factory=set)
    elsewhere: set[str] = field(default_factory=set)
    null: set[str] = field(default_factory=set)


class Bindings:
    """The readings of all runs beside one host, whose files lie in `places`."""

    def __init__(
        self, intentions: Mapping[str, Intention], host: str, places: Iterable[Path]
    ) -> None:
        self._intentions, self._host = intentions, host
        self._places = [place.resolve() for place in places]
        self._seen: dict[str, _Seen] = defaultdict(_Seen)

    def add(self, member: str, providers: Mapping[str, Sequence[str]]) -> Iterator[str]:
        """Take in one run's reading of a library, and yield what is wrong in it."""
        meant, seen = self._intentions[member], self._seen[member]
        for provider, names in providers.items():
            file = Path(provider)
            if provider == NOWHERE:
                seen.null.update(names)
            elif any(map(file.is_relative_to, self._places)):
                seen.host.update(names)
                if wrong := meant.isolated.intersection(names):
                    yield (
                        f"{member}: {self._host}'s {file.name} took {count(len(wrong), 'symbol')}"
                        f" that must stay in the wheel: {examples(wrong)}"
                    )
            else:
                seen.elsewhere.update(names)
                if wrong := meant.shared.intersection(names):
                    yield (
                        f"{member}: {file.name} took {count(len(wrong), 'symbol')}"
                        f" that must come from {self._host}: {examples(wrong)}"
                    )

    def reports(self, slots: Mapping[str, Sequence[Slot]], catalog: Catalog) -> list[BindingReport]:
        """Return an entry for each library, even one that no run loaded."""
        reports: list[BindingReport] = []
        for member, meant in sorted(self._intentions.items()):
            seen = self._seen[member]
            read = seen.host | seen.elsewhere | seen.null
            # An import that only the host ever answers is a plain use of it.
            captured = seen.host & (meant.own | seen.elsewhere | seen.null)
            parts = catalog.split(frozenset(captured - meant.isolated - meant.shared))
            reports.append(
                {
                    "library": member,
                    "read": len(read),
                    "unread": len({slot.name for slot in slots[member]} - read),
                    "isolated": len(meant.isolated & read),
                    "shared": len(meant.shared & (read - seen.null)),
                    "not_isolated": sorted(meant.isolated & seen.host),
                    "not_shared": sorted(meant.shared & seen.elsewhere),
                    "captured": {c.value: sorted(names) for c, names in parts.items() if names},
                }
            )
        return reports
