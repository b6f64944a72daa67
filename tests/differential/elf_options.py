"""Drawing the compiler's and the linker's options for an ELF build."""

from dataclasses import dataclass

from tests.differential.builds import LEVELS, pick, some
from tests.support.toolchain import LINKERS, RELR, STYLES

ARCHES = ("x86_64", "aarch64")
FULL_SYMBOLS = ("full", "full+map")
_SYMBOLS = {
    "full": 66,
    "full+map": 4,
    "-s": 5,
    "-Wl,-x": 4,
    "strip -x": 3,
    "strip -g": 3,
    "stripped+unstripped": 5,
    "stripped+debug": 3,
    "stripped+map": 7,
}
STRIP = {
    "strip -x": "-x",
    "strip -g": "-g",
    "stripped+unstripped": "-s",
    "stripped+debug": "-s",
    "stripped+map": "-s",
}
_SPLITTING = {
    ("gcc", "x86_64"): {"": 1},  # it splits from -O2 on
    ("gcc", "aarch64"): {"": 85, "-freorder-blocks-and-partition": 15},
    ("clang", "x86_64"): {
        "": 60,
        "-fbasic-block-sections=all -funique-basic-block-section-names": 20,
        "-fsplit-machine-functions -mllvm -mfs-split-ehcode": 10,
        "-mllvm -hot-cold-split=true": 10,
    },
    ("clang", "aarch64"): {"": 85, "-mllvm -hot-cold-split=true": 15},
}
_HARDENING = {"x86_64": "-fcf-protection", "aarch64": "-mbranch-protection=standard"}


@dataclass(frozen=True)
class Compiling:
    arch: str
    compiler: str
    copy: str  # a key of COPIES
    model: str
    lto: bool
    hidden: bool
    flags: tuple
    copy_flags: tuple  # these hold only while the copy is in the library, so the oracle lacks them
    unity: bool = False  # one source file includes several


@dataclass(frozen=True)
class Linking:
    linker: str
    style: str
    exports: str  # of a version script
    symbols: str
    records: bool  # --emit-relocs
    runtimes: tuple
    flags: tuple
    partial: bool = False  # `ld -r` joins the object files first


def draw_compiling(random):
    arch, compiler = random.choice(ARCHES), random.choice(("gcc", "clang"))
    copy = pick(random, {"both": 75, "messages": 15, "runtime": 10})
    models = {"medium": 6, "large": 6} if arch == "x86_64" else {"tiny": 8}
    model = pick(random, {"small": 90, **models})
    lto, hidden = random.random() < 0.04, random.random() < 0.25
    flags = [pick(random, LEVELS)]
    flags += [f"-mcmodel={model}"] * (model != "small") + ["-flto"] * lto
    flags += ["-fvisibility=hidden"] * hidden
    sections = {"": 55, "-ffunction-sections": 10, "-ffunction-sections -fdata-sections": 35}
    flags += pick(random, sections).split()
    chances = {
        "-g": 0.25,
        "-DIOSTREAM": 0.25,
        "-fno-plt": 0.12,
        "-fno-semantic-interposition": 0.1,
        "-fvisibility-inlines-hidden": 0.15,
        "-fstack-protector-strong": 0.15,
        "-fno-omit-frame-pointer": 0.2,
        _HARDENING[arch]: 0.15,
        "-ftls-model=initial-exec": 0.06,
    }
    if compiler == "gcc":  # clang 16 has one dialect for each architecture
        chances["-mtls-dialect=" + ("gnu2" if arch == "x86_64" else "trad")] = 0.2
    flags += some(random, chances)
    copy_flags = ()
    if hidden and copy == "both":
        copy_flags = some(random, {"-DDECLARE_HIDDEN": 0.6, "-ftls-model=local-dynamic": 0.1})
    flags += pick(random, _SPLITTING[compiler, arch]).split() * (not lto)
    unity = random.random() < 0.06 and copy != "runtime"
    return Compiling(arch, compiler, copy, model, lto, hidden, tuple(flags), copy_flags, unity)


def linkers(compiling):
    """Those that can link these objects."""
    able = [*LINKERS, "mold"]
    if compiling.lto:
        return ["bfd", "gold"] if compiling.compiler == "gcc" else ["lld"]
    if "-mtls-dialect=trad" in compiling.flags:
        able.remove("lld")
    if compiling.model == "tiny":
        able = ["bfd"]
    return able


def draw_linking(random, compiling):
    linker = random.choice(linkers(compiling))
    styles = [style for style in STYLES if style != "hidden"] + ["version-script"]
    style = "hidden" if compiling.hidden else random.choice(styles)
    exports = pick(random, {"check_*": 3, "check_*; *tensorflow*": 1})
    symbols = pick(random, _SYMBOLS)
    records = random.random() < 0.25 and symbols in FULL_SYMBOLS
    static = {"": 92, "-static-libstdc++": 3, "-static-libstdc++ -static-libgcc": 5}
    runtimes = tuple(pick(random, static).split())
    sections = "-ffunction-sections" in compiling.flags
    chances = {"-Wl,--gc-sections": 0.7 if sections else 0.1, "-Wl,-z,now": 0.25}
    if linker != "bfd":
        chances[random.choice(("-Wl,--icf=all", "-Wl,--icf=safe"))] = 0.4 if sections else 0.05
    # GNU ld 2.40 writes DT_RELR for x86_64 only. gold never does.
    if linker == "lld" or (linker, compiling.arch) == ("bfd", "x86_64"):
        chances[RELR] = 0.2
    flags = some(random, chances)
    flags = with_records(linker, flags) if records else flags
    partial = random.random() < 0.1 and not compiling.lto and style != "exclude-libs"
    partial &= not (records and linker == "mold")  # it fails an assertion
    return Linking(linker, style, exports, symbols, records, runtimes, flags, partial)


def with_records(linker, flags):
    """Those of the flags that go with --emit-relocs. On the others, the linker itself fails."""
    clashing = {"gold": ("-Wl,--gc-sections", "-Wl,--icf"), "mold": ("-Wl,--gc-sections",)}
    return tuple(flag for flag in flags if not flag.startswith(clashing.get(linker, ())))
