"""The targets' exports, as the reader of a linker map asks for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfrepair.hosts.index import read_exports
from tfrepair.hosts.sources import Source, open_source
from tfrepair.hosts.target import Target
from tfrepair.model import Platform
from tfrepair.support.errors import TargetError

if TYPE_CHECKING:
    from tfrepair.symbols.lookup import Lookup


class ExportsOf(NamedTuple):
    """A `formats.debug_files.TargetExports`, for targets of one platform."""

    targets: Sequence[Target]

    def sizes(self, names: Sequence[str]) -> dict[str, int]:
        found: dict[str, set[int]] = {}
        for target in self.targets if names else ():
            hits, rows = target.index.locate(names)
            for hit, size in zip(
                hits.tolist(), target.index.rows["size"][rows].tolist(), strict=True
            ):
                found.setdefault(names[hit], set()).add(size)
        return {name: size for name, (size, *others) in found.items() if size and not others}

    def strong(self, names: Sequence[str]) -> set[str]:
        found: set[str] = set()
        for target in self.targets if names else ():
            hits, rows = target.index.locate(names)
            found.update(names[hit] for hit in hits[~target.index.rows["weak"][rows]].tolist())
        return found

    def lookup(self) -> Lookup | None:
        from tfrepair.hosts.distribution import open_distribution

        if not self.targets:
            return None
        places = (
            (open_source if target.is_tensorflow else open_distribution, target.location)
            for target in self.targets
        )
        return _lookup(tuple(places), self.targets[0].platform)


@lru_cache(maxsize=1)
def _lookup(
    locations: tuple[tuple[Callable[[Path], Source], Path], ...], platform: Platform
) -> Lookup | None:
    """An index keeps only hashes, so the names are read from the libraries again."""
    from tfrepair.symbols.lookup import Lookup  # slow to import, and only a map needs it

    functions: set[str] = set()
    variables: set[str] = set()
    try:
        for opener, location in locations:
            for _, exports in read_exports(opener(location), platform):
                names, data = list(exports.names), (exports.sizes > 0) | exports.state
                functions.update(compress(names, (~data).tolist()))
                variables.update(compress(names, data.tolist()))
    except (TargetError, OSError):
        return None
    return Lookup(functions, variables)
