import random
from types import SimpleNamespace

import pytest

from tfrepair.isa import machines


@pytest.mark.parametrize("arch", machines.MACHINES)
@pytest.mark.parametrize("piece", [4, 16, 1000])
def test_a_sweep_in_pieces_finds_what_a_whole_one_does(arch, piece, monkeypatch):
    monkeypatch.setattr(machines, "_PIECE", piece)
    machine, start = machines.MACHINES[arch], 0x7000_0000
    # Rich in the bytes that x86_64's sweep looks at in pairs.
    code = bytes(random.Random(1).choices([0x0F, 0x84] * 20 + list(range(256)), k=6002))
    image = SimpleNamespace(read=lambda address, size: code[address - start :][:size])

    def pairs(sites, targets):
        return list(zip(sites.tolist(), targets.tolist(), strict=True))

    whole = pairs(*machine.suspects(code, start))
    swept = machine.sweep(image, [range(start, start + len(code))])
    assert len(whole) > 100
    assert sorted(pair for found in swept for pair in pairs(*found)) == sorted(whole)
