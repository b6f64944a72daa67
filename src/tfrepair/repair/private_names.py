"""Binding a package's references to its own definitions, while every export keeps its name.

A function that only its own library uses becomes STV_PROTECTED. Any other symbol gets a second,
private name, in every library of the package that defines it or takes it from one of those. That
changes no binding inside the package, in whatever order and with whatever flags it is loaded.
"""

from collections.abc import Mapping
from itertools import chain

from tfrepair.diagnose.case import Draft
from tfrepair.model import NO_NAMES, Binary, Names
from tfrepair.symbols.names import ISOLATED

ByLibrary = Mapping[Binary, Names]


def bind_privately(case: Draft, exports: ByLibrary, taken: ByLibrary, withdrawn: ByLibrary) -> None:
    """Plan it for these exports, and for the imports that are `taken` from them.

    The `withdrawn` exports are to answer no other package's references either.
    """
    every = set(chain(*taken.values()))
    tied = set(every)  # by more than one library
    for offered in exports.values():
        tied |= every & offered
        every |= offered
    looked_up = NO_NAMES.union(*(names & b.replaceable for b, names in exports.items()))
    if case.rules.two_level:  # dyld makes one of a weak definition, whoever uses it
        looked_up = looked_up.union(*(names & b.weak for b, names in exports.items()))
    used = looked_up.union(*taken.values())
    isolated = frozenset(filter(ISOLATED.search, every))
    # One string for all the libraries that have a name.
    changing = used if case.rules.hides else every
    private = dict(zip(changing, map(case.private, changing), strict=True)).__getitem__
    for binary in case.binaries:
        edit, rules = case.edit_of(binary), case.rules
        own = exports.get(binary, NO_NAMES) - isolated
        gone = NO_NAMES if binary.executable else withdrawn.get(binary, NO_NAMES) & own
        done = own & case.made_private(binary)
        wanted = own & used
        renamed = wanted - _protectable(case, binary, wanted - tied, gone)
        renamed = (renamed if rules.hides else renamed | gone) - done
        hide = gone - renamed if rules.hides else NO_NAMES
        changed = (*renamed, *taken.get(binary, NO_NAMES))
        names = dict(zip(changed, map(private, changed), strict=True))
        if not rules.hides:  # the old name of a symbol that has its private one already
            names |= {name: case.private(case.private(name)) for name in gone & done}
        unchanged = (own - renamed - hide).difference(names)
        case.edit(
            binary,
            hide=edit.hide | hide,
            protect=edit.protect | unchanged & binary.replaceable,
            rename={**edit.rename, **names} if edit.rename else names,
            alias=(renamed - gone).union(edit.alias),
        )


def _protectable(case: Draft, binary: Binary, names: Names, gone: Names) -> Names:
    """Return those that STV_PROTECTED can bind, of names that only this library has.

    With it, a program's copy of a variable would be a second one. A unique symbol has to stay one
    too: glibc never unloads a library that has bound one.
    """
    if not case.rules.protects:
        return NO_NAMES
    staying = names - gone
    found = names - binary.unique - staying.intersection(binary.sizes)
    # Nor can a program that is not position-independent take a protected function's address.
    if binary.is_linkable and not case.rules.two_level:
        found -= staying - binary.addressed
    return found
