"""The maps of ld64 and lld, against the symbol table of the unstripped library."""

import shutil

import pytest

from tests.formats.linkmaps.build import OWN, TWINS
from tests.formats.macho.build import Build
from tests.support.cache import cached, digest, run
from tfrepair.formats.macho.debug import describe
from tfrepair.formats.macho.file import MachOFile
from tfrepair.formats.macho.symbols import Symbols
from tfrepair.support.errors import InputError

BUILDS = [
    Build("arm64", "opcodes", "lld"),
    Build("x86_64", "chained", "lld"),
    Build("arm64", "chained", "ld64"),
    Build("x86_64", "opcodes", "ld64"),
]
each_build = pytest.mark.parametrize("build", BUILDS, ids=str)


def linked(build, *flags):
    """The unstripped library, the stripped one and the map."""
    own, twins = build.compile(OWN.read_text(), *flags), [*map(build.compile, TWINS)]

    def make(folder):
        archive = folder / "lib twins.a"
        run("llvm-ar-16", "qcs", archive, *twins)
        options = ("-undefined", "dynamic_lookup", "-exported_symbol", "_entry*", "-demangle")
        full = build.link(own, archive, *options, "-map", folder / "op.map")
        shutil.copy(full, folder / "full.so")
        run("llvm-strip-16", "-x", full, "-o", folder / "op.so")

    folder = cached("macho-libraries", digest("with its map", str(build), own, twins), make)
    return folder / "full.so", folder / "op.so", folder / "op.map"


def described(build, library, *files):
    macho = MachOFile(library.read_bytes(), build.arch.replace("arm64", "aarch64"))
    return describe(macho, Symbols(macho), files)


def places(symbols):
    values = symbols.entries["value"][symbols.defined].tolist()
    return set(zip(symbols.pick(symbols.defined), values, strict=True))


@each_build
def test_a_map_gives_the_symbol_table(build):
    full, stripped, link_map = linked(build)
    assert described(build, stripped).symbols is None
    result, truth = described(build, stripped, link_map), places(described(build, full).symbols)
    assert result.from_map and result.lists_statics and not result.unused
    assert places(result.symbols) == truth

    def unit(name):
        return next(c.unit for c in result.contributions if c.start <= dict(truth)[name] < c.end)

    assert unit("entry") == unit("_ZL5calls") == unit("_ZN3own7startedE")
    assert len({unit("entry"), unit("_Z10first_twinv"), unit("_Z11second_twinv")}) == 3
    assert unit("second_value") == unit("_Z11second_twinv")
    assert described(build, full, link_map).contributions == result.contributions


@each_build
@pytest.mark.parametrize("change", ["-DSHIFT_FUNCTIONS", "-DSHIFT_EXPORTS"])
def test_the_map_of_another_build_does_not_fit(build, change):
    _, stripped, _ = linked(build)
    full, _, link_map = linked(build, change)
    result = described(build, stripped, link_map, full)
    assert result.symbols is None and len(result.unused) == 2


@each_build
def test_a_map_that_is_cut_short_is_bad_input(tmp_path, build):
    _, stripped, link_map = linked(build)
    lines = link_map.read_bytes().splitlines(keepends=True)
    for count in range(2, len(lines) - 4):
        cut = tmp_path / f"{count}.map"
        cut.write_bytes(b"".join(lines[:count]))
        with pytest.raises(InputError, match="cut short"):
            described(build, stripped, cut)


@each_build
def test_a_table_that_does_not_name_an_initialiser_is_partial(tmp_path, build):
    full, stripped, _ = linked(build)
    assert not described(build, full).partial and not described(build, stripped).partial
    macho = MachOFile(data := full.read_bytes(), build.arch.replace("arm64", "aarch64"))
    symbols = Symbols(macho)
    row = next(n for n, name in enumerate(symbols.names) if name.startswith("_GLOBAL__sub_I_"))
    # Its symbols, among which may be an assembler's label, are made absolute.
    for entry in symbols.entries[symbols.entries["value"] == symbols.entries["value"][row]]:
        at = data.index(entry.tobytes())
        data = data[: at + 4] + b"\x02\0" + data[at + 6 :]
    (tmp_path / "thinned.so").write_bytes(data)
    result = described(build, tmp_path / "thinned.so")
    assert result.partial and result.symbols is None
