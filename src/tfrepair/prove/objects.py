"""Which of the object files in a linker map, and which of its variables, are the copy's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from itertools import groupby

from tfrepair.facts.tensorflow import PROTO_PATH
from tfrepair.formats.pe.linkmap import LinkMap, Symbol
from tfrepair.model import Component, Share
from tfrepair.symbols import msvc
from tfrepair.symbols.names import scope

_NAMESPACES = {Component.PROTOBUF: ("google", "protobuf"), Component.ABSEIL: ("absl",)}
_FILE_TABLE = re.compile(r"\??(?:descriptor_table|scc_info_\w+?)_" + PROTO_PATH)
# Funclets and their tables are static, but go with a function that any object file may define.
_COMPANION = re.compile(r"\$|\?(?:dtor|catch|fin|filt)\$")
_BY_NAME = 1  # the unit of variables that are the copy's whichever object file holds them


class Objects:
    """TensorFlow exports only a part of each component, so its names alone would miss some."""

    def __init__(self, link_map: LinkMap, share: Share, is_state: Callable[[int], bool]) -> None:
        self._map, self._is_state = link_map, is_state
        components = share.hidden_components
        self._namespaces = [space for c, space in _NAMESPACES.items() if c in components]
        self._messages = Component.MESSAGES in components
        self.strong = share.strong - {symbol.name for symbol in link_map.symbols if symbol.inline}
        self.copy_sources = {s.source for s in link_map.symbols if self._shows_copy(s)}
        sources = dict.fromkeys(symbol.source for symbol in link_map.symbols)
        self._units = {source: unit for unit, source in enumerate(sources, _BY_NAME + 1)}
        self.copy_units = frozenset((_BY_NAME, *(self._units[s] for s in self.copy_sources)))

    def _shows_copy(self, symbol: Symbol) -> bool:
        """Whether its object file must be the copy's. Inline code goes to its first user."""
        if not self._is_state(symbol.address):
            return symbol.inline is False and symbol.name in self.strong
        if msvc.is_from_header(symbol.name):
            return False
        return symbol.name in self.strong or self._is_named_as_copy(symbol.name)

    def _is_named_as_copy(self, name: str) -> bool:
        parts = scope(name)
        in_namespace = any(parts[: len(space)] == space for space in self._namespaces)
        return in_namespace or bool(self._messages and _FILE_TABLE.match(name))

    def unit(self, symbol: Symbol) -> int:
        state = self._is_state(symbol.address)
        if state and self._is_named_as_copy(symbol.name):
            return _BY_NAME
        if symbol.static:
            return 0 if _COMPANION.match(symbol.name) and not state else self._units[symbol.source]
        of_copy = state and symbol.source in self.copy_sources
        return self._units[symbol.source] if of_copy and not msvc.is_from_header(symbol.name) else 0

    def repeated_sources(self) -> set[str]:
        """An object file's functions stay together, so two runs are two files of one name."""
        aliases = Counter(symbol.address for symbol in self._map.symbols)
        repeated: set[str] = set()
        for group in self._map.groups:
            if group.name in (".text", ".text$mn"):
                runs = groupby(
                    symbol.source
                    for symbol in self._map.symbols
                    if group.start <= symbol.address < group.end and aliases[symbol.address] == 1
                )
                counts = Counter(source for source, _ in runs)
                repeated.update(source for source, count in counts.items() if count > 1)
        return repeated
