"""A damaged file is an InputError: never "no findings", a hang or another exception."""

import random
import struct
from contextlib import suppress

import pytest

from tests.formats.macho.build import ARM, BOTH_FORMATS, OP, Build, universal
from tests.formats.macho.tools import load_commands
from tests.support.command import assert_one_line_error, tfrepair
from tfrepair import formats
from tfrepair.commands.common.editing import carry_out
from tfrepair.formats import macho
from tfrepair.model import Edit, Platform, Share
from tfrepair.support import limits
from tfrepair.support.errors import InputError, UnsafeRepair

CHAINED = Build(fixups="chained")
SEGMENT, SYMTAB, DYLD_INFO, CHAINS, SIGNATURE = 0x19, 0x2, 0x80000022, 0x80000034, 0x1D


def read(data, member=OP):
    platforms = formats.identify(bytes(data[: formats.HEAD]), member)
    listings = (macho.read(bytes(data), member, member, p.arch, ()) for p in platforms)
    return [listing and listing.binary() for listing in listings]


def command(data, wanted):
    return next(position for kind, position in load_commands(data) if kind == wanted)


def field(kind, offset, value):
    return lambda data: struct.pack_into("<I", data, command(data, kind) + offset, value)


def table(kind, offset, content, at=0):
    """Overwrite part of the table that a load command points to."""

    def damage(data):
        start = struct.unpack_from("<I", data, command(data, kind) + offset)[0] + at
        data[start : start + len(content)] = content

    return damage


def header(offset, value):
    return lambda data: struct.pack_into("<I", data, offset, value)


HUGE = b"\xff" * 8 + b"\x7f"
DAMAGE = [
    (ARM, header(4, 0x12345), "header is invalid"),
    (ARM, header(12, 99), "header is invalid"),
    (ARM, header(16, 0xFFFFFFFF), "miscounts the load commands"),
    (ARM, header(20, 0xFFFFFFF0), "truncated"),
    (ARM, field(SEGMENT, 4, 0), "invalid size"),
    (ARM, field(SEGMENT, 64, 1000), "miscounts its sections"),
    (ARM, field(SEGMENT, 72 + 40, 1 << 30), "outside its segment"),
    (ARM, field(SEGMENT, 32, 1 << 30), "segments overlap"),
    (ARM, field(SYMTAB, 0, 0x80000077), "required, and unknown"),
    (ARM, field(SYMTAB, 12, 1 << 28), "past the end of __LINKEDIT"),
    (ARM, field(SYMTAB, 8, 64), "overlaps"),
    (ARM, field(0xC, 8, 4000), "lies outside it"),
    (ARM, field(DYLD_INFO, 0, 0x7E), "neither bind opcodes nor chained fixups"),
    (ARM, field(DYLD_INFO, 44, 0), "export trie lacks"),
    (ARM, table(SYMTAB, 8, b"\xff\xff\xff\x7f"), "outside the string table"),
    (ARM, table(DYLD_INFO, 40, b"\0\1a\0\0"), "cycle"),
    (ARM, table(DYLD_INFO, 40, b"\0\1a\0\xff\xff\x7f"), "trie runs past its end"),
    (ARM, table(DYLD_INFO, 8, b"\x21\0\x60" + HUGE), "outside their segment"),
    (ARM, table(DYLD_INFO, 8, b"\x2f\0"), "segment that it does not have"),
    (ARM, table(DYLD_INFO, 16, b"\x1f"), "names library 15"),
    (ARM, table(DYLD_INFO, 16, b"\xf0"), "unknown 0xf0"),
    (ARM, table(DYLD_INFO, 16, b"\x71\0\x90"), "before naming a symbol"),
    (ARM, table(DYLD_INFO, 16, b"\x80" + b"\xff" * 11), "longer than 64 bits"),
    (ARM, table(SIGNATURE, 8, b"\xff" * 4, at=8), "signature is cut short"),
    (CHAINED, table(CHAINS, 8, b"\x09"), "unknown format"),
    (CHAINED, table(CHAINS, 8, b"\1\0\0\0", at=16), "lead outside their tables"),
    (CHAINED, table(CHAINS, 8, b"\xff\xff\xff\x7f", at=16), "imports are over the limit"),
]


@pytest.mark.parametrize(("build", "damage", "cause"), DAMAGE, ids=[row[2] for row in DAMAGE])
def test_each_kind_of_damage_is_named(build, damage, cause):
    data = bytearray(build.framework.read_bytes())
    damage(data)
    with pytest.raises(InputError, match=cause):
        read(data)


def test_every_truncation_is_noticed():
    fat = universal(ARM.framework, Build("x86_64").link("shutdown.cc"))
    for data in (ARM.framework.read_bytes(), CHAINED.framework.read_bytes(), fat.read_bytes()):
        assert all(read(data))
        for size in (*range(4, 200, 7), *range(200, len(data), 997), len(data) - 1):
            with pytest.raises(InputError):
                read(data[:size])


def test_too_many_symbols(monkeypatch):
    monkeypatch.setattr(limits, "SYMBOLS", 5)
    data = ARM.framework.read_bytes()
    with pytest.raises(InputError, match="over the limit of 5"):
        read(data)
    with pytest.raises(InputError, match="over the limit of 5"):
        macho.exports(data, "aarch64")


def test_the_command_names_the_member_in_one_line(tmp_path):
    wheel = ARM.wheel(tmp_path, {OP: ARM.framework.read_bytes()[:-100]})
    done = tfrepair("check", wheel, "--tensorflow", ARM.tensorflow())
    assert_one_line_error(done, OP, "truncated")


def test_files_that_only_look_like_libraries_are_data():
    java = b"\xca\xfe\xba\xbe\0\0\0\x34" + bytes(2000)
    assert read(java, "demo/Main.class") == []
    unit = ARM.compile("op.cc")
    assert read(unit.read_bytes(), "demo/op.o") == []
    assert read(universal(unit).read_bytes(), "demo/op.o") == [None]
    archive = struct.pack(">7I", 0xCAFEBABE, 1, 0x0100000C, 0, 28, 8, 2) + b"!<arch>\n"
    assert read(archive, "demo/libop.a") == [None]


def mutants(data, seed, count):
    """A few bytes changed in the load commands or in __LINKEDIT, or anywhere."""
    linkedit = [position for kind, position in load_commands(data) if kind == SEGMENT][-1]
    start = struct.unpack_from("<Q", data, linkedit + 40)[0]
    commands = range(4, 32 + struct.unpack_from("<I", data, 20)[0])
    used = [index for index in range(4, start) if data[index]]
    chance = random.Random(seed)
    for _ in range(count):
        mutant, region = bytearray(data), chance.choice((commands, range(start, len(data)), used))
        for place in chance.sample(region, chance.randint(1, 3)):
            mutant[place] = chance.choice((0, 0xFF, 0x80, data[place] ^ 1, chance.randrange(256)))
        yield bytes(mutant)


@pytest.mark.parametrize("count", [50, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_mutants_are_read_or_rejected_and_edited_or_refused(build, count, tmp_path):
    data, file = build.embedding_op().read_bytes(), tmp_path / "library"
    (binary,) = read(data)
    copy = frozenset(n for n in binary.exports - binary.weak if "protobuf" in n or "OpDef" in n)
    edits = [
        Edit(hide=copy, rename={name: name + ".x" for name in binary.weak}, rpaths=("a",)),
        Edit(
            share=Share(copy, frozenset(), copy, binary.exports - copy, linker_bound=True),
            rebind=dict.fromkeys(copy, binary.needed[0]),
        ),
    ]
    rejected = edited = 0
    for number, mutant in enumerate(mutants(data, count, count)):
        try:
            assert all(read(mutant)) or mutant[4:16] != data[4:16]
            macho.exports(mutant, "aarch64")
        except InputError:
            rejected += 1
            continue
        file.write_bytes(mutant)
        with suppress(InputError, UnsafeRepair):
            carry_out(file, Platform("macho", "aarch64"), edits[number % 4 == 0], ())
            edited += 1
    assert rejected > count // 10 and edited > count // 10
