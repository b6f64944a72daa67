"""How symbols that are to be isolated become private: hidden, protected or renamed."""

from tfrepair.diagnose.case import Case
from tfrepair.model import NO_NAMES, Binary, Names
from tfrepair.repair.library_names import is_bundled
from tfrepair.repair.lookups import may_be_global, named_in_python


def bind_to_itself(
    case: Case, binary: Binary, names: Names, visible: Names, *, withdrawing: bool = False
) -> None:
    """Plan to isolate exports that no sibling uses, in the ways that the loader honours."""
    loader = case.loader
    hidden = NO_NAMES if not withdrawing and _keeps_exports(case, binary) else names - visible
    anchor = _anchor(case, binary, names)
    hide = hidden - anchor
    protect = (names - hide - anchor) & binary.replaceable
    alias = NO_NAMES if loader.protects else protect
    # A loader that looks a hidden symbol up all the same finds only this library's by a new name.
    renamed = alias | anchor | (NO_NAMES if loader.hides else hide)
    rename = {name: case.private(name) for name in renamed}
    alias |= anchor - hidden
    case.edit(binary, hide=hide, protect=protect - alias, rename=rename, alias=alias)


def _anchor(case: Case, binary: Binary, names: Names) -> Names:
    """Return one STB_GNU_UNIQUE symbol to rename, so that it stays one, if dlclose could come.

    glibc never unloads a library that has bound one (do_lookup_unique in dl-lookup.c), and a
    program that closes its handle may count on that. Python and TensorFlow close nothing.
    """
    loader = case.loader
    opened = (root for root in loader.loaded_by[binary] if not loader.dependents[root])
    is_closable = named_in_python(case, binary) or any(
        root not in loader.users and not root.is_module for root in opened
    )
    unique = names & binary.unique & binary.replaceable
    return frozenset(sorted(unique)[:1]) if is_closable and binary not in loader.users else NO_NAMES


def _keeps_exports(case: Case, binary: Binary) -> bool:
    """Return whether other packages may link it, and its exports can stay without doing harm.

    It then keeps its name too. They do harm in the global scope, and where TensorFlow is loaded as
    a dependency behind it.
    """
    loader = case.loader
    return (
        loader.protecting_isolates
        and loader.public_name(binary) is not None
        and not is_bundled(binary)
        and not may_be_global(case, binary)
        and not any(loader.scopes[root].tensorflow for root in loader.loaded_by[binary])
    )


def rename_alike(case: Case, names: dict[Binary, Names], visible: Names) -> None:
    """Plan to rename these, and the same names wherever the loader would merge them."""
    loader, changed = case.loader, True
    while changed:
        changed = False
        for own_scope in loader.scopes.values():
            merging = [binary for binary in own_scope.siblings if loader.merged(binary)]
            together = NO_NAMES.union(*(names[b] for b in own_scope.siblings if merging))
            for binary in merging:
                edit = case.edit_of(binary)
                behind = (loader.merged(binary) & together) - names[binary] - edit.hide
                if behind := behind - (edit.share.exported if edit.share else NO_NAMES):
                    names[binary] |= behind
                    changed = True
    for binary in filter(names.get, case.binaries):
        # An import from outside the wheel keeps its name, though a sibling has a namesake.
        own = names[binary].difference(loader.bound_elsewhere(binary))
        edit = case.edit_of(binary)
        alias = NO_NAMES if binary.executable else own & visible & binary.exports
        rename = {**edit.rename, **{name: case.private(name) for name in own}}
        case.edit(binary, rename=rename, alias=edit.alias | alias)
