"""A copy is not isolated if it works only as one with the host's part of the same library."""

import pytest

from tests.prove.test_whose import assert_repaired
from tests.repair.test_process_wide import ABSEIL, REGISTERS, linked
from tests.support.command import codes, fix, refused
from tests.support.mini import OP, compile_mini, linked_library, mini_with, right, simple_op, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

SINKS = (
    ABSEIL % "namespace { int sinks; } void AddSink() { ++sinks; } int Sinks() { return sinks; }"
)
LOG = ABSEIL % "int Log() { return Sinks(); }"
SEED = ABSEIL % "struct State { static const void* const kSeed; }; const void* Seed();"
SEEDED = (
    SEED + ABSEIL % "const void* const State::kSeed = &kSeed; const void* Seed() { return {}; }"
)
TYPES = "namespace mlir { struct Type { const void* id; }; extern char integer; Type Integer(); }"
MLIR = TYPES + "namespace mlir { char integer; Type Integer() { return {&integer}; } }"


def with_copy(folder, mini, own, copy, *link):
    embedded = compile_mini(Toolchain(), source(folder, copy, "more.cc"))
    return simple_op(folder / "_op.so", REGISTERS + own, embedded, *mini.link_flags, *link)


@pytest.mark.parametrize("link", [(), ("-Wl,-Bsymbolic-functions",)], ids=["plain", "bound"])
@pytest.mark.parametrize("mode", ["local", "global"])
def test_part_of_abseil_that_has_state_is_shared(mode, link, tmp_path):
    mini = mini_with(tmp_path / "target", SINKS + LOG, mode)
    own = (
        ABSEIL % "void AddSink(); int Log();" + "CHECK(go) { absl::AddSink(); return absl::Log(); }"
    )
    op = with_copy(tmp_path, mini, own, SINKS, *link)
    assert mini.run("global", op, "go")["go"] == ("wrong" if link else "right")
    fixed, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    site = mini.install(fixed, tmp_path / "site")
    for loaded in ("local", "global"):
        assert mini.run(loaded, site / OP, "go") == right("go")


def test_body_that_sharing_keeps_is_no_reason_to_refuse(tmp_path):
    plain = ABSEIL % "[[gnu::noipa]] int Plain() { return 1; }"
    mini = mini_with(tmp_path / "target", plain)
    own = ABSEIL % "int Plain();" + "CHECK(go) { OpDef m; return absl::Plain(); }"
    assert_repaired(mini, linked(tmp_path, mini, own, plain), tmp_path)


def test_siblings_hash_with_one_seed(tmp_path):
    mini = mini_with(tmp_path / "target", SEEDED, "global")
    copy = compile_mini(Toolchain(), source(tmp_path, SEEDED, "more.cc"))
    text = SEED + "EXPORT const void* Theirs() { return &absl::State::kSeed; }"
    helper = linked_library(tmp_path, "libhelper.so", text, copy, "-Wl,-Bsymbolic,--emit-relocs")
    own = "const void* Theirs(); CHECK(go) { return Theirs() == &absl::State::kSeed; }"
    op = linked_library(tmp_path, "_op.so", REGISTERS + SEED + own, helper, *mini.link_flags)
    assert mini.run("global", op, "go")["go"] == "wrong"
    files = {f"demo/{file.name}": file for file in (op, helper)}
    fixed, _ = fix(mini.wheel(tmp_path, files), mini.site, tmp_path / "out")
    site = mini.install(fixed, tmp_path / "site")
    for loaded in ("local", "global"):
        assert mini.run(loaded, site / "demo/_op.so", "go") == right("go")


def test_llvm_whose_objects_pass_to_tensorflow(tmp_path):
    takes = "namespace tensorflow { bool IsInteger(mlir::Type type)"
    theirs = f"{MLIR}{takes} {{ return type.id == &mlir::integer; }} }}"
    mini = mini_with(tmp_path / "target", theirs, "global")
    own = f"{TYPES}{takes}; }} CHECK(go) {{ return IsInteger(mlir::Integer()); }}"
    op = with_copy(tmp_path, mini, own, MLIR)
    assert mini.run("global", op, "go") == right("go")
    said = str(refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "no"))
    assert "objects of its copy, in tensorflow::IsInteger(mlir::Type)" in said

    op = with_copy(tmp_path, mini, TYPES + "CHECK(go) { return mlir::Integer().id; }", MLIR)
    _, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert ("error", "exposed-copy") in codes(result)
