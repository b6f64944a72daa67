"""tensorflow-text 2.21.1: two dozen op libraries, each with TensorFlow's messages and protobuf."""

import re

import pytest

from tests.support.cache import ROOT, environment
from tests.support.command import findings, fix, tfrepair
from tests.support.corpus import CASES
from tests.support.tensorflow import assert_passes
from tests.support.wheels import install

SCRIPT = (ROOT / "testdata/text_calls.py").read_text()
CALLED = set(re.findall(r"^# (\w+\.so)$", SCRIPT, re.MULTILINE))
TRAIN = """
import sentencepiece
lines = (f"hello world {{i}}" for i in range(200))
train = sentencepiece.SentencePieceTrainer.train
train(sentence_iterator=lines, model_prefix={model!r}, vocab_size=25)
"""


@pytest.mark.corpus
@pytest.mark.parametrize("shrink", [False, True], ids=["whole", "shrunk"])
def test_calls_into_many_op_libraries(shrink, tmp_path):
    """Repaired against tensorflow-cpu, the wheel must work on the GPU build of that release too."""
    case, model = CASES["text"], str(tmp_path / "pieces")
    assert_passes(environment("sentencepiece==0.2.0"), TRAIN.format(model=model), modes=[None])
    fixed, result = fix(case.published(), case.env(), tmp_path / "out", *["--shrink"] * shrink)
    for distribution in ("tensorflow-cpu", "tensorflow"):
        env = environment(f"{distribution}==2.21.0")
        site = install(fixed, tmp_path / distribution, env)
        assert_passes(env, SCRIPT, site, variables={"MODEL": model + ".model"})
    assert not shrink or fixed.stat().st_size <= 20_000_000

    relinked = {change["library"] for change in result["changes"] if change["relinked"]}
    retired = {
        finding["library"]
        for finding in findings(result, "remaining")
        if "retired copy of protobuf" in finding["message"]
    }
    assert relinked == retired
    assert {library.rpartition("/")[2] for library in retired} >= CALLED
    assert len(CALLED) == 16


@pytest.mark.corpus
def test_the_output_fits_on_a_screen(tmp_path):
    case = CASES["text"]
    done = tfrepair("fix", case.published(), "--tensorflow", case.env(), cwd=tmp_path)
    assert len((done.stdout + done.stderr).splitlines()) <= 30, done.stdout + done.stderr
    assert "fixed[split-runtime]" in done.stdout and "error" not in done.stdout
