"""Where the linker put each section of each object file, by its map."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from tests.oracle.elf import SHF_ALLOC, unit

_FILE = r"(?P<file>\S+\.o\)?)"
_GNU = re.compile(
    rf"^(?P<output>\.\S+)|^ (?P<name>\.\S+)\s+0x(?P<at>\w+) +0x(?P<size>\w+) {_FILE}$", re.M
)
_LLD = re.compile(rf"^ +(?P<at>\w+) +\w+ +(?P<size>\w+) +\d+ +{_FILE}:\((?P<name>.*)\)$", re.M)
_MOLD = re.compile(rf"^ +0x(?P<at>\w+) +(?P<size>\d+) +\d+ +{_FILE}:\((?P<name>.*)\)$", re.M)


def _listed(text, linker):
    """Yield the output section, file, input section, address and size of each contribution."""
    pattern, output = {"lld": _LLD, "mold": _MOLD}.get(linker, _GNU), None
    if pattern is _GNU:
        text = re.split("(?i)memory map\n", text)[-1]
    for found in map(re.Match.groupdict, pattern.finditer(text)):
        output = found.get("output") or output
        if found["name"]:
            size = int(found["size"], 10 if linker == "mold" else 16)
            yield output, found["file"], found["name"], int(found["at"], 16), size


def _path(file):
    archive, _, member = file.removesuffix(")").partition("(")
    return Path(archive).with_name(member) if member else Path(file)


def placement(folder, linker, under):
    """{object file: {number of a section: address}}, for the object files `under` a folder."""
    rows = [*_listed((folder / "_op.map").read_text(), linker)]
    if joined := {name: at for _, file, name, at, _ in rows if file == "part.o"}:
        # Two groups may each bring a section of one name, and the map does not tell them apart.
        names = Counter(section.name for section in unit(folder / "part.o").sections)
        joined = {name: at for name, at in joined.items() if names[name] == 1}
        first = _listed((folder / "part.map").read_text(), "bfd")
        rows += [
            (o, f, name, joined[o] + at, size) for o, f, name, at, size in first if o in joined
        ]
    addresses = defaultdict(lambda: defaultdict(list))
    for _, file, name, at, size in rows:
        if file.startswith(str(under)):
            addresses[file][name, size].append(at)
    placed = {}
    for file, known in addresses.items():
        numbers = defaultdict(list)
        for number, section in enumerate(unit(_path(file)).sections):
            if section.flags & SHF_ALLOC:
                numbers[section.name, section.size].append(number)
        # Of several sections with one name and size, the linker may have dropped any.
        sure = (key for key, found in numbers.items() if len(found) == len(known.get(key, ())))
        placed[_path(file)] = {
            n: a for k in sure for n, a in zip(numbers[k], known[k], strict=True)
        }
    return placed
