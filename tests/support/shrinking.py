"""Libraries as they are when `--shrink` gets them, and shrinking damaged copies of those."""

import pickle
from contextlib import suppress
from dataclasses import dataclass

import pytest

import tfrepair
from tests.formats.macho import build as macho
from tests.formats.pe import build as pe
from tests.support.mini import OP, embedding_op, mini_tensorflow
from tests.support.toolchain import Toolchain
from tfrepair import formats
from tfrepair.formats.removal import Removal
from tfrepair.support.errors import InputError, UnsafeRepair

KINDS = ("elf", "elf-records", "macho", "macho-chained", "pe")


@dataclass(frozen=True)
class Sample:
    format: str
    arch: str
    data: bytes
    removal: Removal

    def shrink(self, data, file):
        """Shrink `data` in the sample's place. Any error but tfrepair's own is raised."""
        handler = formats.handler(self.format)
        with suppress(InputError, UnsafeRepair):
            # A library has been read before it is shrunk, and is read again afterwards.
            if formats.identify(data[: formats.HEAD], OP, [self.format]):
                if handler.read(data, OP, OP, self.arch, ()):
                    file.write_bytes(data)
                    handler.shrink(file, self.arch, self.removal)
                    handler.read(file.read_bytes(), OP, OP, self.arch, ())


def _inputs(kind, folder):
    if kind == "pe":
        op = pe.op(folder / "_op.dll", "references.cc", ["runtime.cc", "messages.cc"])
        options = {"debug_files": [op.with_suffix(".map")]}
        return pe.wheel(folder, {pe.OP: op}), pe.mini_tensorflow().site, options
    if kind.startswith("macho"):
        build = macho.Build(fixups="chained") if kind == "macho-chained" else macho.ARM
        return build.wheel(folder, {macho.OP: build.embedding_op()}), build.tensorflow(), {}
    link = ["-Wl,--emit-relocs,--hash-style=both"] * (kind == "elf-records")
    op = embedding_op(folder / "_op.so", Toolchain(), "version-script", link=link)
    return mini_tensorflow().wheel(folder, {OP: op}), mini_tensorflow().site, {}


def sample(kind, folder):
    name, kept = kind.partition("-")[0], folder / "sample"

    def keep(file, arch, removal):  # in a worker, perhaps
        kept.write_bytes(pickle.dumps(Sample(name, arch, file.read_bytes(), removal)))

    folder.mkdir(exist_ok=True)
    wheel, site, options = _inputs(kind, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(formats.handler(name), "shrink", keep)
        tfrepair.fix(
            wheel, tensorflow=site, wheel_dir=folder / "out", shrink=True, jobs=1, **options
        )
    return pickle.loads(kept.read_bytes())
