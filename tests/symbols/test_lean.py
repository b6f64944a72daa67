import pickle
import sys

import pytest

from tfrepair.support.lean import Excerpt, compact


@pytest.mark.parametrize("count", [0, 1, 100, 2456, 8356, 9829, 9830, 9831])
def test_a_compact_set_is_equal_to_a_plain_one_and_no_larger(count):
    names = [str(number) for number in range(count)]
    assert compact(names) == compact(names + names) == frozenset(names)
    assert sys.getsizeof(compact(names)) <= sys.getsizeof(frozenset(set(names)))


def test_an_excerpt_is_the_dict_of_its_keys():
    excerpt = Excerpt({"a": 1, "b": 2, "c": 3}, [frozenset("ax"), frozenset("ab")])
    assert dict(excerpt) == {"a": 1, "b": 2} and len(excerpt) == 2
    assert "c" not in excerpt and "x" not in excerpt
    copied = pickle.loads(pickle.dumps(excerpt))
    assert type(copied) is dict and copied == {"a": 1, "b": 2}
