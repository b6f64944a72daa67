"""New sections at the end of a PE file. Nothing that the file holds already is moved."""

from __future__ import annotations

import numpy as np

from tfrepair.formats import round_up
from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile
from tfrepair.model import Names
from tfrepair.support.errors import UnsafeRepair

_DATA = c.IMAGE_SCN_CNT_INITIALIZED_DATA | c.IMAGE_SCN_MEM_READ | c.IMAGE_SCN_MEM_WRITE
# LIEF's model of the loader wants this too where there are import slots. It grants no access.
_DATA |= c.IMAGE_SCN_CNT_CODE
_CODE = c.IMAGE_SCN_CNT_CODE | c.IMAGE_SCN_MEM_READ | c.IMAGE_SCN_MEM_EXECUTE
_LARGEST_IMAGE = 0x77000000


class Extension:
    """Add all data first: the code comes after it.

    The loader unprotects only the original import address table, so the data is writable.
    """

    def __init__(self, pe: PeFile, marks: Names) -> None:
        self.pe = pe
        self._alignment = int(pe.header["SectionAlignment"])
        if self._alignment < c.PAGE or len(pe.directories) < c.IMAGE_NUMBEROF_DIRECTORY_ENTRIES:
            raise UnsafeRepair("its headers are not laid out as a linker's are by default")
        if pe.header["DllCharacteristics"] & c.IMAGE_DLLCHARACTERISTICS_FORCE_INTEGRITY:
            raise UnsafeRepair(
                "it loads only with a valid signature, which any edit would break",
                "link without /INTEGRITYCHECK",
            )
        self.was_signed = bool(pe.directory(c.IMAGE_DIRECTORY_ENTRY_SECURITY)[1])
        self._kept = self._end_of_content()
        self._start = round_up(int(pe.header["SizeOfImage"]), self._alignment)
        self._data = bytearray(" ".join(sorted(marks)).encode() + b"\0")
        self.code = bytearray()

    def _end_of_content(self) -> int:
        """After the sections may come a symbol table, which stays, and a signature, which goes."""
        pe = self.pe
        headers = pe.section_headers[["PointerToRawData", "SizeOfRawData"]].tolist()
        end: int = max([int(pe.header["SizeOfHeaders"]), *(sum(row) for row in headers if row[1])])
        if symbols := int(pe.header["PointerToSymbolTable"]):
            strings = symbols + c.IMAGE_SIZEOF_SYMBOL * int(pe.header["NumberOfSymbols"])
            end = max(end, strings + int.from_bytes(pe.data[strings : strings + 4], "little"))
        signature, size = pe.directory(c.IMAGE_DIRECTORY_ENTRY_SECURITY)
        rest = pe.data[end:signature] + pe.data[signature + size :] if size else pe.data[end:]
        if end > len(pe.data) or (size and signature < end) or rest.strip(b"\0"):
            raise UnsafeRepair(
                "it has data after its last section, which it may look for at the end of the file",
                "repair it before anything is appended",
            )
        return end

    def add_data(self, content: bytes) -> int:
        self._data += bytes(-len(self._data) % 8)
        address = self._start + len(self._data)
        self._data += content
        return address

    def add_text(self, text: str, prefix: bytes = b"") -> int:
        return self.add_data(prefix + text.encode("latin-1") + b"\0")

    @property
    def _code_start(self) -> int:
        return round_up(self._start + len(self._data), self._alignment)

    @property
    def next_code(self) -> int:
        return self._code_start + len(self.code)

    def finish(self) -> bytes:
        """The whole new file."""
        pe, header = self.pe, self.pe.header
        parts = [(c.DATA_SECTION, self._start, self._data, _DATA, "SizeOfInitializedData")]
        if self.code:
            parts.append((c.CODE_SECTION, self._code_start, self.code, _CODE, "SizeOfCode"))
        rows = np.zeros(len(parts), c.SECTION_HEADER)
        self._make_room(rows.nbytes)
        alignment, tail = int(header["FileAlignment"]), bytearray()
        tail += bytes(-self._kept % alignment)
        for row, (name, address, content, flags, total) in zip(rows, parts, strict=True):
            end = round_up(address + len(content), self._alignment)
            stored = round_up(len(content), alignment)
            if max(end, self._kept + len(tail) + stored) >= _LARGEST_IMAGE:
                raise UnsafeRepair("it would grow past the size that Windows can load")
            row["Name"], row["Characteristics"] = name, flags
            row["VirtualAddress"], row["VirtualSize"] = address, len(content)
            row["PointerToRawData"], row["SizeOfRawData"] = self._kept + len(tail), stored
            tail += content.ljust(stored, b"\0")
            header["SizeOfImage"], header[total] = end, (int(header[total]) + stored) % (1 << 32)
        header["NumberOfSections"] += len(rows)
        pe.directories[c.IMAGE_DIRECTORY_ENTRY_SECURITY] = 0
        header["CheckSum"] = 0  # "none": Windows checks it only in drivers and system processes
        after = pe.headers_end + rows.nbytes
        return b"".join(
            (pe.data[: pe.headers_end], rows.tobytes(), pe.data[after : self._kept], tail)
        )

    def _make_room(self, size: int) -> None:
        """Bound imports may follow the section table. They are a cache, and no longer apply."""
        pe = self.pe
        bound, length = pe.directory(c.IMAGE_DIRECTORY_ENTRY_BOUND_IMPORT)
        pe.directories[c.IMAGE_DIRECTORY_ENTRY_BOUND_IMPORT] = 0
        wanted = range(pe.headers_end, pe.headers_end + size)
        limit = min([int(pe.header["SizeOfHeaders"]), *(s.offset for s in pe.sections if s.stored)])
        if wanted.stop > limit or any(
            pe.data[at] and not 0 <= at - bound < length for at in wanted
        ):
            raise UnsafeRepair(
                "its headers have no room for another section", "link with /FILEALIGN:4096"
            )
