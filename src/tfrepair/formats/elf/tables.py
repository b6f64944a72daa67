"""New dynamic symbols and relocations, gathered and then written as longer tables."""

import struct

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.extension import Extension
from tfrepair.support.errors import UnsafeRepair

Row = tuple[int, int, int, int]  # a relocation's place, type, symbol and addend


class Tables:
    """The hash buckets stay as they are, so a lookup in this library finds no new symbol."""

    def __init__(self, dynamic: Dynamic) -> None:
        self.dynamic = dynamic
        self._strings = bytearray()
        self._symbols: list[tuple[int, ...]] = []
        self._versions: list[int] = []
        self._relocations: dict[int, Row] = {}
        symbols = dynamic.symbols
        indices = np.flatnonzero(symbols.undefined).tolist()
        self._imports = {symbols.names[index]: index for index in indices}

    def add_symbol(self, name: str, info: int, *rest: int, version: int = c.VER_NDX_GLOBAL) -> int:
        """`rest` is st_other, st_shndx, st_value and st_size."""
        self._versions.append(version)
        self._symbols.append((len(self.dynamic.strings.raw) + len(self._strings), info, *rest))
        self._strings += name.encode("latin-1") + b"\0"
        return len(self.dynamic.symbols.names) + len(self._symbols) - 1

    def imported(self, name: str, kind: int = c.STT_NOTYPE, binding: int = c.STB_GLOBAL) -> int:
        if name not in self._imports:
            self._imports[name] = self.add_symbol(name, binding << 4 | kind, 0, c.SHN_UNDEF, 0, 0)
        return self._imports[name]

    def relocate(self, place: int, kind: int, symbol: int, addend: int) -> None:
        """Replace the relocation of a place, or add one. It is applied after any in DT_RELR."""
        lazy = self.dynamic.relocations[1]
        if kind == self.dynamic.types.TLSDESC and (found := lazy["offset"] == place).any():
            lazy[found] = (place, kind, symbol, addend)
        else:
            self._relocations[place] = (place, kind, symbol, addend)

    def write(self, extension: Extension) -> None:
        if self._symbols:
            self._write_symbols(extension)
        if self._relocations:
            self._write_relocations(extension)

    def _write_symbols(self, extension: Extension) -> None:
        dynamic, elf = self.dynamic, self.dynamic.elf
        old, new = len(dynamic.symbols.names), len(self._symbols)
        strings = dynamic.strings.raw.tobytes() + self._strings
        extension.replace_table(c.DT_STRTAB, strings)
        dynamic.set(c.DT_STRSZ, len(strings))
        entries = dynamic.symbols.entries.tobytes() + np.array(self._symbols, c.Sym).tobytes()
        extension.replace_table(c.DT_SYMTAB, entries)
        if c.DT_VERSYM in dynamic.tags:
            versions = struct.pack(f"<{new}H", *self._versions)
            extension.replace_table(c.DT_VERSYM, dynamic.version_indices.tobytes() + versions)
        # Other tools count the symbols by the hash chains, so each new one ends a chain of its own.
        if address := dynamic.tags.get(c.DT_GNU_HASH):
            first, _, chains = dynamic.gnu_hash()
            size = chains - address + 4 * (old - first)
            table = elf.table_at(np.dtype("u1"), address, size, "the hash table").tobytes()
            extension.replace_table(c.DT_GNU_HASH, table + struct.pack("<I", 1) * new)
        if address := dynamic.tags.get(c.DT_HASH):
            buckets, count = elf.unpack_at("<II", address, "the hash table")
            table = elf.table_at(c.Word, address + 8, buckets + count, "the hash table").tobytes()
            header = struct.pack("<II", buckets, old + new)
            extension.replace_table(c.DT_HASH, header + table + bytes(4 * (old + new - count)))

    def _write_relocations(self, extension: Extension) -> None:
        dynamic = self.dynamic
        if not dynamic.tags.get(c.DT_RELASZ):
            raise UnsafeRepair("it has no relocation table to add to")
        old = dynamic.relocations[0]
        new = np.array(sorted(self._relocations.values()), c.Rela)
        table = np.concatenate([old[~np.isin(old["offset"], new["offset"])], new])
        # The loader takes the first DT_RELACOUNT entries as relative without looking, and
        # IFUNC resolvers may use anything, so they run last.
        relative = table["type"] == dynamic.types.RELATIVE
        rank = 1 - relative.astype(int) + (table["type"] == dynamic.types.IRELATIVE)
        extension.replace_table(c.DT_RELA, table[np.argsort(rank, kind="stable")].tobytes())
        dynamic.set(c.DT_RELASZ, table.nbytes)
        dynamic.set(c.DT_RELACOUNT, int(relative.sum()))
