"""The oracle sees a wrong decision, and what it calls right works on real TensorFlow."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.oracle import trial
from tests.oracle.builds import RELEASE
from tests.oracle.placement import placement
from tests.oracle.verdict import Comparison
from tests.published.test_real_ops import DESCRIBE, OP
from tests.support.cache import CACHE
from tests.support.mini import compile_mini, mini_tensorflow
from tests.support.ops import load_op
from tests.support.tensorflow import assert_passes, tensorflow
from tests.support.toolchain import LINKERS, Toolchain
from tests.support.wheels import unpack


@pytest.mark.parametrize("linker", LINKERS)
def test_each_kind_of_wrong_decision_is_seen(linker, tmp_path, monkeypatch):
    mini, tools = mini_tensorflow(), Toolchain(linker=linker)
    own, *copy = (compile_mini(tools, f) for f in ("references.cc", "runtime.cc", "messages.cc"))
    link = (*mini.link_flags, f"-Wl,-Map={tmp_path}/_op.map")
    library = tools.link_copy(tmp_path / "_op.so", [own], copy, "symbolic", *link)
    monkeypatch.setattr(trial, "target", lambda _: mini.site)
    build = SimpleNamespace(arch="x86_64", seed=1, debug_files=lambda _: ())
    _, (share, proof) = trial.repair(build, tmp_path)
    placed, edits = placement(tmp_path, linker, CACHE), proof.relinking

    def wrong(**changes):
        changed = replace(proof, relinking=replace(edits, **changes))
        return " ".join(Comparison(library, "x86_64", placed, [own], share, changed).wrong)

    assert not wrong()
    assert "is left to the copy's variable" in wrong(code={})
    assert "another offset" in wrong(
        code={r: to._replace(addend=99) for r, to in edits.code.items()}
    )
    assert "is kept" in wrong(retired={})
    first = min(edits.retired)
    assert "the op's initialiser" in wrong(retired=dict.fromkeys(range(first - 64, first + 64), ""))


@pytest.mark.corpus
@pytest.mark.parametrize("seed", [41, 60, 61, 101, 103])
def test_real_code_runs_on_real_tensorflow(seed, tmp_path):
    result = trial.try_seed(seed, keep=tmp_path)
    assert result.verdict == "right", result.detail
    site = unpack(next(tmp_path.glob("wheelhouse/*.whl")), tmp_path / "site")
    script = f"""
import ctypes
use_the_api = ctypes.CDLL({str(site / OP)!r}).use_the_api
use_the_api.restype = ctypes.c_char_p
assert (said := use_the_api()) == b"Sample 7 2 2 one-pool", said
"""
    assert_passes(tensorflow(RELEASE), load_op(site, OP) + DESCRIBE + script)
