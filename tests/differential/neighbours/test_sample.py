"""The first seeds of `python -m tests.differential.neighbours`."""

import pytest

from tests.differential.neighbours.trial import try_seeds

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(4))
def test_no_wheel_or_pair_is_worse_for_its_repair(seed):
    """Refusing everything, or changing nothing, must not pass."""
    results = try_seeds([seed])
    assert not [result for result in results if result.verdict == "wrong"]
    assert sum(result.cured for result in results) >= 2
