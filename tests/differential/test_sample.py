"""The first seeds of `make differential`. `python -m tests.differential --seed N` repeats one."""

import json
import subprocess
import sys

import pytest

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
