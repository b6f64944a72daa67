"""Searching and interning names without decoding them gives what plain strings would."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrepair.symbols.interning import HashedNames, Interner
from tfrepair.symbols.packed import PackedNames
from tfrepair.symbols.sieve import build_sieve, sift

names = st.lists(st.text("ab_\xe9", max_size=20), max_size=30)
seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def with_shared_ends(strings):
    """Each string, and then the second half of each, stored as a linker stores it."""
    whole = PackedNames.of(strings)
    starts = np.concatenate([whole.starts, (whole.starts + whole.ends) // 2])
    halves = [string[len(string) // 2 :] for string in strings]
    return PackedNames(whole.text, starts, np.tile(whole.ends, 2)), strings + halves


@seeded
@given(names, st.text("ab_", min_size=1, max_size=3))
def test_containing(strings, part):
    packed, plain = with_shared_ends(strings)
    assert packed.containing(part) == {row: n for row, n in enumerate(plain) if part in n}


@seeded
@given(names, names)
def test_among(strings, others):
    packed, plain = with_shared_ends(strings)
    wanted = {*others, *plain[::3]}
    assert packed.among(wanted) == {row: n for row, n in enumerate(plain) if n in wanted}


def test_sieve_passes_its_own_names_and_few_others():
    own, others = ([f"_ZN{kind}{n}Ev" for n in range(50_000)] for kind in ("3own", "5other"))
    sieve = build_sieve(PackedNames.of(own))
    assert sift(sieve, PackedNames.of(own).keys()).all()
    assert sift(sieve, PackedNames.of(others).keys()).mean() < 0.01


def hashed(strings):
    return HashedNames.of([string.encode("latin-1") for string in strings])


@seeded
@given(st.lists(names, max_size=5))
def test_interner_gives_back_every_name(libraries):
    interner = Interner()
    for strings in libraries:
        assert interner.strings(hashed(strings)).tolist() == strings


def test_a_name_that_was_seen_before_is_the_same_string():
    interner, strings = Interner(), [f"name{number}" for number in range(100_000)]
    first, second = (interner.strings(hashed(strings)).tolist() for _ in range(2))
    assert first == second == strings
    assert all(a is b for a, b in zip(first, second, strict=True))
