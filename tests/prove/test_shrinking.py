"""`fix --shrink` on ELF: the dead copy goes, and what lives stays where it was."""

import zlib

import lief
import pytest

from tests.support.cache import run
from tests.support.command import fix, report, tfrepair
from tests.support.mini import CHECKS, OP, embedding_op, mini_tensorflow, right, source
from tests.support.toolchain import Toolchain
from tests.support.wheels import members

DEAD = "_ZN6google8protobuf8internal14AddDescriptorsEPNS1_15DescriptorTableE"
TRAP = {"x86_64": "int3", "aarch64": "udf"}


def functions(file):
    symbols = lief.ELF.parse(str(file)).symtab_symbols
    return {s.name: (s.value, s.size) for s in symbols if s.is_function and s.value}


def instructions(file, start, size):
    span = (f"--start-address={start}", f"--stop-address={start + size}")
    listing = run("llvm-objdump-16", "-dz", "--no-show-raw-insn", *span, file)
    return {line.split("\t")[1].strip() for line in listing.splitlines() if line.startswith(" ")}


@pytest.mark.parametrize(
    ("tools", "style"),
    [
        (Toolchain(), "version-script"),
        pytest.param(Toolchain(), "exported", marks=pytest.mark.slow),
        pytest.param(Toolchain("aarch64", "clang", "lld"), "hidden", marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_dead_copy_becomes_traps_and_the_op_still_runs(tools, style, tmp_path):
    mini, op = mini_tensorflow(tools.arch), embedding_op(tmp_path / "build/_op.so", tools, style)
    wheel = mini.wheel(tmp_path, {OP: op})
    assert mini.run("local", op, *CHECKS) != right(*CHECKS)
    plain, plain_result = fix(wheel, mini.site, tmp_path / "plain")
    shrunk, result = fix(wheel, mini.site, tmp_path / "shrunk", "--shrink")
    library = mini.install(shrunk, tmp_path / "site") / OP
    for mode in ("local", "global"):
        assert mini.run(mode, library, *CHECKS) == right(*CHECKS)

    before, after = functions(op), functions(library)
    assert DEAD not in after and instructions(library, *before[DEAD]) == {TRAP[tools.arch]}
    assert all(after[check] == before[check] for check in CHECKS)
    frames = run("llvm-dwarfdump-16", "--eh-frame", library)
    assert f"pc={before[DEAD][0]:08x}" not in frames and f"pc={before['call'][0]:08x}" in frames

    sizes = [len(zlib.compress(members(output)[OP])) for output in (plain, shrunk)]
    assert result["changes"][0]["saved_bytes"] == pytest.approx(sizes[0] - sizes[1], rel=0.25)
    assert plain_result["changes"][0]["saved_bytes"] == 0

    report("check", shrunk, "--tensorflow", mini.site, "--strict")
    again, _ = fix(shrunk, mini.site, tmp_path / "again", "--shrink")
    assert again.read_bytes() == shrunk.read_bytes()
    run(f"{tools.arch}-linux-gnu-strip", library)
    assert mini.run("local", library, *CHECKS) == right(*CHECKS)


def test_an_import_goes_with_its_last_user(tmp_path):
    mini = mini_tensorflow()
    text = "CHECK(id) { int id = internal::NextId(); return id + 1 == LookInside().next_id(); }"
    own = source(tmp_path / "build", text)
    op = embedding_op(tmp_path / "build/_op.so", Toolchain(), "version-script", own=[own])
    shrunk, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out", "--shrink")
    library = mini.install(shrunk, tmp_path / "site") / OP
    assert "stderr" in run("nm", "-D", op) and "stderr" not in run("nm", "-D", library)
    assert mini.run("local", library, "id") == right("id")


def test_the_terminal_gives_the_saving_or_offers_it(tmp_path):
    mini = mini_tensorflow()
    op = embedding_op(tmp_path / "build/_op.so", Toolchain(), "version-script")
    arguments = ("fix", mini.wheel(tmp_path, {OP: op}), "--tensorflow", mini.site, "-w")
    assert "--shrink would" in tfrepair(*arguments, tmp_path / "plain").stdout
    assert "dead copy saved" in tfrepair(*arguments, tmp_path / "shrunk", "--shrink").stdout
