"""A new import directory. Every old slot stays where the code expects it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import groupby

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.extension import Extension
from tfrepair.formats.pe.imports import Dependency, Import, pack_directory, providers
from tfrepair.model import Edit
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import demangle

_NO_HINT = bytes(2)  # a wrong hint costs the loader one comparison


class ImportWriter:
    def __init__(
        self, extension: Extension, dependencies: Sequence[Dependency], edit: Edit
    ) -> None:
        self.extension, self.pe, self.edit = extension, extension.pe, edit
        self._rows: list[tuple[int, int, int]] = []
        self._names: dict[str, int] = {}
        self._asked_of = providers(dependencies)
        for dependency in dependencies:
            if dependency.delayed is None:
                self._keep(dependency)
            else:
                self._keep_delayed(dependency, dependency.delayed)
        self._keep_writable([i.slot for d in dependencies if d.delayed is None for i in d.imports])

    def _library(self, dependency: Dependency, item: Import | None = None) -> str:
        if item and item.name in self.edit.rebind:
            if len(set(self._asked_of[item.name])) > 1:
                raise UnsafeRepair(f"it imports {demangle(item.name)} from two libraries")
            return self.edit.rebind[item.name]
        return self.edit.replace_needed.get(dependency.key, dependency.library)

    def _keep(self, dependency: Dependency) -> None:
        """The loader fills slots for as long as the lookup table goes on, so a run can be split."""
        for library, run in groupby(dependency.imports, lambda i: self._library(dependency, i)):
            items = list(run)
            self._describe(library, [item.lookup for item in items], items[0].slot)
        self._mention(self._library(dependency))

    def _keep_delayed(self, dependency: Dependency, name_field: int) -> None:
        library = self._library(dependency)
        if any(self._library(dependency, i).lower() != library.lower() for i in dependency.imports):
            raise UnsafeRepair(
                f"it loads {dependency.library} on first use, and only some of those imports move",
                "link TensorFlow without /DELAYLOAD",
            )
        self.pe.write(name_field, struct.pack("<I", self._name(library)))

    def _keep_writable(self, slots: list[int]) -> None:
        """Without this directory the loader unprotects the section of the import directory."""
        if slots and not self.pe.directory(c.IMAGE_DIRECTORY_ENTRY_IAT)[1]:
            if self.pe.section(min(slots)) != self.pe.section(max(slots)):
                raise UnsafeRepair("its import slots are spread over several sections")
            span = (min(slots), max(slots) + 8 - min(slots))
            self.pe.directories[c.IMAGE_DIRECTORY_ENTRY_IAT] = span

    def add(self, library: str, names: Sequence[str]) -> dict[str, int]:
        """Import these too, and return their slots."""
        lookups = [self.extension.add_text(name, _NO_HINT) for name in names]
        first = self.extension.add_data(_table(lookups))
        self._describe(library, lookups, first)
        return {name: first + 8 * index for index, name in enumerate(names)}

    def _name(self, library: str) -> int:
        if library.lower() not in self._names:
            self._names[library.lower()] = self.extension.add_text(library)
        return self._names[library.lower()]

    def _describe(self, library: str, lookups: list[int], slots: int) -> None:
        self._rows.append((self.extension.add_data(_table(lookups)), self._name(library), slots))

    def _mention(self, library: str) -> None:
        """The loader passes over a dependency from which nothing is imported."""
        if library.lower() not in self._names:
            self.add(library, ())

    def finish(self) -> None:
        for library in self.edit.add_needed:
            self._mention(library)
        directory = pack_directory(self._rows)
        place = (self.extension.add_data(directory), len(directory))
        self.pe.directories[c.IMAGE_DIRECTORY_ENTRY_IMPORT] = place


def _table(lookups: list[int]) -> bytes:
    return struct.pack(f"<{len(lookups) + 1}Q", *lookups, 0)
