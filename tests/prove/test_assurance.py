"""What a report says that each change rests on, and what is done where nothing is safe."""

import json

import jsonschema
import pytest

from tests.support.cache import run
from tests.support.command import tfrepair, withheld
from tests.support.mini import CHECKS, OP, embedding_op, mini_tensorflow, right, simple_op
from tests.support.toolchain import Toolchain
from tests.support.wheels import members
from tfrepair.report import terminal

GCC = Toolchain()


@pytest.mark.parametrize(
    ("style", "link", "assurance"),
    [
        (None, [], "loader"),
        ("version-script", [], "inferred"),
        ("version-script", ["-Wl,--emit-relocs"], "exact"),
    ],
)
def test_each_change_says_what_it_rests_on(style, link, assurance, tmp_path):
    mini, path = mini_tensorflow(), tmp_path / "build/_op.so"
    if style:
        op = embedding_op(path, GCC, style, link=link)
    else:
        op = simple_op(path, "CHECK(f) { return LookInside().zero(); }", *mini.link_flags)
    wheel, stored = mini.wheel(tmp_path, {OP: op}), tmp_path / "report.json"
    arguments = ("--tensorflow", mini.site, "-w", tmp_path / "out", "--report", stored)
    shown = tfrepair("fix", wheel, *arguments).stdout
    document = json.loads(stored.read_text())
    (change,) = document["wheels"][0]["changes"]
    assert change["assurance"] == assurance and assurance in shown
    assert ("--verify" in shown) == (assurance == "inferred")

    del change["assurance"]  # as in a report that an earlier release stored
    jsonschema.validate(document, json.loads(tfrepair("schema").stdout))
    assert OP in terminal.render(document)


def test_a_warning_without_a_safe_repair_does_not_stop_the_others(tmp_path):
    """In global mode TensorFlow's copy wins anyway, so the stripped library only gets a warning."""
    mini = mini_tensorflow(mode="global")
    op = embedding_op(tmp_path / "build/_op.so", GCC, "exported")
    run("strip", op)
    text = "namespace tensorflow { int ReaderBase(); }\nCHECK(reads) { return ReaderBase() == 7; }"
    reader = simple_op(tmp_path / "build/_reader.so", text, *mini.link_flags)
    wheel = mini.wheel(tmp_path, {OP: op, "demo/_reader.so": reader})

    (warning,) = withheld(wheel, mini.site, tmp_path / "out")
    assert (warning["code"], warning["library"]) == ("split-runtime", OP)
    fixed = tmp_path / "out" / wheel.name
    assert members(fixed)["demo/_reader.so"] != reader.read_bytes()
    site = mini.install(fixed, tmp_path / "site")
    assert mini.run("local", site / "demo/_reader.so", "reads") == right("reads")
    assert mini.run("global", site / OP, *CHECKS) == mini.run("global", op, *CHECKS)
