"""Libraries with their maps, and their symbol tables as binutils reads them."""

from dataclasses import dataclass
from pathlib import Path

from tests.support.cache import ROOT, run
from tests.support.toolchain import Toolchain
from tfrepair.formats.debug_files import DebugFiles
from tfrepair.formats.elf.debug import describe
from tfrepair.formats.elf.file import ElfFile
from tfrepair.symbols.lookup import Lookup

OWN = ROOT / "testdata/maps/own.cc"
LINKERS = ("bfd", "gold", "lld", "mold")
MANGLED = "-Wl,--no-demangle"
TWINS = (
    "int first_value = 1; int first_twin() { return first_value++; }",
    "int second_value = 2; int second_twin() { return 5 * second_value++; }",
)


@dataclass
class Linked:
    full: Path
    stripped: Path
    map: Path


class Exporting:
    """A target that exports these functions, and variables of these sizes."""

    def __init__(self, functions=(), variables=None):
        self.functions, self.variables = set(functions), variables or {}

    def sizes(self, names):
        return {name: self.variables[name] for name in names if name in self.variables}

    def strong(self, names):
        return {name for name in names if name in self.functions or name in self.variables}

    def lookup(self):
        return Lookup(self.functions, self.variables)


def written(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def with_map(folder, tools, *inputs):
    full = tools.link(folder / "full.so", *inputs, f"-Wl,-Map={folder / 'op.map'}")
    run(f"{tools.arch}-linux-gnu-strip", full, "-o", folder / "op.so")
    return Linked(full, folder / "op.so", folder / "op.map")


def sample(folder, linker, *link, flags=(), arch="x86_64", compiler="gcc"):
    """own.cc, and two members of one name from an archive whose path has spaces."""
    tools = Toolchain(arch, compiler, linker, ("-O2", *flags))
    twins = [tools.compile(written(folder / f"{n}/twin.cc", t)) for n, t in enumerate(TWINS)]
    archive = folder / "lib twins (2).a"
    run("ar", "qcs", archive, *twins)
    script = written(folder / "exports.lds", "{ global: entry*; local: *; };")
    own = tools.compile(OWN)
    return with_map(folder, tools, own, archive, f"-Wl,--version-script,{script}", *link)


def described(library, *files, target=None):
    return describe(ElfFile(library.read_bytes()), DebugFiles(files, target or Exporting()))


def rows(symbols):
    """(name, value, type) of each definition, with its size."""
    entries = symbols.entries
    columns = symbols.names, entries["value"].tolist(), symbols.type.tolist()
    return dict(zip(zip(*columns, strict=True), entries["size"].tolist(), strict=True))


def oracle(library):
    """The same from readelf, for functions and variables."""
    types, found = {"OBJECT": 1, "FUNC": 2, "TLS": 6}, {}
    for line in run("readelf", "-sW", library).splitlines():
        words = line.split()
        if len(words) >= 8 and words[3] in types and words[6] not in ("UND", "ABS"):
            found[words[7].partition("@")[0], int(words[1], 16), types[words[3]]] = int(words[2], 0)
    return found
