"""Keeping the old compressed blocks of a large library that changed little."""

import random
import zipfile
import zlib
from functools import cache

import deflate
import pytest

from tfrepair.wheel import splice as splicing
from tfrepair.wheel.blocks import RAW, WINDOW, Walker, cut
from tfrepair.wheel.members import Member
from tfrepair.wheel.splice import chunk_digests, splice
from tfrepair.wheel.writer import pack

MB = 1 << 20


@cache
def content():
    """Words of all byte values, which pack like machine code; and noise, for stored blocks."""
    chance = random.Random(6)
    words = [chance.randbytes(chance.randint(3, 24)) for _ in range(1500)]
    text = b"".join(chance.choices(words, k=12 * MB // 13))
    return (text[: 4 * MB] + chance.randbytes(MB // 4) + text[4 * MB :])[: 12 * MB]


@cache
def deflated(packer):
    if packer == "libdeflate":
        return bytes(deflate.deflate_compress(content(), 6))
    return zlib_stream(content(), packer)


def zlib_stream(data, level):
    deflater = zlib.compressobj(level, wbits=RAW)
    return deflater.compress(data) + deflater.flush()


def member(folder, packer=6):
    stream = deflated(packer)
    (folder / "zip").write_bytes(b"PK\3\4" + bytes(22) + b"\x0b\0\0\0demo/_op.so" + stream)
    sizes = len(stream), len(content()), zlib.crc32(content())
    return Member(folder / "zip", "demo/_op.so", 0, zipfile.ZIP_DEFLATED, *sizes)


def edited(*places, tail=b""):
    data = bytearray(content())
    for place in places:
        data[place] ^= 0xFF
    return bytes(data) + tail


EDITS = {
    "the start": lambda: edited(0, 70_000),
    "the last byte of a chunk": lambda: edited((1 << 17) - 1),
    "the middle": lambda: edited(6 * MB + 5),
    "the last byte": lambda: edited(-1),
    "appended to": lambda: edited(40, tail=content()[:MB]),
    "cut short": lambda: content()[: 11 * MB],
    "nothing": content,
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("packer", [6, 9])
def test_spliced_stream_holds_the_new_content(edit, packer, tmp_path):
    new = EDITS[edit]()
    stream = splice(new, member(tmp_path, packer), chunk_digests(content()))
    inflater = zlib.decompressobj(RAW)
    assert inflater.decompress(stream) == new and inflater.eof and not inflater.unused_data
    old = deflated(packer)
    assert old[len(old) // 4 :][:1000] in stream
    assert len(stream) <= len(zlib_stream(new, 6)) * 1.001


@pytest.mark.slow
@pytest.mark.parametrize("packer", [6, "libdeflate"])
def test_blocks_can_be_cut_at_every_bit_of_a_byte(packer):
    stream, data = deflated(packer), content()
    seams = list(Walker(stream, data).seams(0, len(data)))
    assert {seam.bit % 8 for seam in seams} == set(range(8))
    for first, last in zip(seams, seams[3:], strict=False):
        if first.bit % 2 == 0:
            inflater = zlib.decompressobj(RAW, data[max(first.offset - WINDOW, 0) : first.offset])
            run = b"".join(cut(stream, first.bit, last.bit))
            assert inflater.decompress(run) == data[first.offset : last.offset]
            assert inflater.decompress(zlib_stream(b"more", 6)) == b"more" and inflater.eof


@pytest.mark.slow
@pytest.mark.parametrize("packer", [0, 1])
def test_loosely_packed_stream_is_not_kept(packer, tmp_path):
    assert splice(edited(0), member(tmp_path, packer), chunk_digests(content())) is None


@pytest.mark.slow
def test_stream_that_zlib_rejects_is_not_kept(tmp_path):
    """libdeflate, which read it first, accepts a few codes that zlib does not."""
    old = member(tmp_path)
    old.archive.write_bytes(
        old.archive.read_bytes()[: -old.packed_size] + b"\xff" * old.packed_size
    )
    assert splice(edited(0), old, chunk_digests(content())) is None


@pytest.mark.slow
def test_much_changed_library_is_deflated_afresh(tmp_path):
    assert (
        splice(edited(*range(0, 12 * MB, MB)), member(tmp_path), chunk_digests(content())) is None
    )


@pytest.mark.slow
@pytest.mark.parametrize("level", [None, 9])
def test_wrong_seam_never_reaches_the_wheel(level, tmp_path, monkeypatch):
    runs = splicing._runs

    def shifted(*arguments):
        return [
            (first, last and last._replace(bit=last.bit - 9)) for first, last in runs(*arguments)
        ]

    monkeypatch.setattr(splicing, "_runs", shifted)
    new = edited(6 * MB)
    packed = pack(new, tmp_path / "packed", level, (member(tmp_path), chunk_digests(content())))
    assert packed.file.read_bytes() == deflate.deflate_compress(new, level or 6)
