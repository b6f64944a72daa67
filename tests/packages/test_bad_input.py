"""Bad input ends in exit code 2 and one line, under caps on memory and time, and loses nothing."""

import resource
import struct
import warnings
import zipfile

import pytest

from tests.support.command import assert_one_line_error, tfrepair
from tests.support.mini import OP, faulty_op, mini_tensorflow
from tests.support.wheels import wheel_files, write_zip
from tfrepair.formats import elf
from tfrepair.packages.wheel.archive import open_wheel
from tfrepair.support import limits
from tfrepair.support.errors import InputError

pytestmark = pytest.mark.slow

NAME = "demo-1.0-py3-none-manylinux_2_28_x86_64.whl"
INFO = "demo-1.0.dist-info"
TEXT = "demo/__init__.py"


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def assert_rejected(wheel, *words):
    before = wheel.read_bytes() if wheel.is_file() else None
    out = wheel.parent / "out"
    arguments = ("fix", wheel, "--tensorflow", mini_tensorflow().site, "-w", out)
    assert_one_line_error(tfrepair(*arguments, preexec_fn=capped), wheel.name, *words)
    assert not list(out.glob("*"))
    assert before is None or wheel.read_bytes() == before


def good(**more):
    return wheel_files({OP: faulty_op(), TEXT: "value = 'intact'\n" * 20, **more})


def without(name):
    return {member: data for member, data in good().items() if member != name}


def with_record(change):
    files = good()
    return files | {f"{INFO}/RECORD": change(files[f"{INFO}/RECORD"])}


MEMBERS = {
    "no RECORD": (lambda: without(f"{INFO}/RECORD"), "RECORD: missing"),
    "no WHEEL": (lambda: without(f"{INFO}/WHEEL"), "WHEEL: missing"),
    "no dist-info": (lambda: {TEXT: b""}, "one .dist-info"),
    "future WHEEL": (
        lambda: good(**{f"{INFO}/WHEEL": "Wheel-Version: 2.0\n"}),
        "WHEEL: Wheel-Version is 2.0",
    ),
    "changed library": (
        lambda: good() | {OP: faulty_op().read_bytes().replace(b"GCC: ", b"gcc: ")},
        f"{OP}: its hash",
    ),
    "changed program": (
        lambda: good(tool=faulty_op()) | {"tool": faulty_op().read_bytes() + b"x"},
        "tool: its size",
    ),
    "changed size": (lambda: good() | {OP: b"x"}, f"{OP}: its size"),
    "absent library": (lambda: without(OP), f"{OP}: listed in RECORD, but not"),
    "wrong weak hash": (
        lambda: with_record(lambda r: r.replace(b"sha256", b"md5")),
        f"{OP}: its hash",
    ),
    "parent": (lambda: good(**{"../evil.py": ""}), "../evil.py: its name escapes"),
    "absolute": (lambda: good(**{"/etc/evil": ""}), "/etc/evil: its name escapes"),
    "backslash": (lambda: good(**{"..\\evil": ""}), "its name escapes"),
    "drive": (lambda: good(**{"C:/evil": ""}), "its name escapes"),
    "dot": (lambda: good(**{"demo/./__init__.py": ""}), "not a plain relative path"),
    "newline": (lambda: good() | {"../a\nb\x1b[2J": b""}, "a\\nb\\x1b[2J: its name"),
}


@pytest.mark.parametrize("kind", MEMBERS)
def test_bad_members(kind, tmp_path):
    files, words = MEMBERS[kind]
    assert_rejected(write_zip(tmp_path / NAME, files()), words)


def test_not_a_wheel(tmp_path):
    assert_rejected(tmp_path / NAME, "No such file")
    (tmp_path / NAME).write_text("<html>404</html>")
    assert_rejected(tmp_path / NAME, "not a zip")
    assert_rejected(write_zip(tmp_path / "download (1).whl", good()), "not a wheel's file name")


def test_truncated_zip(tmp_path):
    wheel = write_zip(tmp_path / NAME, good())
    wheel.write_bytes(wheel.read_bytes()[:-200])
    assert_rejected(wheel, "truncated")


@pytest.mark.parametrize("member", [TEXT, OP])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damaged_data(member, method, tmp_path):
    wheel = write_zip(tmp_path / NAME, good(), method)
    with zipfile.ZipFile(wheel) as archive:
        entry = archive.getinfo(member)
    data = bytearray(wheel.read_bytes())
    data[entry.header_offset + 30 + len(member) + entry.compress_size // 2] ^= 0x55
    wheel.write_bytes(data)
    assert_rejected(wheel, f"{member}: ", "damaged")


def appended(wheel, entry, data=b"x"):
    with warnings.catch_warnings(), zipfile.ZipFile(wheel, "a") as archive:
        warnings.simplefilter("ignore")
        archive.writestr(entry, data)
    return wheel


def test_duplicate_name(tmp_path):
    assert_rejected(
        appended(write_zip(tmp_path / NAME, good()), TEXT), f"{TEXT}: the zip holds two"
    )


def test_symbolic_link(tmp_path):
    entry = zipfile.ZipInfo("demo/link")
    entry.external_attr = 0o120777 << 16
    assert_rejected(
        appended(write_zip(tmp_path / NAME, good()), entry), "demo/link: it is a symbolic"
    )


def with_directory(wheel, change):
    """Rewrite the zip's central directory after `change` has had its entries."""
    with zipfile.ZipFile(wheel, "a") as archive:
        change(archive.filelist)
        archive.comment = b"changed"
    return wheel


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("file_size", 40 << 30, "over the limit of 32 GiB"),
        ("file_size", 3 << 30, "a size that its data cannot hold"),
        ("compress_size", 1 << 20, "overlaps"),
        ("compress_type", zipfile.ZIP_BZIP2, "compression method 12"),
        ("flag_bits", 1, "encrypted"),
    ],
)
def test_directory_that_lies(field, value, words, tmp_path):
    wheel = with_directory(
        write_zip(tmp_path / NAME, good()), lambda e: setattr(e[0], field, value)
    )
    assert_rejected(wheel, OP, words)


def test_too_many_members(tmp_path):
    files = dict.fromkeys(map(str, range(limits.MEMBERS + 1)), b"")
    assert_rejected(write_zip(tmp_path / NAME, files, zipfile.ZIP_STORED), "250,001 members")


def test_limits_on_symbols_and_metadata(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SYMBOLS", 10)
    with pytest.raises(InputError, match="symbols are over the limit of 10"):
        elf.read(faulty_op().read_bytes(), OP, OP, "x86_64", ())
    monkeypatch.setattr(limits, "METADATA_BYTES", 10)
    with pytest.raises(InputError, match="RECORD: over the limit"):
        open_wheel(write_zip(tmp_path / NAME, good()))


def put(data, offset, layout, value):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


def section(data, kind):
    """Where the header of a section of this type is."""
    (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    offsets = (table + 64 * index for index in range(count))
    return next(at for at in offsets if struct.unpack_from("<I", data, at + 4)[0] == kind)


def content(data, kind):
    return struct.unpack_from("<Q", data, section(data, kind) + 24)[0]


LIBRARIES = {
    "header cut": lambda data: data[:10],
    "cut early": lambda data: data[:200],
    "cut in half": lambda data: data[: len(data) // 2],
    "last byte cut": lambda data: data[:-1],
    "no class": lambda data: put(data, 4, "B", 9),
    "no type": lambda data: put(data, 16, "<H", 0x7777),
    "program headers outside": lambda data: put(data, 32, "<Q", 1 << 60),
    "no segments": lambda data: put(data, 56, "<H", 0),
    "symbol count huge": lambda data: put(data, section(data, 11) + 32, "<Q", 1 << 40),
    "symbol count zero": lambda data: put(data, section(data, 11) + 32, "<Q", 0),
    "name outside": lambda data: put(data, content(data, 11) + 24, "<I", 1 << 30),
    "dynamic emptied": lambda data: put(data, content(data, 6), "<Q", 0),
    "relocation of no symbol": lambda data: put(data, content(data, 4) + 12, "<I", 1 << 20),
    "hash table wild": lambda data: put(data, content(data, 0x6FFFFFF6), "<I", 1 << 30),
}


@pytest.mark.parametrize("kind", LIBRARIES)
def test_damaged_library(kind, tmp_path):
    files = wheel_files({OP: LIBRARIES[kind](faulty_op().read_bytes())})
    assert_rejected(write_zip(tmp_path / NAME, files), f"{OP}: damaged ELF file")
