"""What pip installs and the loader loads is examined and repaired, with a warning."""

import base64
import hashlib
import struct
import sys

import pytest

import tfrepair
from tests.support import command
from tests.support.cache import download, run
from tests.support.fakes import EMBEDS_PROTOBUF, library
from tests.support.mini import OP, mini_tensorflow
from tests.support.tensorflow import assert_passes, package_folder, tensorflow
from tests.support.wheels import install, make_wheel, members, record_line, wheel_files, write_zip
from tfrepair.hosts.requirement import wanted_tensorflow
from tfrepair.packages.wheel.archive import open_wheel

NAME = "demo-1.0-py3-none-manylinux_2_28_x86_64.whl"
RECORD, METADATA = "demo-1.0.dist-info/RECORD", "demo-1.0.dist-info/METADATA"
TEXT = "demo/__init__.py"


def with_row(files, name, row):
    line = record_line(name, files[name]).encode()
    return files | {RECORD: files[RECORD].replace(line, row.encode())}


def hashed(files, name, algorithm, encode):
    value = encode(hashlib.new(algorithm, files[name]).digest()).decode()
    return with_row(files, name, f"{name},{algorithm}={value},{len(files[name])}\n")


RECORDS = {
    "bytecode without a hash": (
        lambda f: f | {"demo/a.pyc": b"x", RECORD: f[RECORD] + b"demo/a.pyc,,\n"},
        "demo/a.pyc: no hash",
    ),
    "longer METADATA": (lambda f: f | {METADATA: f[METADATA] + b"License: x\n"}, "the wrong size"),
    "edited text": (lambda f: f | {TEXT: b"a = 2"}, f"{TEXT}: the wrong hash"),
    "unlisted text": (lambda f: f | {"extra.py": b""}, "extra.py: not listed"),
    "unlisted library": (lambda f: with_row(f, OP, ""), f"{OP}: not listed"),
    "absent text": (lambda f: {n: d for n, d in f.items() if n != TEXT}, "not in the wheel"),
    "md5": (lambda f: hashed(f, OP, "md5", base64.urlsafe_b64encode), f"{OP}: no hash"),
    "hexadecimal": (lambda f: hashed(f, OP, "sha256", base64.b16encode), "URL-safe base64"),
    "short row": (lambda f: with_row(f, TEXT, f"{TEXT}\n"), f"{TEXT}: no hash"),
    "garbled row": (lambda f: f | {RECORD: b"\xff\xfe\n" + f[RECORD]}, "not in the wheel"),
}


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize("code", [EMBEDS_PROTOBUF, "int sound;"], ids=["repaired", "unchanged"])
def test_a_wrong_record_is_a_warning_and_a_true_one_is_written(kind, code, tmp_path):
    spoil, words = RECORDS[kind]
    files = spoil(wheel_files({OP: library(code), TEXT: "a = 1"}))
    wheel, target = write_zip(tmp_path / NAME, files), mini_tensorflow().site
    (result,) = tfrepair.fix(wheel, tensorflow=target, wheel_dir=tmp_path / "out")["wheels"]
    (finding,) = result["findings"]
    assert (finding["severity"], finding["code"]) == ("warning", "faulty-metadata")
    (fault,) = finding["evidence"]
    assert words in fault

    written = members(result["output"])
    rows = set(written.pop(RECORD).decode().splitlines(keepends=True))
    assert rows == {*map(record_line, written, written.values()), f"{RECORD},,\n"}
    assert all(written[name] == data for name, data in files.items() if name not in (OP, RECORD))


def test_the_warning_fails_only_a_strict_check_and_is_gone_after_fix(tmp_path):
    wheel = write_zip(tmp_path / NAME, wheel_files({TEXT: "a = 1"}) | {TEXT: b"a = 2"})
    assert tfrepair.check(wheel)["exit_code"] == 0
    assert tfrepair.check(wheel, strict=True)["exit_code"] == 1
    assert tfrepair.check(wheel, strict=True, ignore=["faulty-metadata"])["exit_code"] == 0
    done = command.tfrepair("fix", wheel, "-w", tmp_path / "out")
    assert "warning[faulty-metadata]" in done.stdout and "left" not in done.stdout
    assert tfrepair.check(tmp_path / "out" / NAME, strict=True)["exit_code"] == 0
    run(sys.executable, "-m", "wheel", "unpack", "-d", tmp_path, tmp_path / "out" / NAME)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("other (>=0.7.*)", None),
        ("tensorflow-metadata (>=0.7.*)", None),
        ("tensorflow (>=2.99.*,<2.100.*)", "tensorflow>=2.99,<2.100"),
        ("tensorflow (==2.99.*,>=2.*)", "tensorflow==2.99.*,>=2"),
        ("tensorflow (>=two)", "tensorflow"),
        ('tensorflow (>=two); sys_platform == "win32"', None),
        ("(>=1); what", None),
    ],
)
def test_an_invalid_requirement_is_a_warning(line, wanted, tmp_path):
    wheel = make_wheel(tmp_path, {OP: library(EMBEDS_PROTOBUF)}, requires=[line])
    target = mini_tensorflow().site
    (result,) = tfrepair.fix(wheel, tensorflow=target, wheel_dir=tmp_path / "out")["wheels"]
    assert result["status"] == "repaired" and line in result["findings"][0]["evidence"][0]
    opened = open_wheel(wheel)
    assert wanted_tensorflow(opened, opened.platforms[0]).requirement == wanted


def test_a_program_whose_dynamic_table_lies_in_the_rest_of_a_page(tmp_path):
    """As some patchelf releases leave it: past the segment's stated end, and mapped with it."""
    (tmp_path / "main.c").write_text("int main() { return 0; }")
    program = tmp_path / "program"
    run("gcc", "-no-pie", tmp_path / "main.c", "-o", program)
    data = bytearray(program.read_bytes())
    count = struct.unpack_from("<H", data, 56)[0]
    headers = {struct.unpack_from("<I", data, 64 + 56 * n)[0]: n for n in reversed(range(count))}
    load, dynamic = 64 + 56 * headers[1], 64 + 56 * headers[2]
    offset, size = struct.unpack_from("<8xQ16xQ", data, dynamic)
    start, length = struct.unpack_from("<16xQ8xQ", data, load)
    moved = length + -length % 8 + 8
    data[moved : moved + size] = data[offset : offset + size]
    struct.pack_into("<I", data, load + 4, 6)  # writable, for the loader's DT_DEBUG
    struct.pack_into("<QQQ", data, dynamic + 8, moved, start + moved, start + moved)
    program.write_bytes(data)
    run(program)

    wheel = make_wheel(tmp_path, {OP: library(EMBEDS_PROTOBUF), "demo/program": program})
    target = mini_tensorflow().site
    (result,) = tfrepair.fix(wheel, tensorflow=target, wheel_dir=tmp_path / "out")["wheels"]
    assert result["status"] == "repaired"
    assert "demo/program" in [found["library"] for found in result["libraries"]]
    assert members(result["output"])["demo/program"] == data


@pytest.mark.corpus
def test_the_published_wheel_that_has_such_a_program(tmp_path):
    wheel, env, program = download("deepmd-kit==3.2.0"), tensorflow("2.21.0"), "deepmd/lib/dp_ipi"
    (result,) = tfrepair.fix(wheel, tensorflow=env, wheel_dir=tmp_path / "out")["wheels"]
    assert result["status"] == "repaired"
    assert program in [found["library"] for found in result["libraries"]]
    assert members(result["output"])[program] == members(wheel)[program]
    # LAMMPS gives its plugin an MPI, and only an extra of the wheel brings mpich.
    assert "deepmd/lib/libdeepmd_lmpplugin.so" not in [c["library"] for c in result["changes"]]
    site = install(result["output"], tmp_path / "site", env)
    (site / "tensorflow").symlink_to(package_folder(env))
    script = f"assert tf.load_op_library('{site}/deepmd/lib/libdeepmd_op.so').prod_env_mat_a"
    assert_passes(env, script)
