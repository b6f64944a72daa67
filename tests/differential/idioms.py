"""The idioms in testdata/differential/idioms, and the filling of their blanks.

An idiom starts with `== name [format...] [rare]`, and has some of these parts:

    -- include     system headers
    -- header      declarations that the other parts share
    -- here        definitions in the translation unit of the check
    -- elsewhere   definitions in any translation unit
    -- check       statements that `SHOW` what the idiom computes

`{{a|b}}` is a choice. `$NAME` is a blank: see `fill`.
"""

import re
from dataclasses import dataclass

from tests.support.cache import ROOT

SOURCES = ROOT / "testdata/differential"
FORMATS = ("elf", "macho", "pe")
_CHOICE = re.compile(r"\{\{((?:(?!\{\{).)*?\|.*?)\}\}")
_BLANKS = {
    # An expression that reads the copy.
    "USE": (
        "$VARIABLE",
        "$VARIABLE",
        "$ARRAY[Input(2)]",
        "log_level",
        "int64(growth * 4)",
        "LastId()",
        "SpaceUsed()",
        "NextBlock(Input(1))",
        "Where(DefaultText())",
        "Where(&$MESSAGE::default_instance())",
        "Where(OpDef::default_instance().name)",
    ),
    # A statement that changes it.
    "TOUCH": (
        "$VARIABLE += $K",
        "++$VARIABLE",
        "$ARRAY[Input(1)] = $K",
        "log_level |= 8",
        "growth += 0.5",
        "NextId()",
        "Allocate($K)",
    ),
    "VARIABLE": ("allocations", "allocations", "history[0]", "history[3]", "block_sizes[1]"),
    "ARRAY": ("history", "block_sizes"),
    "MESSAGE": ("OpDef", "TensorShapeProto"),
    "STATIC": ("static", "static", ""),
    "INLINING": ("static", "NOINLINE static", "NOINLINE static", ""),
}


@dataclass(frozen=True)
class Idiom:
    name: str
    formats: tuple
    rare: bool  # it is slow to compile
    text: str

    def fill(self, random):
        """The parts by name. `$T`, `$N` and `$VALUES` are one array's type, length and items."""
        length = random.choice((3, 4, 6, 8, 16))
        fixed = {
            "T": random.choice(("int64", "int64", "int", "int", "short", "float", "double")),
            "N": str(length),
            "VALUES": ", ".join(str(random.randint(1, 9)) for _ in range(length)),
        }

        def blank(match):
            if match[1] == "K":
                return str(random.randint(2, 60))
            return fixed.get(match[1]) or random.choice(_BLANKS[match[1]])

        text = _CHOICE.sub(lambda match: random.choice(match[1].split("|")), self.text)
        while "$" in text:
            text = re.sub(r"\$([A-Z]+)", blank, text)
        text = text.replace("SHOW()", f'Show("{self.name}")')
        text = text.replace("SHOW(", f'Show("{self.name}", ')
        _, *parts = re.split(r"^-- (\w+)\n", text, flags=re.M)
        return dict(zip(parts[::2], parts[1::2], strict=True))


def _read():
    for file in sorted((SOURCES / "idioms").glob("*.txt")):
        for entry in re.split(r"^== ", file.read_text(), flags=re.M)[1:]:
            heading, _, text = entry.partition("\n")
            name, *tags = heading.split()
            formats = tuple(tag for tag in tags if tag in FORMATS) or FORMATS
            yield Idiom(name, formats, "rare" in tags, text.rstrip() + "\n")


IDIOMS = tuple(_read())
