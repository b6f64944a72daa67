"""Dropping symbols from an ELF file's tables in place, with their names and hashes."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.elf.strings import Strings
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.listing import Mask
from tfrepair.formats.spans import Spans, column

_NAME_TAGS = (
    *(c.DT_NEEDED, c.DT_SONAME, c.DT_RPATH, c.DT_RUNPATH),
    *(c.DT_CONFIG, c.DT_DEPAUDIT, c.DT_AUDIT, c.DT_AUXILIARY, c.DT_FILTER),
)


def keep_rows(elf: ElfFile, table: Table, kept: Mask, address: int | None = None) -> Table:
    """Move these rows to the front and zero the rest. The section at `address` shrinks too."""
    rows = table[kept]
    table[: len(rows)] = rows
    table[len(rows) :] = np.zeros(1, table.dtype)
    if address is not None:
        _resize(elf, address, rows.nbytes)
    return table[: len(rows)]


def _resize(elf: ElfFile, address: int, size: int) -> None:
    headers = elf.section_headers
    loaded = (headers["flags"] & c.SHF_ALLOC != 0) & (headers["size"] != 0)
    headers["size"][loaded & (headers["addr"] == address)] = size


def _keep_names(strings: Strings, starts: Iterable[Table]) -> None:
    """Zero every other string. Those that stay keep their offsets."""
    first = np.concatenate([column(part.tolist()) for part in starts])
    ends = strings.ends(first)  # which rejects an offset outside the table
    steps = np.zeros(len(strings.raw) + 1, np.int32)
    np.add.at(steps, first, 1)
    np.add.at(steps, ends, -1)
    strings.raw[np.cumsum(steps[:-1], dtype=np.int32) == 0] = 0


def prune_symbol_table(elf: ElfFile, removed: Spans, imports: Collection[bytes]) -> None:
    """Drop the symbols at removed addresses and of these names, and the linker's records."""
    section = elf.section(c.SHT_SYMTAB)
    if section is None or elf.section(c.SHT_SYMTAB_SHNDX):
        return
    if section.link >= len(elf.sections):
        raise damaged("its symbol table has no string table")
    number, names, headers = (
        elf.sections.index(section),
        elf.sections[section.link],
        elf.section_headers,
    )
    entries = elf.table(c.Sym, section.offset, section.size // c.Sym.itemsize, "the symbol table")
    symbols = Symbols(entries, Strings(elf, names.offset, names.size))
    placed = symbols.defined & (symbols.type != c.STT_TLS)
    kept = ~(placed & removed.hold(entries["value"].astype(np.int64)))
    external = symbols.binding != c.STB_LOCAL
    kept[external] &= np.array([name not in imports for name in symbols.raw_names(external)], bool)

    records = []
    for index, other in enumerate(elf.sections):
        if other.type == c.SHT_RELA and other.link == number and other.info < len(elf.sections):
            table = elf.table(c.Rela, other.offset, other.size // c.Rela.itemsize, "a section")
            loaded = bool(elf.sections[other.info].flags & c.SHF_ALLOC)
            gone = removed.hold(table["offset"].astype(np.int64)) & loaded
            # What referred to a removed symbol has been redirected, so its record is out of date.
            gone |= ~kept.take(table["sym"], mode="clip")
            records.append(keep_rows(elf, table, ~gone))
            headers["size"][index] = records[-1].nbytes
    numbers = np.cumsum(kept) - 1
    for table in records:
        table["sym"] = numbers.take(table["sym"], mode="clip")
    entries = keep_rows(elf, entries, kept)
    headers["size"][number], headers["info"][number] = entries.nbytes, kept[: section.info].sum()
    if section.link != elf.header["shstrndx"]:
        _keep_names(symbols.strings, [entries["name"]])


def prune_dynamic_symbols(dynamic: Dynamic, kept: Mask, relocations: Sequence[Table]) -> None:
    """Drop imports that no relocation names."""
    if kept.all():
        return
    elf, tags, symbols = dynamic.elf, dynamic.tags, dynamic.symbols
    if c.DT_GNU_HASH in tags:
        _prune_gnu_hash(dynamic, kept)
    if c.DT_HASH in tags:
        _prune_hash(dynamic, kept)
    for table in relocations:
        table["sym"] = (np.cumsum(kept) - 1)[table["sym"]]
    if c.DT_VERSYM in tags:
        keep_rows(elf, dynamic.version_indices, kept, tags[c.DT_VERSYM])
    entries = keep_rows(elf, symbols.entries, kept, tags[c.DT_SYMTAB])
    paths = dynamic.entries["value"][np.isin(dynamic.entries["tag"], _NAME_TAGS)]
    _keep_names(dynamic.strings, [entries["name"], paths, np.array(dynamic.version_strings())])


def _prune_gnu_hash(dynamic: Dynamic, kept: Mask) -> None:
    """Symbols are sorted by bucket, and the low bit of a hash ends its bucket's chain."""
    elf, address = dynamic.elf, dynamic.tags[c.DT_GNU_HASH]
    first, buckets, start = dynamic.gnu_hash()
    before = np.concatenate([[0], np.cumsum(kept)])
    header = elf.table_at(c.Word, address, 2, "the hash table")
    header[1] = before[min(first, len(kept))]
    if not buckets.any():  # GNU ld then writes no chains
        return
    hashes = elf.table_at(c.Word, start, len(kept) - first, "the hash table")
    chains = np.cumsum(hashes & 1) - (hashes & 1)  # the number of each symbol's chain
    staying = chains[kept[first:]]
    filled = np.flatnonzero(buckets)
    heads = buckets[filled].astype(np.intp)
    if heads.min() < first or heads.max() >= len(kept):
        raise damaged("a bucket of its hash table names no hashed symbol")
    buckets[filled] = np.where(np.isin(chains[heads - first], staying), before[heads], 0)
    hashes = keep_rows(elf, hashes, kept[first:])
    hashes &= ~np.uint32(1)
    hashes[:-1] |= staying[1:] != staying[:-1]
    hashes[-1:] |= 1
    _resize(elf, address, start - address + hashes.nbytes)
    # The Bloom filter has two bits for each symbol. A hash's own low bit is lost, so both count.
    words, shift = elf.unpack_at("<II", address + 8, "the hash table")
    if not words:
        raise damaged("its hash table has no Bloom filter")
    bloom = elf.table_at(c.Xword, address + 16, words, "the hash table")
    bloom[:] = 0
    both = np.concatenate([hashes | 1, hashes >> 1 << 1]).astype(np.uint64)
    one = np.uint64(1)
    bits = one << both % np.uint64(64) | one << (both >> np.uint64(shift)) % np.uint64(64)
    np.bitwise_or.at(bloom, (both // np.uint64(64) % np.uint64(words)).astype(np.intp), bits)


def _prune_hash(dynamic: Dynamic, kept: Mask) -> None:
    """Each bucket and each symbol names the next symbol of a chain, and 0 ends it."""
    elf, address = dynamic.elf, dynamic.tags[c.DT_HASH]
    header = elf.table_at(c.Word, address, 2, "the hash table")
    buckets, count = header.tolist()
    if count > len(kept):
        raise damaged("its hash table has more chains than there are symbols")
    links = elf.table_at(c.Word, address + 8, buckets + count, "the hash table")
    following = links[buckets:].copy()
    for _ in range(count):
        skipped = np.flatnonzero(~kept.take(links, mode="clip"))
        if not len(skipped):
            break
        links[skipped] = following.take(links[skipped], mode="clip")
    links[:] = (np.cumsum(kept) - 1).take(links, mode="clip")
    header[1] = len(keep_rows(elf, links[buckets:], kept[:count]))
    _resize(elf, address, 8 + 4 * (buckets + int(header[1])))
