"""Applying an edit to an ELF file."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from tfrepair.formats import mapped
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf import patchelf
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.extension import Extension
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.registry import replace_keys
from tfrepair.formats.elf.rpath import overwrite_rpath
from tfrepair.formats.elf.sections import with_sections
from tfrepair.formats.elf.tables import Tables
from tfrepair.formats.elf.vacated import dropping_vacated
from tfrepair.model import GUARDED, Edit, Names
from tfrepair.model.relinking import Relinking
from tfrepair.support.errors import UnsafeRepair


def apply(file: Path, arch: str, edit: Edit) -> tuple[str, ...]:
    adjoined = _relocations_adjoin(file)
    with dropping_vacated(file), with_sections(file):
        _apply(file, edit)
    if adjoined and not _relocations_adjoin(file):
        raise UnsafeRepair(
            "the edit would part its two relocation tables, which crashes glibc 2.17"
        )
    return ()


def _relocations_adjoin(file: Path) -> bool:
    with mapped(file) as data:
        return Dynamic(ElfFile(data)).relocations_adjoin


def _apply(file: Path, edit: Edit) -> None:
    if edit.share and edit.relinking:
        _share(file, edit.share.exported, edit.relinking)
    if edit.guard:
        # patchelf rebuilds the hash tables when it renames, which makes a new export findable.
        added = _guard(file, edit.guard)
        edit = edit._replace(rename={**edit.rename, **{name: name for name in added}})
    if edit.alias:
        edit = edit._replace(rename={**edit.rename, **_add_aliases(file, edit.alias)})
    edit, old_style_rpath = _in_place(file, edit)
    if patchelf.is_needed(edit):
        patchelf.run(file, edit, old_style_rpath=old_style_rpath)
    if edit.keep_loaded:
        with mapped(file, writable=True) as data:
            Dynamic(ElfFile(data)).set(c.DT_FLAGS_1, c.DF_1_NODELETE)
    if edit.add_needed:
        _search_last(file, edit.add_needed)


def _in_place(file: Path, edit: Edit) -> tuple[Edit, bool]:
    """Make the edits that move nothing. Returns the rest, and whether to write a DT_RPATH."""
    with mapped(file, writable=True) as data:
        dynamic = Dynamic(ElfFile(data))
        old_style_rpath = c.DT_RUNPATH not in dynamic.tags and (
            c.DT_RPATH in dynamic.tags or bool(edit.replace_needed)
        )
        _set_visibility(dynamic, edit.hide, c.STV_HIDDEN)
        _set_visibility(dynamic, edit.protect, c.STV_PROTECTED)
        _drop_versions(dynamic, edit.rebind)
        replace_keys(dynamic, edit.registries)
        if edit.rpaths is not None and overwrite_rpath(dynamic, edit.rpaths):
            edit = edit._replace(rpaths=None)
        if edit.keep_loaded and c.DT_FLAGS_1 in dynamic.tags:
            dynamic.set(c.DT_FLAGS_1, dynamic.tags[c.DT_FLAGS_1] | c.DF_1_NODELETE)
            edit = edit._replace(keep_loaded=False)
        if edit.name == "":
            _drop_soname(dynamic)
    return edit, old_style_rpath


def _set_visibility(dynamic: Dynamic, names: Names, visibility: int) -> None:
    """The loader binds a hidden or protected definition without a lookup.

    STB_LOCAL would do that too, but locals must come first in the table, or GNU ld rejects it.
    """
    if names:
        symbols = dynamic.symbols
        chosen = symbols.named(names) & symbols.defined
        symbols.entries["other"][chosen] = symbols.entries["other"][chosen] & 0xFC | visibility


def _add_aliases(file: Path, names: Names) -> dict[str, str]:
    """Give each export a second symbol that no relocation names, and return what to call each.

    That of a variable is weak. glibc then does not merge it with a namesake, and a linker that
    copies the variable into a program takes its private name along, so it stays one variable.
    """
    renames = {}
    with mapped(file, writable=True) as data:
        dynamic = Dynamic(ElfFile(data))
        symbols, tables, extension = dynamic.symbols, Tables(dynamic), Extension(dynamic)
        info = np.where(symbols.data, c.STB_WEAK << 4 | symbols.type, symbols.entries["info"])
        versions = dynamic.version_indices.tolist() or [c.VER_NDX_GLOBAL] * len(info)
        for row in np.flatnonzero(symbols.named(names) & symbols.exported).tolist():
            name, rest = symbols.names[row], symbols.entries[row].item()[2:]
            renames[f"{name}.alias"] = name
            tables.add_symbol(f"{name}.alias", int(info[row]), *rest, version=versions[row])
        tail = _finish(tables, extension, frozenset())
    _append(file, tail)
    return renames


def _drop_soname(dynamic: Dynamic) -> None:
    """Without one, it satisfies only a dependency that finds this very file."""
    entries = dynamic.entries
    kept = entries[entries["tag"] != c.DT_SONAME]
    entries[: len(kept)], entries[len(kept) :] = kept, (c.DT_NULL, 0)


def _drop_versions(dynamic: Dynamic, names: Collection[str]) -> None:
    """An import without a version takes TensorFlow's definition whatever version that has."""
    if names and len(dynamic.version_indices):
        symbols = dynamic.symbols
        versioned = symbols.undefined & (dynamic.version_indices != c.VER_NDX_GLOBAL)
        found = (name.decode("latin-1") in names for name in symbols.raw_names(versioned))
        rows = np.flatnonzero(versioned)[np.fromiter(found, bool)]
        dynamic.version_indices[rows] = c.VER_NDX_GLOBAL


def _search_last(file: Path, added: Sequence[str]) -> None:
    """patchelf puts a new dependency first, where it would take over what the others provide."""
    with mapped(file, writable=True) as data:
        dynamic = Dynamic(ElfFile(data))
        rows = np.flatnonzero(dynamic.entries["tag"] == c.DT_NEEDED)
        rank = [added.index(name) if name in added else -1 for name in dynamic.paths(c.DT_NEEDED)]
        dynamic.entries[rows] = dynamic.entries[rows[np.argsort(rank, kind="stable")]]


def _share(file: Path, exported: Names, relinking: Relinking) -> None:
    # The disassembler is slow to import, and most wheels do not need it.
    from tfrepair.formats.elf import relinker

    with mapped(file, writable=True) as data:
        dynamic = Dynamic(ElfFile(data))
        relinker.retire(dynamic, relinking.retired)
        relinker.drop(dynamic, relinking.dropped)
        _undefine(dynamic, exported, relinking.needed)
        tail = b""
        if relinking.marks or relinking.count:
            tables, extension = Tables(dynamic), Extension(dynamic)
            relinker.redirect(dynamic, relinking, tables, extension)
            tail = _finish(tables, extension, relinking.marks)
    _append(file, tail)


def _undefine(dynamic: Dynamic, names: Names, needed: Names) -> None:
    """Turn definitions into imports. The hash chains can stay: a lookup skips a symbol of value 0.

    Those that only the retired copy refers to become weak, so that the library still loads on a
    build of this TensorFlow that happens to lack some inline function.
    """
    symbols = dynamic.symbols
    chosen = symbols.named(names) & symbols.defined
    required = symbols.named(needed)
    binding = np.where(required, c.STB_GLOBAL, c.STB_WEAK).astype("u1")
    kind = np.where(symbols.type == c.STT_GNU_IFUNC, c.STT_FUNC, symbols.type).astype("u1")
    symbols.entries["info"][chosen] = (binding << 4 | kind)[chosen]
    symbols.entries["other"][chosen] &= 0xFC
    for field in ("shndx", "value", "size"):
        symbols.entries[field][chosen] = 0
    if len(dynamic.version_indices):  # it was one that this library defines
        dynamic.version_indices[chosen] = c.VER_NDX_GLOBAL


def _guard(file: Path, names: Names) -> Names:
    from tfrepair.formats.elf.guard import guard

    with mapped(file, writable=True) as data:
        dynamic = Dynamic(ElfFile(data))
        tables, extension = Tables(dynamic), Extension(dynamic)
        added = guard(dynamic, names, tables, extension)
        tail = _finish(tables, extension, frozenset([GUARDED]))
    _append(file, tail)
    return added


def _finish(tables: Tables, extension: Extension, marks: Names) -> bytes:
    for name in sorted(marks):
        tables.imported(c.MARK_PREFIX + name, binding=c.STB_WEAK)
    tables.write(extension)
    return extension.finish()


def _append(file: Path, tail: bytes) -> None:
    with file.open("ab") as output:
        output.write(tail)
