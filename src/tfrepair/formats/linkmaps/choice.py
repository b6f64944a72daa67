"""What the formats share in deciding which map is a library's."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from tfrepair.formats.described import Contribution
from tfrepair.formats.linkmaps import LinkMap
from tfrepair.formats.linkmaps.records import Output, Piece
from tfrepair.support.errors import InputError

Fitting = tuple[LinkMap, list[Piece]]


def section_misfit(
    sections: Iterable[Output], outputs: Sequence[Output], may_shrink: Collection[str] = ()
) -> str | None:
    """Return how the map disagrees with the library's sections, code first, or None."""
    listed: Mapping[str, Output] = {o.name: o for o in reversed(outputs) if o.size}
    for section in sorted(sections, key=lambda section: not section.name.endswith("text")):
        if section in outputs:
            continue
        name, other = section.name, listed.get(section.name)
        if not other:
            return f"it has no {name}"
        if other.size != section.size and not (name in may_shrink and section.size < other.size):
            return f"its {name} has {other.size:,} bytes, and the library's has {section.size:,}"
        if other.address != section.address:
            return f"its {name} is at {other.address:#x}, and the library's at {section.address:#x}"
    return None


def only(fitting: Sequence[Fitting]) -> Fitting | None:
    """Return the map that fits. Raises InputError if several do, and they say different things."""
    for other in fitting[1:]:
        if _content(other[1]) != _content(fitting[0][1]):
            raise InputError(
                f"two different linker maps fit it, {fitting[0][0].path} and {other[0].path}:"
                " pass only its own with --debug-file"
            )
    return fitting[0] if fitting else None


def _content(pieces: list[Piece]) -> list[tuple[object, ...]]:
    """Without the paths, which differ between two links of one library."""
    return [(p.address, p.size, p.unit, sorted(p.labels)) for p in pieces if p.size or p.labels]


def joined(ranges: Iterable[Contribution]) -> list[Contribution]:
    """Return the ranges sorted, with those of one object file that touch made one.

    Ranges of different files that overlap are left out.
    """
    kept: list[Contribution] = []
    for item in sorted(ranges, key=lambda item: (item.thread_local, item.start)):
        last = kept[-1] if kept and kept[-1].thread_local == item.thread_local else None
        if last and (item.start < last.end or (item.start, item.unit) == (last.end, last.unit)):
            unit = last.unit if item.unit == last.unit else 0
            kept[-1] = last._replace(end=max(last.end, item.end), unit=unit)
        else:
            kept.append(item)
    return sorted(item for item in kept if item.unit)
