"""The export table: reading it, and taking names out of it."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile, damaged
from tfrepair.model import Names
from tfrepair.support import limits

_WHAT = "the export table"


class ExportTable:
    def __init__(self, pe: PeFile) -> None:
        start, size = pe.directory(c.IMAGE_DIRECTORY_ENTRY_EXPORT)
        # An address inside the directory is the text of a forwarder to another library.
        self._forwarders = range(start, start + size)
        rows = pe.table(c.EXPORT_DIRECTORY, start, 1, _WHAT) if start else None
        self._header = header = (np.zeros(1, c.EXPORT_DIRECTORY) if rows is None else rows)[0]
        _, _, functions, named, addresses, pointers, ordinals = header.item()
        limits.check_symbols(max(functions, named), "exports")
        self._addresses = pe.table(c.DWORD, addresses, functions, _WHAT)
        self._pointers = pe.table(c.DWORD, pointers, named, _WHAT)
        self._ordinals = pe.table(c.WORD, ordinals, named, _WHAT)
        if named and int(self._ordinals.max()) >= functions:
            raise damaged("an export's ordinal is out of range")
        if functions and self._addresses.max() > pe.header["SizeOfImage"]:
            raise damaged("an export lies outside the image")
        self.names = [pe.string(address, "an export's name") for address in self._pointers.tolist()]
        if any(first > second for first, second in pairwise(self.names)):
            raise damaged("its exports are not in order, so the loader's search would miss some")

    @property
    def defined(self) -> dict[str, int]:
        """The address of each name that is not forwarded."""
        pairs = zip(self.names, self._addresses[self._ordinals].tolist(), strict=True)
        return {name: address for name, address in pairs if address not in self._forwarders}

    @property
    def nameless(self) -> list[int]:
        """The addresses that can be asked for by ordinal only."""
        addresses = np.delete(self._addresses, self._ordinals).tolist()
        return [address for address in addresses if address and address not in self._forwarders]

    def remove(self, names: Names) -> None:
        """The other exports keep their ordinals."""
        stays = np.array([name not in names for name in self.names], bool)
        self._addresses[np.setdiff1d(self._ordinals[~stays], self._ordinals[stays])] = 0
        count = int(stays.sum())
        self._pointers[:count], self._ordinals[:count] = (
            self._pointers[stays],
            self._ordinals[stays],
        )
        self._header["NumberOfNames"] = count
