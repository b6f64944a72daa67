"""Applying an edit to one architecture of a Mach-O file."""

from collections.abc import Callable, Mapping
from pathlib import Path

from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho import fat
from tfrepair.formats.macho.chains import write_chains
from tfrepair.formats.macho.commands import set_dependencies, set_name, set_rpaths
from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import MASK
from tfrepair.formats.macho.file import MachOFile
from tfrepair.formats.macho.fixups import Bind, Fixups
from tfrepair.formats.macho.linkage import Linkage
from tfrepair.formats.macho.opcodes import write_opcodes
from tfrepair.formats.macho.symbol_writer import write_symbols
from tfrepair.formats.macho.trie import is_plain, write_trie
from tfrepair.model import NO_NAMES, Edit, Names
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import examples


def apply(file: Path, arch: str, edit: Edit) -> tuple[str, ...]:
    data = file.read_bytes()
    linkage = Linkage(MachOFile(data, arch))
    draft, fixups = Draft(linkage.macho), linkage.fixups.copy()
    shared = edit.share.exported if edit.share else NO_NAMES
    leaving = edit.hide | shared
    touched = (leaving | edit.protect).union(edit.rename).intersection(linkage.trie)
    if special := [name for name in touched if not is_plain(linkage.trie[name])]:
        raise UnsafeRepair(f"it exports {examples(special)} by a resolver or from another library")

    needed, ordinals = set_dependencies(draft, edit)
    if edit.name:
        set_name(draft, edit.name)
    if edit.rpaths is not None:
        set_rpaths(draft, edit.rpaths)
    if absent := set(edit.rebind.values()).difference(needed):
        raise UnsafeRepair(f"its imports must come from {min(absent)}, which it does not link")
    providers = {name: needed.index(library) + 1 for name, library in edit.rebind.items()}
    _name_siblings(linkage, fixups, edit.rename)
    _change(fixups, lambda bind: bind._replace(ordinal=ordinals.get(bind.ordinal, bind.ordinal)))
    _rebind(fixups, providers)

    marks, imported = NO_NAMES, {}
    if edit.relinking:
        # The disassembler is slow to import, and most wheels do not need it.
        from tfrepair.formats.macho.relinker import relink

        relink(draft, fixups, shared, edit.relinking, providers)
        marks = edit.relinking.marks
        imported = {name: (providers[name], True) for name in shared}
    for table in (fixups.binds, fixups.lazy):
        rebound = (bind for bind in table.values() if bind.name in providers)
        imported |= {bind.name: (bind.ordinal, bind.optional) for bind in rebound}
    _bind_to_self(linkage, fixups, edit.hide | edit.protect)
    _change(fixups, lambda bind: bind._replace(name=edit.rename.get(bind.name, bind.name)))
    fixups.overrides = [edit.rename.get(n, n) for n in fixups.overrides if n not in leaving]

    (write_chains if linkage.chained else write_opcodes)(draft, linkage.fixups, fixups)
    if touched:
        staying = ((name, record) for name, record in linkage.trie.items() if name not in leaving)
        exports = {edit.rename.get(name, name): record for name, record in staying}
        exports |= {name: linkage.trie[name] for name in edit.alias}
        draft.tables["export trie"] = write_trie(exports)
    if ordinals and not all(map(is_plain, linkage.trie.values())):
        raise UnsafeRepair("it links TensorFlow twice, and its re-exports number its dependencies")
    if leaving or edit.rename or imported or ordinals or marks:
        write_symbols(
            draft,
            linkage.symbols,
            local=leaving,
            rename=edit.rename,
            imported=imported,
            ordinals=ordinals,
            marks=marks,
        )
    file.write_bytes(fat.with_slice(data, arch, draft.finish()))
    return ()


def _change(fixups: Fixups, change: Callable[[Bind], Bind]) -> None:
    for table in fixups.tables:
        changed = {bind: change(bind) for bind in set(table.values())}
        table.update({place: changed[bind] for place, bind in table.items()})


def _name_siblings(linkage: Linkage, fixups: Fixups, renamed: Mapping[str, str]) -> None:
    """Take each renamed import of a weak definition from the library that the linker found it in.

    A weak lookup skips a library that was opened with RTLD_LOCAL, and TensorFlow has no new name.
    """
    weak = c.BIND_SPECIAL_DYLIB_WEAK_LOOKUP
    linked = linkage.symbols.ordinals() if renamed and linkage.macho.flags & c.MH_TWOLEVEL else {}
    for table in (fixups.binds, fixups.lazy):
        for place, bind in table.items():
            if bind.ordinal == weak and bind.name in renamed and not linkage.is_own(bind):
                if 0 < (ordinal := linked.get(bind.name, 0)) <= len(linkage.macho.needed):
                    table[place] = bind._replace(ordinal=ordinal)


def _rebind(fixups: Fixups, providers: Mapping[str, int]) -> None:
    """Name the library for each of these symbols, as the linker would have.

    A weak bind stays on top, so that the pointer ends wherever TensorFlow's own do. It may fail,
    so the rebase under it, which leads to this file's definition, gives way to a bind.
    """
    for place, bind in fixups.weak.items():
        if bind.name in providers and place not in fixups.lazy:
            fixups.rebases.pop(place, None)
            fixups.binds.setdefault(place, bind)
    for table in (fixups.binds, fixups.lazy):
        for place, bind in table.items():
            if bind.name in providers:
                table[place] = bind._replace(ordinal=providers[bind.name])


def _bind_to_self(linkage: Linkage, fixups: Fixups, names: Names) -> None:
    """Replace each lookup of its own definitions by their address.

    Taking away only the export would not do: with chained fixups, a failed lookup is fatal.
    """
    for place in [p for table in fixups.tables for p, bind in table.items() if bind.name in names]:
        bind = fixups.binds.get(place) or fixups.bind_at(place)
        if bind and bind.ordinal <= c.BIND_SPECIAL_DYLIB_SELF:
            fixups.clear(place)
            fixups.rebases[place] = (linkage.addresses[bind.name] + bind.addend) & MASK
