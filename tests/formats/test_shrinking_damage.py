"""`--shrink` reads tables that nothing else does. Damage there is bad input too."""

import random
import struct

import lief
import pytest

from tests.support.command import assert_one_line_error, tfrepair
from tests.support.mini import OP, faulty_op, mini_tensorflow
from tests.support.shrinking import KINDS, sample

ROUNDS = 270


def tables(data):
    """Where each section and header table lies, so that small ones are damaged as often."""
    binary = lief.parse(list(data))
    found = [(s.offset, s.offset + s.size) for s in binary.sections if s.offset and s.size]
    found += [(0, 1024), (len(data) - 2048, len(data))]
    return [range(start, min(end, len(data))) for start, end in found if start < len(data)]


def damaged(data, spans, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 6])):
        span = chance.choice(spans)
        place = chance.choice(span[: chance.choice([32, None])])
        value = chance.choice([b"\0", b"\1", b"\x7f", b"\xff", bytes(4), chance.randbytes(1)])
        data[place : place + len(value)] = value[: len(data) - place]
    return bytes(data)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_damage_gives_only_our_own_errors(kind, tmp_path):
    whole = sample(kind, tmp_path)
    spans = tables(whole.data)
    for seed in range(ROUNDS):
        whole.shrink(damaged(whole.data, spans, random.Random(seed)), tmp_path / "library")


def test_a_name_outside_the_string_table(tmp_path):
    data, binary = bytearray(faulty_op().read_bytes()), lief.parse(faulty_op())
    # The name of the file that the first needed version is in, which only shrinking looks up.
    struct.pack_into("<I", data, binary.get_section(".gnu.version_r").offset + 4, 1 << 30)
    mini = mini_tensorflow()
    wheel = mini.wheel(tmp_path, {OP: bytes(data)})
    done = tfrepair("fix", wheel, "--tensorflow", mini.site, "-w", tmp_path / "out", "--shrink")
    assert_one_line_error(done, OP, "outside its string table")
