"""A weak import that only TensorFlow would answer stays null."""

from tests.repair.test_kept_names import CODEC, installed
from tests.support.command import codes
from tests.support.mini import linked_library, mini_tensorflow, right, simple_op


def test_weak_import_stays_null_unless_it_asks_for_tensorflow(tmp_path):
    mini = mini_tensorflow(mode="global")
    text = """extern "C" __attribute__((weak)) int crc32(int), TF_Version();
    CHECK(null) { return !crc32; }
    CHECK(sees_tensorflow) { return TF_Version; }"""
    op, checks = simple_op(tmp_path / "_op.so", text), ("null", "sees_tensorflow")
    assert mini.run("global", op, "null")["null"] == "wrong"
    site, result = installed(mini, tmp_path, [op])
    assert codes(result) == {("warning", "exposed-copy")}
    assert mini.run("global", site / op.name, *checks) == right(*checks)


def test_weak_import_that_an_outside_library_may_answer_is_left(tmp_path):
    mini = mini_tensorflow(mode="global")
    system = linked_library(tmp_path / "system", "libsum.so.1", "")
    text = 'extern "C" __attribute__((weak)) int crc32(int);\nCHECK(finds) { return crc32; }'
    op = linked_library(tmp_path, "_op.so", text, system)
    linked_library(tmp_path / "system", "libsum.so.1", CODEC)  # a later release has the function
    site, _ = installed(mini, tmp_path, [op])
    assert mini.run("none", system, site / op.name, "finds") == right("finds")
