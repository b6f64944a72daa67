"""A damaged library is an input error: never a clean bill, a hang or a traceback."""

import random
import struct

import lief
import pytest

from tests.formats.pe import build
from tests.formats.pe.build import COMMON, INTERNAL, OP, mini_tensorflow, op
from tests.formats.pe.opinions import imports_of
from tests.support.command import assert_one_line_error, tfrepair
from tfrepair import formats
from tfrepair.commands.common.editing import carry_out
from tfrepair.formats import pe
from tfrepair.formats.pe.file import PeFile
from tfrepair.model import Component, Edit, Platform, Share
from tfrepair.support import limits
from tfrepair.support.errors import InputError, UnsafeRepair


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    file = tmp_path_factory.mktemp("op") / "_op.dll"
    return op(file, "references.cc", ["runtime.cc"], options=["/timestamp:1700000000"])


def read(data, *debug_files, member=OP):
    platforms = formats.identify(bytes(data[: formats.HEAD]), member)
    listing = pe.read(data, member, member, "x86_64", debug_files) if platforms else None
    return listing and listing.binary()


def test_the_reader_agrees_with_llvm_and_lief(library):
    binary, other = read(library.read_bytes()), lief.PE.parse(str(library))
    assert binary.exports == {entry.name for entry in other.get_export().entries}
    assert binary.qualifiers == {
        n: dll for dll, names in imports_of(library).items() for n in names
    }


def test_every_truncation_is_noticed(library):
    data = library.read_bytes()
    for size in (*range(2, 1100), *range(1100, len(data), 61), len(data) - 1):
        with pytest.raises(InputError, match="damaged PE file"):
            read(data[:size])


def field(name, value):
    return lambda file: file.header.__setitem__(name, value)


def section(name, value):
    return lambda file: file.section_headers[1].__setitem__(name, value)


def word(directory, offset, value):
    return lambda file: file.write(file.directory(directory)[0] + offset, struct.pack("<I", value))


def swap_exports(file):
    (names,) = file.unpack("<I", file.directory(0)[0] + 32, "")
    file.write(names, file.read(names + 4, 4) + file.read(names, 4))


def repeat_descriptor(file):
    file.write(file.directory(1)[0] + 20, file.read(file.directory(1)[0], 20))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (field("Signature", b"NE"), "header is invalid"),
        (field("Machine", 0x1234), "header is invalid"),
        (field("Magic", 0x10B), "not a 64-bit image"),
        (field("NumberOfSections", 0xFFFF), "section table runs past"),
        (field("NumberOfSections", 0), "do not add up"),
        (field("NumberOfRvaAndSizes", 0), "more directories than it counts"),
        (field("SizeOfOptionalHeader", 8), "too small"),
        (field("SectionAlignment", 0), "alignments"),
        (field("SizeOfHeaders", 1 << 30), "impossible size"),
        (field("AddressOfEntryPoint", 1 << 30), "entry point"),
        (section("VirtualAddress", 0x1000), "overlap"),
        (section("PointerToRawData", 1 << 31), "past the end"),
        (lambda file: file.directories.__setitem__(1, (1 << 30, 8)), "outside the image"),
        (word(0, 24, 1 << 20), "export table lies outside"),
        (word(0, 24, 0xFFFFFFFF), "exports are over the limit"),
        (word(0, 20, 1), "ordinal is out of range"),
        (swap_exports, "not in order"),
        (word(1, 0, 1 << 30), "import table lies outside"),
        (word(1, 12, 0), "incomplete"),
        (word(1, 12, 1 << 30), "name lies outside"),
        (repeat_descriptor, "no slot of its own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inconsistency_is_named(library, damage, cause):
    data = bytearray(library.read_bytes())
    damage(PeFile(data))
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("SYMBOLS", 3, "the limit"), ("NAME_BYTES_PER_TABLE_BYTE", 0, "names overlap")],
)
def test_limits_apply(library, monkeypatch, limit, value, cause):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=cause):
        read(library.read_bytes())


def test_what_only_looks_like_a_library_is_data(library):
    for machine in (0x14C, 0xAA64):
        data = bytearray(library.read_bytes())
        PeFile(data).header["Machine"] = machine
        assert read(data) is None
    assert read(b"MZ is where this text starts." * 400, member="demo/notes.txt") is None


def test_a_map_that_is_cut_short_is_an_error(library, tmp_path):
    text = library.with_suffix(".map").read_bytes()
    for size in (text.index(b" Static symbols"), len(text) - 5):
        (tmp_path / "cut.map").write_bytes(text[:size])
        with pytest.raises(InputError, match="cut short"):
            read(library.read_bytes(), tmp_path / "cut.map")


def test_a_map_as_microsofts_linker_writes_it(library, tmp_path):
    """It ends lines with CRLF, flags functions, and lists absolute symbols."""
    lines = library.with_suffix(".map").read_text().splitlines()
    lines = [line.replace("     runtime.obj", " f i runtime.obj") for line in lines]
    first = next(number for number, line in enumerate(lines) if "Publics by Value" in line) + 2
    lines.insert(first, f" 0000:00000000       __ImageBase {0x180000000:016x}     <linker-defined>")
    (tmp_path / "ms.map").write_bytes("".join(line + "\r\n" for line in lines).encode())
    ours = read(library.read_bytes(), library.with_suffix(".map"))
    assert read(library.read_bytes(), tmp_path / "ms.map").hidden == ours.hidden != set()


def test_the_command_names_the_member_and_the_cause(library, tmp_path):
    wheel = build.wheel(tmp_path, {OP: library.read_bytes()[:3000]})
    done = tfrepair("check", wheel, "--tensorflow", mini_tensorflow().site)
    assert_one_line_error(done, OP, "damaged PE file", "past the end of the file")


def mutants(data, seed, count):
    generator = random.Random(seed)
    for _ in range(count):
        mutant = bytearray(data)
        for _ in range(generator.choice((1, 1, 2, 8))):
            at = generator.randrange(generator.choice((1024, len(data) - 4)))
            extreme = generator.choice((b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f"))
            content = generator.choice((extreme, generator.randbytes(1), generator.randbytes(2)))
            mutant[at : at + len(content)] = content
        yield mutant


def share_edit(library):
    binary = read(library.read_bytes(), library.with_suffix(".map"))
    exported = pe.exports(mini_tensorflow().libraries[0].read_bytes(), "x86_64").names
    names = binary.hidden.intersection(exported)
    share = Share(frozenset(), names, names, binary.exports, frozenset([Component.PROTOBUF]))
    return Edit(share=share._replace(linker_bound=True), rebind=dict.fromkeys(names, INTERNAL))


@pytest.mark.parametrize(
    ("seed", "count"), [(1, 100), pytest.param(2, 5000, marks=pytest.mark.corpus)]
)
def test_mutants_are_read_and_edited_or_rejected(library, seed, count, tmp_path):
    file, link_map = tmp_path / "mutant.dll", library.with_suffix(".map")
    edits = (Edit(replace_needed={INTERNAL: COMMON}), share_edit(library))
    fates = set()
    for number, mutant in enumerate(mutants(library.read_bytes(), seed, count)):
        file.write_bytes(mutant)
        try:
            if read(mutant, link_map):
                pe.exports(mutant, "x86_64")
                carry_out(file, Platform("pe", "x86_64"), edits[number % 2], [link_map])
                assert read(file.read_bytes()), number
                fates.add("edited")
        except (InputError, UnsafeRepair) as error:
            assert "\n" not in error.args[0]
            fates.add(type(error))
    assert fates == {"edited", InputError, UnsafeRepair}
