"""The code that only exception tables lead to: handlers, funclets and destructors.

The function table is in Microsoft's "x64 exception handling". What follows a handler's address
is that handler's own affair; the layouts are those of the C runtime's ehdata.h and ehdata4.h.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile, damaged
from tfrepair.support.errors import UnsafeRepair

_WHAT = "an exception table"
_LONGEST_CHAIN = 32
Places = Iterator[int]  # of 32-bit fields that may hold the address of code


class FunctionTable:
    def __init__(self, pe: PeFile, names_at: Callable[[int], Collection[str]]) -> None:
        self.pe, self._names_at = pe, names_at
        address, size = pe.directory(c.IMAGE_DIRECTORY_ENTRY_EXCEPTION)
        rows = pe.table(c.DWORD, address, size // 12 * 3, "the function table").reshape(-1, 3)
        self._rows: list[list[int]] = sorted(rows.tolist())
        self._starts = [row[0] for row in self._rows]

    def is_inside(self, address: int) -> bool:
        """Whether this is in a function but not its start, so that code may run on into it."""
        index = bisect_right(self._starts, address)
        if not index or address >= self._rows[index - 1][1]:
            return False
        start, _, info = self._rows[index - 1]
        continues = index > 1 and self._rows[index - 2][1] == start and self._is_chained(info)
        return address > start or continues

    def boundaries(self) -> list[int]:
        return [edge for row in self._rows for edge in row[:2] if not self.is_inside(edge)]

    def _is_chained(self, info: int) -> bool:
        return bool(info & 1 or self.pe.unpack("<B", info, _WHAT)[0] >> 3 & c.UNW_FLAG_CHAININFO)

    def places(self, start: int, end: int) -> Places:
        """For the functions that start in this range."""
        rows = self._rows[bisect_left(self._starts, start) : bisect_left(self._starts, end)]
        for handler in {self._handler(info) for _, _, info in rows}:
            if handler is not None:
                yield handler
                yield from self._handler_data(_Cursor(self.pe, handler))

    def _handler(self, info: int) -> int | None:
        for _ in range(_LONGEST_CHAIN):
            if info & 1:  # it points at another row of the table
                (info,) = self.pe.unpack("<8xI", info - 1, _WHAT)
                continue
            flags, codes = self.pe.unpack("<BxB", info, _WHAT)
            after = info + 4 + 2 * (codes + codes % 2)
            if not flags >> 3 & c.UNW_FLAG_CHAININFO:
                return after if flags >> 3 & (c.UNW_FLAG_EHANDLER | c.UNW_FLAG_UHANDLER) else None
            (info,) = self.pe.unpack("<8xI", after, _WHAT)
        raise damaged("its unwind information is chained in a circle")

    def _handler_data(self, cursor: _Cursor) -> Places:
        handler = cursor.word()
        names = self._names_at(handler)
        for name in names:
            if name in _READERS:
                return _READERS[name](cursor)
        label = min(names, default=hex(handler))
        raise UnsafeRepair(f"the tables of its exception handler {label} cannot be read")


class _Cursor:
    def __init__(self, pe: PeFile, at: int) -> None:
        self.pe, self.at = pe, at

    def _take(self, layout: str, size: int) -> int:
        self.at += size
        return self.pe.unpack(layout, self.at - size, _WHAT)[0]

    def byte(self) -> int:
        return self._take("<B", 1)

    def word(self) -> int:
        return self._take("<I", 4)

    def place(self) -> int:
        """Step over a word, and return its address."""
        self.word()
        return self.at - 4

    def follow(self) -> _Cursor:
        return _Cursor(self.pe, self.word())

    def number(self) -> int:
        """As many bytes follow the first as it has low bits set."""
        first = self.byte()
        more = (first ^ first + 1).bit_length() - 1
        if more >= 4:
            return self.word()
        return sum((self.byte() << 8 * (index + 1) for index in range(more)), first) >> more + 1

    def rows(self, count: int, size: int) -> range:
        self.pe.table(c.DWORD, self.at, count * size // 4, _WHAT)
        return range(self.at, self.at + count * size, size)


def _scope_table(cursor: _Cursor) -> Places:
    """`__try`: each row has a range, a filter or `__finally` block, and where to go on."""
    for row in cursor.rows(cursor.word(), 16):
        yield from (row + 8, row + 12)


def _function_info(cursor: _Cursor) -> Places:
    info = cursor.follow()
    info.word()  # the magic number
    states, unwind_map, tries, try_map = info.word(), info.follow(), info.word(), info.follow()
    yield from (row + 4 for row in unwind_map.rows(states, 8))
    for row in try_map.rows(tries, 20):
        block = _Cursor(cursor.pe, row + 12)
        catches, handlers = block.word(), block.follow()
        yield from (handler + 12 for handler in handlers.rows(catches, 20))


def _compressed_function_info(cursor: _Cursor) -> Places:
    info = cursor.follow()
    header = info.byte()
    if header & 4:  # flags for a binary optimiser
        info.number()
    if header & 8:
        unwind_map = info.follow()
        for _ in range(unwind_map.number()):
            kind = unwind_map.number() & 3
            if kind:
                yield unwind_map.place()
            if kind in (1, 2):  # the action is a destructor, and this is its object
                unwind_map.number()
    if header & 16:
        try_map = info.follow()
        for _ in range(try_map.number()):
            for _ in ("first state", "last state", "last state of a catch"):
                try_map.number()
            yield from _compressed_handlers(try_map.follow())


def _compressed_handlers(handlers: _Cursor) -> Places:
    for _ in range(handlers.number()):
        header = handlers.byte()
        for flag, skip in ((1, handlers.number), (2, handlers.word), (4, handlers.number)):
            if header & flag:  # qualifiers, the type, and where the caught object goes
                skip()
        yield handlers.place()
        for _ in range(header >> 4 & 3):  # where to go on: an address, or an offset in the function
            if header & 8:
                yield handlers.place()
            else:
                handlers.number()


_READERS: dict[str, Callable[[_Cursor], Places]] = {
    "__GSHandlerCheck": lambda cursor: iter(()),
    "__C_specific_handler": _scope_table,
    "__C_specific_handler_noexcept": _scope_table,
    "__GSHandlerCheck_SEH": _scope_table,
    "__CxxFrameHandler3": _function_info,
    "__GSHandlerCheck_EH": _function_info,
    "__CxxFrameHandler4": _compressed_function_info,
    "__GSHandlerCheck_EH4": _compressed_function_info,
}


def thrown_places(pe: PeFile, info: int) -> Places:
    """The destructor of a thrown object, and the copy constructor of each type that catches it."""
    yield info + 4
    types = _Cursor(pe, info + 12).follow()
    for row in types.rows(types.word(), 4):
        yield _Cursor(pe, row).word() + 24
