"""Fuzz with atheris: python -m scripts.fuzz {elf,macho,pe,zip,shrink} [SEED_FOLDER] [-flag=...]

Any exception but InputError is a bug. The flags are libFuzzer's, such as -max_total_time=60.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tfrepair"]):
    from tfrepair import formats
    from tfrepair.formats import elf, macho, pe  # noqa: F401
    from tfrepair.packages.wheel.archive import open_wheel
    from tfrepair.support.errors import InputError

import numpy as np

from tests.formats.macho.build import Build, universal
from tests.formats.pe.build import op
from tests.support.mini import faulty_op
from tests.support.shrinking import KINDS, sample
from tests.support.wheels import make_wheel
from tfrepair.symbols.sieve import SIEVE_BYTES

HALF_OPEN = np.full(SIEVE_BYTES, 0x55, np.uint8)


def read_library(data, name):
    for platform in formats.identify(data[: formats.HEAD], "library.so", [name]):
        handler = formats.handler(name)
        sieve = HALF_OPEN if data[-1] & 1 else None
        if listing := handler.read(data, "library.so", "library.so", platform.arch, (), sieve):
            listing.binary()
        handler.exports(data, platform.arch)


def read_wheel(data, path):
    path.write_bytes(data)
    for member in open_wheel(path).members.values():
        member.head(formats.HEAD)
        member.verify()
        member.read()


def seeds(kind, scratch):
    if kind == "zip":
        return [make_wheel(scratch, {"demo/__init__.py": "a = 1\n" * 20})]
    if kind == "elf":
        return [faulty_op(), faulty_op("aarch64")]
    if kind == "pe":
        return [op(scratch / "_op.dll", "references.cc", ["runtime.cc"])]
    thin = [build.embedding_op() for build in (Build(fixups="chained"), Build("x86_64"))]
    return [*thin, universal(*thin)]


def reading(kind, scratch):
    """Return the seeds, and the function to call with each input."""
    files = seeds(kind, scratch)

    def one(data):
        with suppress(InputError):
            read_wheel(data, files[0]) if kind == "zip" else read_library(data, kind)

    return [file.read_bytes() for file in files], one


def shrinking(scratch):
    """The same for `--shrink`. An input's last byte chooses whose removal is made."""
    samples = [sample(kind, scratch / kind) for kind in KINDS]

    def one(data):
        if data:
            samples[data[-1] % len(samples)].shrink(data[:-1], scratch / "library")

    return [each.data + bytes([number]) for number, each in enumerate(samples)], one


def main():
    kind = sys.argv[1]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        inputs, one = shrinking(scratch) if kind == "shrink" else reading(kind, scratch)
        (corpus := scratch / "corpus").mkdir()
        for number, data in enumerate(inputs):
            (corpus / str(number)).write_bytes(data)
        atheris.Setup([sys.argv[0], str(corpus), "-timeout=10", *sys.argv[2:]], one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
