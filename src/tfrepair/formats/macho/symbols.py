"""LC_SYMTAB. dyld binds without it, but it names what is hidden, and other tools rely on it."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from itertools import compress

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.listing import Mask
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.encoding import damaged, model_name
from tfrepair.formats.macho.file import MachOFile, within
from tfrepair.model.provenance import Provenance, of_private_names
from tfrepair.support import limits
from tfrepair.symbols.abi import is_type, is_vtable
from tfrepair.symbols.components import registry_entries


class Symbols:
    def __init__(self, macho: MachOFile) -> None:
        self.entries = np.frombuffer(macho.table("symbol table"), c.NLIST)
        limits.check_symbols(len(self.entries))
        self.strings = macho.table("string table").decode("latin-1") + "\0"
        self.names = self._names(limits.NAME_BYTES_PER_TABLE_BYTE * macho.size)
        self._classify()
        if (self.entries["sect"][self.defined] > len(macho.sections)).any():
            raise damaged("a symbol lies in a section that it does not have")
        if dysymtab := macho.only(c.LC_DYSYMTAB):
            ranges = dysymtab.fields("<6I")
            if any(sum(ranges[index : index + 2]) > len(self.names) for index in (0, 2, 4)):
                raise damaged("LC_DYSYMTAB lists more symbols than it has")
        absolute = self.pick(self.entries["type"] == c.N_ABS)
        self.marks = frozenset(
            name.removeprefix(c.MARK_PREFIX) for name in absolute if name.startswith(c.MARK_PREFIX)
        )
        self.indirect = np.frombuffer(macho.table("indirect symbols"), "<u4")
        self.in_table: Mask = self.indirect & (c.INDIRECT_SYMBOL_LOCAL | c.INDIRECT_SYMBOL_ABS) == 0
        if (self.indirect[self.in_table] >= len(self.names)).any():
            raise damaged("an indirect symbol is not in the symbol table")
        self.stripped = c.STRIPPED in self.marks or self._lacks_locals(macho)

    def _classify(self) -> None:
        kinds = self.entries["type"]
        real = kinds & c.N_STAB == 0
        self.external: Mask = real & (kinds & c.N_EXT != 0)
        self.defined: Mask = real & (kinds & c.N_TYPE == c.N_SECT)
        self.undefined: Mask = self.external & (kinds & c.N_TYPE == c.N_UNDF)
        self.private: Mask = kinds == c.N_SECT  # only its own object file could name it

    def replaced(self, entries: Table, names: list[str]) -> Symbols:
        """Return a full table of these entries, which lies in no file and cannot be written."""
        other = copy(self)
        other.entries, other.names, other.stripped = entries, names, False
        other.indirect, other.in_table = self.indirect[:0], self.in_table[:0]
        other._classify()
        return other

    def has_locals(self) -> bool:
        """`strip -x` may leave those that a slot names, so they do not count."""
        local = self.defined & ~self.external
        local[self.indirect[self.in_table]] = False
        return bool(local.any())

    def _lacks_locals(self, macho: MachOFile) -> bool:
        """Whether it has no local, none for an initialiser, or none for a tenth of its functions.

        Assembly leaves a few functions unnamed.
        """
        values, starts = self.entries["value"][self.defined], set(macho.function_starts())
        unnamed = starts.difference(values.tolist())
        named = np.isin(_initialisers(macho), values)
        return not self.has_locals() or not named.all() or 10 * len(unnamed) > len(starts)

    def _names(self, budget: int) -> list[str]:
        text, names = self.strings, []
        for start in self.entries["strx"].tolist():
            end = text.find("\0", start)
            budget -= end - start
            if end < 0:
                raise damaged("a symbol's name lies outside the string table")
            if budget < 0:
                raise damaged("its symbols spell far more text than the file holds")
            names.append(model_name(text[start:end]))
        return names

    def pick(self, mask: Mask) -> list[str]:
        return list(compress(self.names, mask.tolist()))

    def ordinals(self) -> dict[str, int]:
        """The dependency in which the linker found each import."""
        numbers = (self.entries["desc"][self.undefined] >> 8).tolist()
        return dict(zip(self.pick(self.undefined), numbers, strict=True))


def provenance(macho: MachOFile) -> Provenance:
    """What the names of its classes and variables say. Those of its code are not read."""
    entries = np.frombuffer(macho.table("symbol table"), c.NLIST)
    defined = entries["type"] & (c.N_STAB | c.N_TYPE) == c.N_SECT
    entries = entries[defined & ~within(entries["value"], macho.code_spans)]
    strings = macho.table("string table") + b"\0"
    starts = entries["strx"].tolist()
    names = [model_name(strings[at : strings.find(0, at)].decode("latin-1")) for at in starts]
    state = within(entries["value"], macho.state_spans)
    tables = np.array([is_vtable(name) or is_type(name) for name in names], bool)
    private = compress(names, ((state | tables) & (entries["type"] & c.N_EXT == 0)).tolist())
    return replace(of_private_names(private), registered=registry_entries(names))


def _initialisers(macho: MachOFile) -> Table:
    """Return the addresses in its lists of initialisers, but for those that dyld looks up."""
    found = [np.zeros(0, np.uint64)]
    for section in macho.typed(c.S_MOD_INIT_FUNC_POINTERS, c.S_INIT_FUNC_OFFSETS):
        width = 4 if section.type == c.S_INIT_FUNC_OFFSETS else 8
        if (offset := macho.offset_of(section.addr, section.size)) is None:
            continue
        content = macho.read(offset, section.size // width * width, "the initialisers")
        words = np.frombuffer(content, f"<u{width}").astype(np.uint64)
        if width == 8 and macho.has("chained fixups"):
            # A chained rebase has its top bit clear, and an address or an offset in its low 36.
            words = words[words < np.uint64(1 << 63)] & np.uint64((1 << 36) - 1)
            words[words < np.uint64(macho.base)] += np.uint64(macho.base)
        found.append(words + np.uint64(macho.base if width == 4 else 0))
    addresses = np.concatenate(found)
    return addresses[within(addresses, macho.code_spans)]
