"""The first seeds of `make differential`. `python -m tests.differential --seed N` repeats one."""

import json
import subprocess
import sys

import pytest

from tests.differential.trial import try_seeds
from tests.support.cache import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("file_format", "builds"), [("elf", 60), ("macho", 15), ("pe", 10)])
def test_generated_ops_are_repaired_rightly_or_refused(file_format, builds, tmp_path):
    """The sample is too small for the rates, but refusing everything must not pass."""
    options = ["--format", file_format, "--builds", str(builds), "--jobs", "1", "--no-rates"]
    command = [sys.executable, "-m", "tests.differential", *options, "--json", tmp_path / "all"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = [result["verdict"] for result in json.loads((tmp_path / "all").read_text())]
    assert len(verdicts) == builds
    assert verdicts.count("right") >= builds / 3, done.stdout


@pytest.mark.parametrize(
    ("file_format", "seed"),
    [
        pytest.param("elf", 1180, id="a thread-local section anchor"),
        pytest.param("elf", 1355, id="a file of the copy of which only the initialiser is left"),
        pytest.param("elf", 1943, id="a duplicate that is folded with the op's static"),
        pytest.param("macho", 172, id="a nameless table behind a type's"),
    ],
)
def test_the_first_refusal_names_the_whole_way_out(file_format, seed):
    (result,) = try_seeds(file_format, [seed], scan=False)
    assert result.verdict == "refused"
    assert result.way_out in ("one rebuild", "only without the copy")
