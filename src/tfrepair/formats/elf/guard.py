"""Making a plugin's entry points answer one `dlsym` each.

Each becomes an STT_GNU_IFUNC symbol, whose resolver `dlsym` calls every time (elf/dl-sym.c).
TensorFlow skips an entry point that comes back null. Release 2.11 still insists on a kernel module
and on a device or graph module, so those two get stand-ins that change nothing.
"""

import hashlib

import numpy as np

from tfrepair.facts.tensorflow import INIT_GRAPH, INIT_KERNEL
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.extension import Extension
from tfrepair.formats.elf.guard_code import GUARD_CODE
from tfrepair.formats.elf.tables import Tables
from tfrepair.model import Names
from tfrepair.support.errors import UnsafeRepair


def guard(dynamic: Dynamic, names: Names, tables: Tables, extension: Extension) -> Names:
    """Returns the new symbols, which are not in the hash tables yet."""
    symbols, elf, machine = dynamic.symbols, dynamic.elf, GUARD_CODE[dynamic.elf.arch]
    found = np.flatnonzero(symbols.named(names) & symbols.exported).tolist()
    indices = {symbols.names[index]: index for index in found}
    identity = hashlib.sha256(elf.data).digest()
    flags = extension.add_data(bytes(4 * len(names)) + _device_type(identity))

    start, code = extension.next_address, machine.nothing()
    later = {INIT_KERNEL: start, INIT_GRAPH: start + len(code)}
    code += machine.empty_optimizer(flags + 4 * len(names), start, start + len(code))
    resolvers = {}
    for number, name in enumerate(sorted(names)):
        first = int(symbols.entries["value"][indices[name]]) if name in indices else None
        resolver = machine.resolver(first, later.get(name), flags + 4 * number, start + len(code))
        resolvers[name] = (start + len(code), len(resolver))
        code += resolver
    section = extension.add_code(code)

    added = set(names.difference(indices))
    for name, resolver_place in resolvers.items():
        entry = (c.STB_GLOBAL << 4 | c.STT_GNU_IFUNC, c.STV_DEFAULT, section, *resolver_place)
        if name in indices:
            added |= _keep_own_references(dynamic, indices[name], tables, identity)
            symbols.entries[indices[name]] = (symbols.entries["name"][indices[name]], *entry)
        else:
            tables.add_symbol(name, *entry)
    elf.table(np.dtype("u1"), c.EI_OSABI, 1, "the header")[0] = c.ELFOSABI_GNU
    return frozenset(added)


def _device_type(digest: bytes) -> bytes:
    """A name that no device and no other plugin has. Its first use makes the `@` an `A`."""
    return b"@_TFREPAIR_" + bytes(ord("A") + byte % 26 for byte in digest[:12]) + b"\0"


def _keep_own_references(dynamic: Dynamic, index: int, tables: Tables, digest: bytes) -> Names:
    """The plugin's own relocations would use up the answer, so they get a hidden alias.

    glibc before 2.25 looks even that up, so its name is returned, and no other plugin has it.
    """
    symbols = dynamic.symbols
    if symbols.type[index] != c.STT_FUNC:
        raise UnsafeRepair(f"{symbols.names[index]} is not a plain function")
    if not any((table["sym"] == index).any() for table in dynamic.relocations):
        return frozenset()
    name = f"{symbols.names[index]}.direct{digest.hex()[:8]}"
    _, info, _, *definition = symbols.entries[index].item()
    alias = tables.add_symbol(name, info, c.STV_HIDDEN, *definition)
    for table in dynamic.relocations:
        table["sym"][table["sym"] == index] = alias
    return frozenset([name])
