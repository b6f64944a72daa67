"""Finding a library's exports by their demangled names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from tfrepair.support.patterns import regex
from tfrepair.symbols.names import scope
from tfrepair.symbols.readable import Readable, parse, split_clone
from tfrepair.symbols.stand_ins import stand_in

_LONGEST = 1 << 14  # the demangler is native and recursive, so it is not given any depth
_STRUCTOR = regex(r"C[12]|D[012]")
_VARIANTS = {"C": ("C1", "C2"), "D": ("D0", "D1", "D2")}


def readable(mangled: str) -> Readable | None:
    """Return the name demangled and taken apart, or None if it cannot be demangled."""
    import pydemumble

    if not mangled.startswith("_Z") or not mangled.isascii() or len(mangled) > _LONGEST:
        return None
    text = pydemumble.demangle(mangled)
    return parse(split_clone(text)[0]) if text else None


def variants(mangled: str) -> set[str]:
    """Return the names of all variants of a constructor or destructor, given that of one."""
    original = readable(mangled)
    # Its own marker is the last one, after that of any function that its class is local to.
    for marker in reversed(list(_STRUCTOR.finditer(mangled))):
        before, after = mangled[: marker.start()], mangled[marker.end() :]
        names = {before + variant + after for variant in _VARIANTS[marker[0][0]]}
        if original and not original.enclosing() and all(readable(n) == original for n in names):
            return names
    return set()


class Lookup:
    """Functions are demangled a class at a time, when one of that class is asked for."""

    def __init__(self, functions: Iterable[str], variables: Iterable[str]) -> None:
        self._functions, self._variables = functions, variables
        self._classes: dict[tuple[str, ...], dict[str, set[str]]] = {}

    @cached_property
    def _scopes(self) -> dict[tuple[str, ...], list[str]]:
        scopes = defaultdict(list)
        for name in self._functions:
            scopes[scope(name)[:3]].append(name)
        return dict(scopes)

    @cached_property
    def _outlines(self) -> dict[tuple[str, ...], list[tuple[str, Readable | None]]]:
        """Variables by their outline, or by their scope if they cannot be demangled."""
        outlines = defaultdict(list)
        for name in self._variables:
            if name.startswith("_Z"):
                found = readable(name)
                outlines[found.outline if found else ("?", *scope(name))].append((name, found))
        return dict(outlines)

    def functions(self, name: Readable) -> set[str]:
        """Return the functions that are printed like this."""
        # An ABI tag ends a scope early.
        leading = scope(stand_in(name))[:3]
        return {
            found
            for depth in range(1, len(leading) + 1)
            for found in self._class(leading[:depth]).get(name.key, ())
        }

    def _class(self, leading: tuple[str, ...]) -> dict[str, set[str]]:
        if leading not in self._classes:
            keys = self._classes[leading] = {}
            for mangled in self._scopes.get(leading, ()):
                if "." not in mangled and (found := readable(mangled)):
                    keys.setdefault(found.key, set()).add(mangled)
        return self._classes[leading]

    def variables(self, name: Readable) -> set[str]:
        """Return the variables and constants that are printed like this."""
        key = name.key
        alike = self._outlines.get(name.outline, ())
        return {mangled for mangled, found in alike if found and found.key == key}

    def may_have(self, variable: Readable) -> bool:
        """Return whether it has a variable that some demangler could print like this."""
        if ("?", *scope(stand_in(variable))) in self._outlines:
            return True
        alike = self._outlines.get(variable.outline, ())
        return any(found and variable.may_be(found) for _, found in alike)

    def has_virtual_bases(self, names: tuple[str, ...]) -> bool:
        """Return whether a class of this name has a VTT, which only those with virtual bases do."""
        return ("TT", *names) in self._outlines

    def has_class(self, names: tuple[str, ...]) -> bool:
        """Return whether type information or a vtable shows this scope to be no namespace."""
        return any((special, *names) in self._outlines for special in ("TI", "TV"))
