"""ELF maps from the real linkers, against the symbol table of the unstripped library."""

import random
import shutil

import pytest

from tests.formats.linkmaps.build import (
    LINKERS,
    MANGLED,
    OWN,
    Exporting,
    described,
    oracle,
    rows,
    sample,
    with_map,
    written,
)
from tests.support.cache import run
from tests.support.toolchain import RELR, Toolchain
from tfrepair.support.errors import InputError
from tfrepair.support.programs import find_program
from tfrepair.symbols.names import enclosing_functions, scope

each_linker = pytest.mark.parametrize("linker", LINKERS)
SECTIONS = ("-ffunction-sections", "-fdata-sections")
GLOBALS = {"entry", "_ZN3own5levelE", "_ZN3own7startedE", "_ZN3own6zeroedE", "_ZN3own5ShapeD0Ev"}
STATICS = {"_ZL5counti", "_ZL5calls"}


def is_stand_in(name):
    return "tfrepair_" in name


def unit_of(result, library, name):
    _, value, kind = next(row for row in oracle(library) if row[0] == name)
    units = (c for c in result.contributions if c.thread_local == (kind == 6))
    return next((c.unit for c in units if c.start <= value < c.end), None)


@each_linker
@pytest.mark.parametrize(("arch", "compiler"), [("x86_64", "gcc"), ("aarch64", "clang")])
def test_a_mangled_map_gives_the_symbol_table(tmp_path, linker, arch, compiler):
    built = sample(tmp_path, linker, MANGLED, arch=arch, compiler=compiler)
    result, truth = described(built.stripped, built.map), oracle(built.full)
    assert result.from_map and not result.unused and not result.optimised_whole
    made = {row: size for row, size in rows(result.symbols).items() if row[0][:2] in ("_Z", "en")}
    assert all(size in (0, truth[row]) for row, size in made.items())
    names = {name for name, _, _ in made}
    assert names >= GLOBALS and (names >= STATICS) == (linker in ("lld", "mold"))
    assert result.lists_statics <= (linker in ("lld", "mold"))

    def unit(name):
        return unit_of(result, built.full, name)

    assert len({unit(name) for name in GLOBALS | STATICS}) == 1
    assert len({None, unit("entry"), unit("_Z10first_twinv"), unit("_Z11second_twinv")}) == 4
    assert unit("first_value") == unit("_Z10first_twinv")
    assert unit("second_value") == unit("_Z11second_twinv")
    text = built.full.read_bytes().index(b"merged\0")  # .rodata lies at its offset in the file
    assert not any(c.start <= text < c.end for c in result.contributions if not c.thread_local)
    assert result.contributions == sorted(result.contributions)

    beside = described(built.full, built.map)
    assert not beside.from_map and beside.contributions == result.contributions


@each_linker
def test_namesakes_that_order_cannot_tell_apart_get_no_unit(tmp_path, linker):
    built = sample(tmp_path, linker, "-Wl,--gc-sections", flags=SECTIONS)
    result = described(built.full, built.map)
    twins = [unit_of(result, built.full, name) for name in ("_Z10first_twinv", "_Z11second_twinv")]
    assert unit_of(result, built.full, "entry")
    assert twins == [None, None]


@each_linker
@pytest.mark.parametrize("flags", [(), SECTIONS])
def test_demangled_names_are_right_or_stand_ins(tmp_path, linker, flags):
    built = sample(tmp_path, linker, flags=flags)
    truth = oracle(built.full)
    shared = {
        name for name, _, kind in truth if kind == 2 and name.startswith(("_ZN3own", "_ZNK3"))
    }
    target = Exporting(shared, {"_ZN3own5tableE": 40, "_ZN3own5levelE": 4000})
    made = rows(described(built.stripped, built.map, target=target).symbols)
    for name, value, kind in made:
        if is_stand_in(name):
            real = [scope(n) for n, v, k in truth if (v, k) == (value, kind)]
            assert scope(name) in real
        elif name.startswith("_Z"):
            assert (name, value, kind) in truth
    sizes = {name: size for (name, _, _), size in made.items()}
    assert {"_ZNK3own5Shape5sidesEPKc", "_ZN3own5ShapeC1Ev", "_ZN3own5totalIiEET_S1_"} <= {*sizes}
    assert {"_ZN3own5ShapeD0Ev", "_ZN3own5ShapeD1Ev", "_ZN3own5ShapeD2Ev"} <= {*sizes}
    assert sizes["_ZN3own5tableE"] == 40 and sizes["_ZN3own5levelE"] in (0, 4)
    if linker in ("lld", "mold"):
        owners = [set(enclosing_functions(name)) for name in sizes if "5first" in name]
        assert len(owners) == 2 and all("_ZNK3own5Shape5sidesEPKc" in found for found in owners)


def test_a_variable_that_may_be_the_targets_rules_the_names_out(tmp_path):
    text = 'namespace ns { static int used; } extern "C" int entry() { return ns::used++; }'
    tools = Toolchain(linker="lld")
    built = with_map(tmp_path, tools, tools.compile(written(tmp_path / "a.cc", text)))
    result = described(built.stripped, built.map, target=Exporting(variables={"_ZN2ns4usedE": 4}))
    assert result.symbols is None and "-Wl,--no-demangle" in result.unused[0]
    assert described(built.stripped, built.map).from_map


@each_linker
@pytest.mark.parametrize("change", ["-DSHIFT_FUNCTIONS", "-DSHIFT_EXPORTS", "-O1"])
def test_the_map_of_another_build_does_not_fit(tmp_path, linker, change):
    built, other = sample(tmp_path / "a", linker), sample(tmp_path / "b", linker, flags=[change])
    result = described(built.stripped, other.map)
    assert result.symbols is None and not result.contributions and result.unused
    assert described(built.stripped, other.map, built.map).from_map


@each_linker
def test_a_map_fits_after_patchelf_and_with_crlf(tmp_path, linker):
    built = sample(tmp_path, linker, "-Wl,--cref" if linker != "mold" else "-g")
    before = described(built.stripped, built.map)
    patchelf = find_program("patchelf")
    run(patchelf, "--set-rpath", "x" * 5000, "--add-needed", "libm.so.6", built.stripped)
    windows = tmp_path / "crlf.map"
    windows.write_bytes(built.map.read_bytes().replace(b"\n", b"\r\n"))
    after = described(built.stripped, windows, built.map)
    assert rows(after.symbols) == rows(before.symbols) and not after.unused


def test_two_different_maps_that_fit_are_an_error(tmp_path):
    built = sample(tmp_path, "lld")
    other = written(
        tmp_path / "other.map", built.map.read_text().replace("own::level", "own::lull")
    )
    with pytest.raises(InputError, match="two different linker maps"):
        described(built.stripped, built.map, other)


@pytest.mark.parametrize(
    ("linker", "compiler"), [("bfd", "gcc"), ("mold", "gcc"), ("lld", "clang")]
)
def test_link_time_optimisation_shows(tmp_path, linker, compiler):
    tools = Toolchain(compiler=compiler, linker=linker, flags=("-O2", "-flto"))
    built = with_map(tmp_path, tools, tools.compile(OWN))
    result = described(built.stripped, built.map)
    assert result.optimised_whole and unit_of(result, built.full, "entry") is None


@each_linker
def test_a_damaged_map_is_bad_input_or_does_not_fit(tmp_path, linker):
    built = sample(tmp_path, linker)
    text, chance = built.map.read_bytes(), random.Random(1)
    for number, end in enumerate(range(200, text.rindex(b".bss"), 397)):
        cut = tmp_path / f"cut{number}.map"
        cut.write_bytes(text[: text.index(b"\n", end) + number % 2])
        with pytest.raises(InputError, match=f"{cut.name}: .*cut short"):
            described(built.stripped, cut)
    for number in range(60):
        damaged = bytearray(text)
        for _ in range(4):
            at = chance.randrange(len(damaged))
            damaged[at : at + chance.randrange(3)] = chance.choice([*b"f9 \n(<:\0\xff"]).to_bytes(
                1, "big"
            )
        file = tmp_path / f"damaged{number}.map"
        file.write_bytes(damaged)
        try:
            described(built.stripped, file)
        except InputError as error:
            assert file.name in str(error)


@each_linker
def test_a_table_without_locals_is_partial(tmp_path, linker):
    built = sample(tmp_path, linker, "-Wl,-x", MANGLED)
    alone = described(built.full)
    assert alone.partial and alone.symbols is None
    helped = described(built.full, built.map)
    assert helped.partial and helped.from_map


@pytest.mark.parametrize(
    ("options", "partial"), [(["-x"], True), (["-N", "_ZL5counti"], True), (["-g"], False)]
)
def test_what_strip_leaves(tmp_path, options, partial):
    built = sample(tmp_path, "bfd", RELR, "-Wl,--build-id")
    thinned = shutil.copy(built.full, tmp_path / "thinned.so")
    run("strip", *options, thinned)
    assert described(thinned).partial == partial
    assert described(thinned, built.full).symbols


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_only_a_function_in_use_needs_a_name(tmp_path, arch):
    text = """
        #define STATIC(f, n) __attribute__((noipa)) static int f(int x) { return x * n; }
        STATIC(called, 3) STATIC(jumped, 5) STATIC(taken, 7) STATIC(stored, 9)
        int (*slot)(int) = stored;
        int jumps(int x) { return jumped(x + 1); }
        int calls(int x) { return called(x) + 1; }
        void *takes() { return (void *)taken; }
        __attribute__((weak)) int overridden() { return 1; }
    """
    tools = Toolchain(arch, flags=("-O2",))
    texts = {"a.cc": text, "b.cc": "int overridden() { return 2; }"}
    built = with_map(
        tmp_path, tools, *(tools.compile(written(tmp_path / n, texts[n])) for n in texts)
    )
    assert not described(built.full).partial
    for name in ("_ZL6calledi", "_ZL6jumpedi", "_ZL5takeni", "_ZL6storedi"):
        run(f"{arch}-linux-gnu-strip", "-N", name, built.full, "-o", tmp_path / name)
        assert described(tmp_path / name).partial, name


@pytest.mark.parametrize("linker", LINKERS[1:])
@pytest.mark.parametrize("demangle", ["-Wl,--demangle", MANGLED])
def test_folding_leaves_a_full_table_and_a_map_that_fits(tmp_path, linker, demangle):
    text = "".join(
        f"__attribute__((noinline)) static int s{n}(int x) {{ return x * 77; }}"
        f"int g{n}(int x) {{ return s{n}(x) + 1; }}"
        f"struct K{n} {{ virtual ~K{n}(); }}; K{n}::~K{n}() {{}}"
        for n in range(3)
    )
    tools = Toolchain(linker=linker, flags=("-O1", *SECTIONS))
    unit = tools.compile(written(tmp_path / "a.cc", text))
    built = with_map(tmp_path, tools, unit, "-Wl,--icf=all,-Bsymbolic", demangle)
    assert not described(built.full).partial
    assert not described(built.full, built.map).unused
    made = rows(described(built.stripped, built.map).symbols)
    exports = {row for row in oracle(built.stripped) if row[0].startswith("_Z")}
    assert exports <= made.keys()


@each_linker
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_library_that_exports_everything_fits_its_map(tmp_path, linker, arch):
    tools = Toolchain(arch, "clang", linker)
    built = with_map(tmp_path, tools, tools.compile(OWN), "-static-libstdc++", "-static-libgcc")
    result = described(built.stripped, built.map)
    assert not result.unused and not described(built.full, built.map).unused
    made = {row for row in rows(result.symbols) if row[0][:2] == "_Z" and not is_stand_in(row[0])}
    assert (
        GLOBALS - {"entry"} <= {name for name, _, _ in made} and made <= oracle(built.full).keys()
    )
