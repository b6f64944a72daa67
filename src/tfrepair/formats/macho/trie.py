"""The export trie: the one table in which dyld looks a name up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.encoding import damaged, model_name, read_uleb, stored_name, uleb
from tfrepair.formats.macho.file import MachOFile
from tfrepair.support import limits

# Each name with its terminal record: flags, then an offset from the header or a re-export.
Trie = dict[str, bytes]


def read_trie(macho: MachOFile) -> Trie:
    data = macho.table("export trie")
    try:
        return _walk(data, limits.NAME_BYTES_PER_TABLE_BYTE * macho.size) if data else {}
    except (IndexError, ValueError):
        raise damaged("its export trie runs past its end") from None


def _walk(data: bytes, budget: int) -> Trie:
    text = data.decode("latin-1")
    found: Trie = {}
    visited = bytearray(len(data))
    pending = [(0, "")]
    while pending:
        position, prefix = pending.pop()
        if visited[position]:
            raise damaged("its export trie has a cycle")
        visited[position] = 1
        size = data[position]
        size, position = (size, position + 1) if size < 0x80 else read_uleb(data, position)
        if size:
            found[model_name(prefix)] = data[position : position + size]
            position += size
            limits.check_symbols(len(found), "exports")
        children = data[position]
        position += 1
        for _ in range(children):
            end = text.index("\0", position)
            name = prefix + text[position:end]
            child, position = read_uleb(data, end + 1)
            pending.append((child, name))
            budget -= len(name) + 1
            if budget < 0:
                raise damaged("its export trie spells far more text than the file holds")
    return found


def is_weak(record: bytes) -> bool:
    return bool(record[0] & c.EXPORT_SYMBOL_FLAGS_WEAK_DEFINITION)


def offset_of(record: bytes) -> int | None:
    """From the header. None for an absolute value, and for another library's symbol."""
    if record[0] & (c.EXPORT_SYMBOL_FLAGS_REEXPORT | c.EXPORT_SYMBOL_FLAGS_KIND_ABSOLUTE):
        return None
    try:
        return read_uleb(record, 1 if record[0] < 0x80 else read_uleb(record, 0)[1])[0]
    except IndexError:
        raise damaged("an entry of its export trie is cut short") from None


def is_plain(record: bytes) -> bool:
    """Whether a lookup yields an address in this file, and runs no code to get it."""
    resolved = record[0] & ~0xF  # EXPORT_SYMBOL_FLAGS_STUB_AND_RESOLVER, or a later flag
    return not resolved and offset_of(record) is not None


@dataclass(eq=False)
class _Node:
    record: bytes = b""
    edges: list[tuple[bytes, _Node]] = field(default_factory=list)
    offset: int = 0

    def encode(self) -> bytes:
        edges = b"".join(label + b"\0" + uleb(child.offset) for label, child in self.edges)
        return uleb(len(self.record)) + self.record + bytes([len(self.edges)]) + edges


def write_trie(exports: Mapping[str, bytes]) -> bytes:
    if not exports:
        return b""
    nodes = _nodes(sorted((stored_name(name), record) for name, record in exports.items()))
    # An offset's length depends on its value, so they are laid out until none moves.
    while True:
        encoded = [node.encode() for node in nodes]
        position, moved = 0, False
        for node, data in zip(nodes, encoded, strict=True):
            moved |= node.offset != position
            node.offset = position
            position += len(data)
        if not moved:
            return b"".join(encoded)


def _nodes(entries: list[tuple[bytes, bytes]]) -> list[_Node]:
    """Parents before their children. Each node stands for a run of the sorted names."""
    nodes: list[_Node] = []
    pending = [(_Node(), 0, len(entries), 0)]
    while pending:
        node, first, last, depth = pending.pop()
        nodes.append(node)
        if len(entries[first][0]) == depth:
            node.record = entries[first][1]
            first += 1
        children = []
        while first < last:
            name, end = entries[first][0], first + 1
            while end < last and entries[end][0][depth] == name[depth]:
                end += 1
            label = name[depth:]
            if end > first + 1:
                label = _common_start(label, entries[end - 1][0][depth:])
            child = _Node()
            node.edges.append((label, child))
            children.append((child, first, end, depth + len(label)))
            first = end
        pending += reversed(children)
    return nodes


def _common_start(first: bytes, second: bytes) -> bytes:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return first[: next(differing, min(len(first), len(second)))]
