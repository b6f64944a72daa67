"""Large collections that are kept for long, in little memory."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

T = TypeVar("T")
V = TypeVar("V")
_SLOT_BYTES = 16  # a hash and a pointer


def compact(items: Sequence[T]) -> frozenset[T]:
    """Return a set of these with the smallest table that CPython allows, often half the usual.

    A table quadruples when it is three fifths full, and a copy gets over twice the slots it needs.
    So a quarter as many items as the right table has slots are copied, and the rest added.
    """
    first = (1 << (len(items) * 5 // 3 + 1).bit_length()) // 4
    return frozenset(set(items[:first])).union(items[first:])


def compacted(items: frozenset[T]) -> frozenset[T]:
    """Return this set, or a `compact` copy if that is smaller."""
    slots = 1 << (len(items) * 5 // 3 + 1).bit_length()
    return items if sys.getsizeof(items) < 2 * slots * _SLOT_BYTES else compact(list(items))


class Excerpt(Mapping[T, V]):
    """The items of `whole` whose keys are in one of the sets. It pickles as a plain dict."""

    def __init__(self, whole: Mapping[T, V], sets: Sequence[frozenset[T]]) -> None:
        self._whole, self._sets = whole, sets

    def __getitem__(self, key: T) -> V:
        for keys in self._sets:
            if key in keys:
                return self._whole[key]
        raise KeyError(key)

    def __iter__(self) -> Iterator[T]:
        parts = (
            keys.difference(*self._sets[:n]) if n else keys for n, keys in enumerate(self._sets)
        )
        return filter(self._whole.__contains__, chain.from_iterable(parts))

    def __len__(self) -> int:
        return len([*iter(self)])

    def __reduce__(self) -> tuple[Any, ...]:
        keys = [*iter(self)]
        return dict, (dict(zip(keys, map(self._whole.__getitem__, keys), strict=True)),)


def without(mapping: Mapping[T, V], keys: frozenset[T]) -> Mapping[T, V]:
    """Return the other items."""
    if isinstance(mapping, Excerpt):
        return Excerpt(mapping._whole, [each - keys for each in mapping._sets])
    return {key: value for key, value in mapping.items() if key not in keys}
