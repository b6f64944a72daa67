"""--debug-file as a user meets it."""

import pytest

from tests.formats.linkmaps.build import LINKERS, described, written
from tests.support.cache import run
from tests.support.command import assert_one_line_error, codes, fix, refused, report, tfrepair
from tests.support.mini import OP, embedding_op, mini_tensorflow, simple_op
from tests.support.toolchain import Toolchain
from tests.support.wheels import unpack


def hidden_copy(folder, linker):
    link = [f"-Wl,-Map={folder / 'op.map'}"]
    return embedding_op(folder / "full.so", Toolchain(linker=linker), "version-script", link=link)


@pytest.mark.parametrize("linker", LINKERS)
def test_check_sees_a_stripped_copy_by_name(tmp_path, linker):
    mini, full = mini_tensorflow(), hidden_copy(tmp_path, linker)
    run("strip", full, "-o", tmp_path / "op.so")

    def check(library, *options):
        wheel = mini.wheel(tmp_path / library.stem, {OP: library})
        return report("check", wheel, "--tensorflow", mini.site, *options, code=1)["wheels"][0]

    result, truth = check(tmp_path / "op.so", "--debug-file", tmp_path / "op.map"), check(full)
    copies = result["targets"][0]["copies"]
    assert copies and all(copy["strong"] and not copy["by_strings"] for copy in copies)
    assert codes(result) == codes(truth) and result["findings"] == truth["findings"]


def test_a_repaired_library_still_fits_its_map(tmp_path):
    mini, full = mini_tensorflow(), hidden_copy(tmp_path, "lld")
    output, _ = fix(mini.wheel(tmp_path / "in", {OP: full}), mini.site, tmp_path / "out")
    unpack(output, tmp_path / "site")
    result = described(tmp_path / "site" / OP, tmp_path / "op.map")
    assert not result.partial and not result.unused
    assert result.contributions == described(full, tmp_path / "op.map").contributions


def test_files_that_match_nothing_are_named_and_change_no_exit_code(tmp_path):
    def library(name, text, *link):
        link += (f"-Wl,-Map={tmp_path / name}.map",)
        return simple_op(tmp_path / f"{name}.so", f'extern "C" {text}', *link)

    mini = mini_tensorflow()
    one = library("one", "int f() { return 1; }", "-Wl,--build-id")
    two = library("two", "int f(int x) { return x * x / 7; }", "-Wl,--build-id")
    reasons = {
        library("other", "int g(int x) { return 9 / x % x / 3; }", "-Wl,--build-id"): "build id is",
        library("bare", "int h() { return 2; }", "-Wl,--build-id=none"): "has no build id",
        tmp_path / "other.map": "its .text has",
        written(tmp_path / "notes.txt", "notes\n"): "not a library, a debug file or a linker map",
    }
    wheels = [mini.wheel(tmp_path / file.stem, {OP: file}) for file in (one, two)]
    files = [
        word for file in (*reasons, tmp_path / "two.map", one) for word in ("--debug-file", file)
    ]
    command = ("check", *wheels, "--tensorflow", mini.site, "--strict", *files)
    found = [finding for wheel in report(*command)["wheels"] for finding in wheel["findings"]]
    assert {(f["code"], f["severity"]) for f in found} == {("unused-debug-file", "info")}
    assert len(found) == len(reasons)
    for file, reason in reasons.items():
        assert any(str(file) in f["message"] and reason in f["message"] for f in found)
    assert "notes.txt matches no library" in tfrepair(*command).stdout

    cut = written(tmp_path / "cut.map", (tmp_path / "one.map").read_text()[:-300])
    done = tfrepair("check", wheels[0], "--tensorflow", mini.site, "--debug-file", cut)
    assert_one_line_error(done, "cut.map", "cut short")


def test_a_partial_table_is_not_taken_for_a_whole_one(tmp_path):
    mini = mini_tensorflow()
    op = embedding_op(tmp_path / "op.so", Toolchain(), "hidden", link=["-Wl,-x"])
    errors = refused(mini.wheel(tmp_path / "in", {OP: op}), mini.site, tmp_path / "out")
    assert any("symbol table" in f"{error['message']} {error['evidence']}" for error in errors)
