"""The first seeds of `python -m tests.differential.neighbours`."""

import pytest

from tests.differential.neighbours.trial import try_seeds

pytestmark = pytest.mark.slow


def test_no_wheel_or_pair_is_worse_for_its_repair():
    """Refusing everything, or changing nothing, must not pass: most wheels are cured."""
    results = try_seeds(range(4))
    assert not [result for result in results if result.verdict == "wrong"]
    cured = [result.cured for result in results if len(result.wheels) == 1]
    assert len(cured) == 20 and sum(cured) >= 12


def test_the_c_library_is_not_lost_with_the_copy_that_linked_it():
    """In this seed only a wheel's protobuf links libc, and the repair takes that away."""
    assert "libc.so" not in str([result.faults for result in try_seeds([16])])
