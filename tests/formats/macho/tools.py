"""Second opinions on a Mach-O file: LLVM's, Apple's, and a check of its signature."""

import hashlib
import re
import shutil
import struct
import tempfile
from pathlib import Path

from tests.support.cache import cached, run


def apple(tool):
    """One of Apple's cctools, or its linker. Though named for arm64, they handle x86_64 too."""

    def make(folder):
        packages = ("cctools_impl_osx-arm64=1030.6.3", "ld64_osx-arm64=956.6")
        channel = ("--override-channels", "-c", "conda-forge")
        run("micromamba", "create", "-q", "-y", "-p", folder / "env", *channel, *packages)

    return next(cached("tools", "cctools", make).glob(f"env/bin/arm64-apple-darwin*-{tool}"))


def objdump(file, *options):
    return run("llvm-objdump-16", "--macho", "--arch=all", *options, file)


def slices(data):
    if data[:4] != b"\xca\xfe\xba\xbe":
        return [data]
    entries = (struct.unpack_from(">5I", data, 8 + 20 * index) for index in range(data[7]))
    return [data[offset : offset + size] for _, _, offset, size, _ in entries]


def load_commands(data):
    """Each one's type and offset."""
    position = 32
    for _ in range(struct.unpack_from("<I", data, 16)[0]):
        kind, size = struct.unpack_from("<2I", data, position)
        yield kind, position
        position += size


def code_directory(data):
    """Where the signature and its code directory start."""
    (command,) = (position for kind, position in load_commands(data) if kind == 0x1D)
    start, size = struct.unpack_from("<2I", data, command + 8)
    magic, length, count = struct.unpack_from(">3I", data, start)
    assert magic == 0xFADE0CC0 and length <= size and start + size == len(data)
    slots = dict(struct.unpack_from(">2I", data, start + 12 + 8 * i) for i in range(count))
    return start, start + slots[0]


def signature_holds(data):
    """What the kernel checks of an ad hoc signature: every page before it has its hash."""
    start, directory = code_directory(data)
    magic, _, _, flags, hashes, _, _, pages, limit = struct.unpack_from(">9I", data, directory)
    width, algorithm, _, bits = data[directory + 36 : directory + 40]
    assert (magic, flags & 2, limit, width, algorithm) == (0xFADE0C02, 2, start, 32, 2)
    signed = data[:limit]
    expected = b"".join(
        hashlib.sha256(signed[at : at + 2**bits]).digest() for at in range(0, limit, 2**bits)
    )
    return data[directory + hashes :][: pages * width] == expected


def assert_sound(file):
    """LLVM parses every table, and the signature holds."""
    tables = ["--rebase", "--bind", "--lazy-bind", "--weak-bind", "--dyld-info", "--unwind-info"]
    listing = objdump(file, "--private-headers", "--syms", "--indirect-symbols", *tables)
    # LLVM rejects the trie that Apple's linker writes for a library with no exports.
    if not re.search(r"nextdefsym 0$", listing, re.MULTILINE):
        objdump(file, "--exports-trie")
    assert all(map(signature_holds, slices(file.read_bytes())))


def assert_apple_accepts(file):
    """The tools that rewrite a file insist on the order and alignment of all of __LINKEDIT."""
    run(apple("otool"), "-l", "-L", "-Iv", file)
    run(apple("nm"), "-m", file)
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(file, Path(folder, "library"))
        run(apple("codesign_allocate"), "-i", copy, "-r", "-o", Path(folder, "unsigned"))
        run(apple("install_name_tool"), "-id", "x", copy)
        run(apple("strip"), "-x", copy)
