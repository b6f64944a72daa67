"""Wheels as real build tools write them are repaired like any other."""

import struct
import sys
import zipfile

import pytest

from tests.support.cache import run
from tests.support.command import codes, fix, report
from tests.support.mini import CHECKS, OP, embedding_op, faulty_op, mini_tensorflow, right
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members, wheel_files, write_zip

NAME = "demo-1.0-py3-none-manylinux_2_28_x86_64.whl"
INFO = "demo-1.0.dist-info"


def assert_repairs(wheel, folder, member=OP):
    mini = mini_tensorflow()
    fixed, result = fix(wheel, mini.site, folder / "out put")
    assert fixed.name == wheel.name
    assert [change["library"] for change in result["changes"]] == [member]
    run(sys.executable, "-m", "wheel", "unpack", "-d", folder / "unpacked", fixed)
    site = mini.install(fixed, folder / "site")
    assert mini.run("none", site / member, *CHECKS) == right(*CHECKS)
    before, after = members(wheel), members(fixed)
    assert {name for name in before if before[name] != after[name]} == {member, f"{INFO}/RECORD"}
    return fixed


def test_zip64(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 16)
        wheel = make_wheel(tmp_path, {OP: faulty_op()})
    assert b"PK\6\6" in wheel.read_bytes()
    assert_repairs(wheel, tmp_path)


@pytest.mark.slow
def test_more_members_than_a_plain_zip_can_list(tmp_path):
    files = {f"demo/data/{number}": "" for number in range(66_000)}
    mini = mini_tensorflow()
    fixed, _ = fix(make_wheel(tmp_path, {OP: faulty_op(), **files}), mini.site, tmp_path / "out")
    assert members(fixed).keys() > files.keys()


def test_stored_members_and_directory_entries(tmp_path):
    files = {"demo/": b"", "demo/empty/": b"", **wheel_files({OP: faulty_op(), "demo/none.py": ""})}
    fixed = assert_repairs(write_zip(tmp_path / NAME, files, zipfile.ZIP_STORED), tmp_path)
    assert "demo/empty/" in members(fixed)


def test_zip_written_to_a_pipe(tmp_path):
    """Its sizes follow each member's data."""

    class Pipe:
        def __init__(self, file):
            self.write, self.flush = file.write, file.flush

    with (tmp_path / NAME).open("wb") as file, zipfile.ZipFile(Pipe(file), "w", 8) as archive:
        for name, data in wheel_files({OP: faulty_op(), "demo/a.py": "a = 1"}).items():
            archive.writestr(name, data)
    assert_repairs(tmp_path / NAME, tmp_path)


def test_names_with_spaces_commas_and_accents(tmp_path):
    member = "démo ops/模型, v2/libop.so.1.2"
    assert_repairs(make_wheel(tmp_path / "my wheels é", {member: faulty_op()}), tmp_path, member)


def test_metadata_with_crlf(tmp_path):
    files = wheel_files({OP: faulty_op()}, requires=["tensorflow (>=2.99,<2.100)"])
    text = {
        name: files[name].replace(b"\n", b"\r\n") for name in (f"{INFO}/WHEEL", f"{INFO}/METADATA")
    }
    files = wheel_files({OP: faulty_op(), **text})
    files[f"{INFO}/RECORD"] = files[f"{INFO}/RECORD"].replace(b"\n", b"\r\n")
    assert_repairs(write_zip(tmp_path / NAME, files), tmp_path)


def test_build_tag_and_compressed_tag_set(tmp_path):
    name = "demo-1.0-7b-cp310.cp311-abi3.none-manylinux_2_17_x86_64.manylinux2014_x86_64.whl"
    assert_repairs(write_zip(tmp_path / name, wheel_files({OP: faulty_op()})), tmp_path)


def test_files_that_are_not_ours_to_load(tmp_path):
    program = tmp_path / "main.cc"
    program.write_text("int main() {}")
    run("gcc", program, "-o", tmp_path / "dynamic")
    run("gcc", "-static", "-no-pie", program, "-o", tmp_path / "static")
    run("objcopy", "--only-keep-debug", faulty_op(), tmp_path / "op.debug")
    files = {
        OP: faulty_op(),
        "demo/firmware/arm.so": faulty_op("aarch64"),
        "demo/libscript.so": "INPUT(libreal.so.1)\n",
        "demo/empty.so": "",
        "demo/sample.bin": b"\x7fELF is how such a file starts",
        "demo/launcher.exe": b"MZ" + bytes(100),
        "demo/object.o": Toolchain().compile(program),
        "demo/_op.so.debug": tmp_path / "op.debug",
        "demo/bin/static": tmp_path / "static",
        "demo-1.0.data/scripts/dynamic": tmp_path / "dynamic",
    }
    assert_repairs(make_wheel(tmp_path, files), tmp_path)


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_library_without_section_headers(linker, tmp_path):
    tools = Toolchain(linker=linker)
    op = embedding_op(tmp_path / "build/_op.so", tools, "exported", runtime=False)
    data = bytearray(op.read_bytes())
    struct.pack_into("<Q", data, 40, 0)
    struct.pack_into("<HH", data, 60, 0, 0)
    assert_repairs(make_wheel(tmp_path, {OP: bytes(data)}), tmp_path)


def test_pure_wheel_is_copied_without_looking_for_tensorflow(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/__init__.py": ""}, tag="py3-none-any")
    result = report("fix", wheel, "-w", tmp_path / "out", env={"PIP_NO_INDEX": "1"})["wheels"][0]
    assert (result["status"], result["targets"], codes(result)) == ("unchanged", [], set())
    assert (tmp_path / "out" / wheel.name).read_bytes() == wheel.read_bytes()
