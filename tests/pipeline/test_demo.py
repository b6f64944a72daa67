"""`make demo` fails, repairs and passes on real TensorFlow, in the README's words."""

import re
import sys

import pytest

from tests.support.cache import ROOT, run


@pytest.mark.slow
def test_the_readmes_transcript_is_the_demos():
    (transcript,) = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert transcript.index("WRONG") < transcript.index("repaired") < transcript.index("right")
    printed = iter(run(sys.executable, "-m", "scripts.demo", cwd=ROOT).splitlines())
    assert [line for line in transcript.splitlines() if line not in printed] == []
