"""Workers do not look for cycles, so a proof must free itself before its library is written."""

import gc
import weakref

import pytest

import tfrepair
from tests.prove.test_boundary import HARMLESS, built
from tests.support.mini import OP
from tfrepair.prove import proof as module

pytestmark = pytest.mark.slow


def test_graph_is_freed_when_the_proof_returns(tmp_path, monkeypatch):
    mini, op = built(tmp_path, *HARMLESS["call"])
    graphs, left = [], tmp_path / "left"
    prove, graph = module.prove, module.Graph

    def watched(*arguments):
        graphs.append(weakref.ref(made := graph(*arguments)))
        return made

    def counting(*arguments):  # the workers are forked, so they call this
        assert not gc.isenabled()
        proof = prove(*arguments)
        left.write_text(f"{sum(bool(each()) for each in graphs)} of {len(graphs)}")
        return proof

    monkeypatch.setattr(module, "Graph", watched)
    monkeypatch.setattr(module, "prove", counting)
    wheel = mini.wheel(tmp_path, {OP: op})
    tfrepair.fix(wheel, tensorflow=str(mini.site), wheel_dir=str(tmp_path / "out"), search=False)
    assert left.read_text() == "0 of 1"
