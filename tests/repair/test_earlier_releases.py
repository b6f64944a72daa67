"""Wheels that earlier releases repaired need nothing more."""

import json
import os
from pathlib import Path

import pytest

from tests.repair.test_kept_names import CALLS, CODEC
from tests.support.cache import run
from tests.support.command import fix, report
from tests.support.mini import OP, embedding_op, linked_library, mini_tensorflow
from tests.support.releases import FIRST, SECOND, release
from tests.support.toolchain import Toolchain


def wheels(mini, folder):
    for n, name in enumerate(("libcodec.so.1", "libcodec-0123abcd.so.1")):
        codec = linked_library(folder / name, name, CODEC + "auto* used = crc32;")
        op = linked_library(folder / name, "_op.so", CALLS, codec)
        files = {f"demo/{file.name}": file for file in (codec, op)}
        yield mini.wheel(folder, files, name=f"linked{n}")
    alone = linked_library(folder, "libalone.so", CODEC + CALLS)
    yield mini.wheel(folder, {"demo/libalone.so": alone}, name="alone")
    for style in ("exported", "hidden"):
        op = embedding_op(folder / style / "_op.so", Toolchain(), style)
        yield mini.wheel(folder, {OP: op}, name=style)


@pytest.mark.slow
@pytest.mark.parametrize("commit", [FIRST, SECOND])
def test_they_check_clean(commit, tmp_path):
    mini = mini_tensorflow(mode="global")
    inputs, target = list(wheels(mini, tmp_path)), ("--tensorflow", mini.site)
    before = report("check", *inputs, *target, code=1)["wheels"]
    assert "clean" not in {wheel["status"] for wheel in before}
    variables = os.environ | {"TFREPAIR_CACHE_DIR": str(tmp_path / "cache")}
    words = ("-m", "tfrepair", "fix", *inputs, *target, "-w", tmp_path / "old")
    results = json.loads(run(release(commit), *words, "--json", env=variables))["wheels"]
    outputs = [Path(each["output"]) for each in results if each["status"] == "repaired"]
    assert len(outputs) >= 4
    for wheel in outputs:
        assert report("check", wheel, *target)["wheels"][0]["status"] == "clean"
        assert fix(wheel, mini.site, tmp_path / "again")[0].read_bytes() == wheel.read_bytes()
