"""From an ELF file to what its loader reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfrepair.facts.tensorflow import API_NAMESPACES, C_API_PREFIXES
from tfrepair.formats import mapped
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.registry import CAPSULE, keys_in
from tfrepair.formats.elf.strings import names_at
from tfrepair.model import linkage as model
from tfrepair.model.linkage import Chosen, Linkage, Rows, Versions, hash_names, hash_version

_TENSORFLOW = (
    *(prefix.encode() for prefix in C_API_PREFIXES),
    *(f"_Z{k}{len(n)}{n}".encode() for n in API_NAMESPACES for k in ("N", "NK", "TIN", "TVN")),
)
_CAPSULE, _DLOPEN = hash_names([CAPSULE, "dlopen"])
_HIDDEN_VERSION, _WEAK_VERSION = 0x8000, 2
_FIRST_VERSION = 2  # a reference without a version takes this one even if it is hidden


@dataclass(frozen=True, eq=False)
class LibraryFile:
    """A library on disk, whose names stay in the file until some are wanted."""

    file: Path
    size: int
    arch: str
    linkage: Linkage
    sizes: NDArray[np.uint32]  # of each symbol
    registries: frozenset[str]  # its pybind11 keys
    opens_libraries: bool  # it calls dlopen
    from_tensorflow: Rows  # its imports that are named like TensorFlow's
    versions: frozenset[str]  # of symbols, that it defines
    needed_versions: Mapping[str, frozenset[str]]  # by the dependency that must define them


def read_library_file(file: Path) -> LibraryFile | None:
    """Return None for an ELF file that the loader would not link. Raises InputError if damaged."""
    with mapped(file) as data:
        elf = ElfFile(data)
        if elf.is_data:
            return None
        elf.check_section_names()  # for those who open it again
        dynamic = Dynamic(elf)
        symbols = dynamic.symbols
        starts, imports = symbols.entries["name"].copy(), np.flatnonzero(symbols.undefined)
        strings = elf.offset(dynamic.tags[c.DT_STRTAB], 0, "the names")
        linkage = linkage_of(dynamic, partial(_names, file, strings, starts))
        return LibraryFile(
            *(file, len(data), elf.arch, linkage, symbols.entries["size"].astype(np.uint32)),
            frozenset(keys_in(elf).values() if _CAPSULE in linkage.hashes[imports] else ()),
            _DLOPEN in linkage.hashes[imports],
            imports[symbols.strings.prefixed(starts[imports], _TENSORFLOW)],
            frozenset(name for *_, name in dynamic.defined_versions()),
            _needed_versions(dynamic),
        )


def _needed_versions(dynamic: Dynamic) -> dict[str, frozenset[str]]:
    """The loader only warns of a weak one."""
    found: dict[str, frozenset[str]] = {}
    for address, (*_, file, aux, _) in dynamic._chain(dynamic.tags.get(c.DT_VERNEED), "<2H3I"):
        entries = (fields for _, fields in dynamic._chain(address + aux, "<I2H2I"))
        names = (name for _, flags, _, name, _ in entries if not flags & _WEAK_VERSION)
        found[dynamic.strings.path(file)] = frozenset(map(dynamic.strings.path, names))
    return found


def _names(file: Path, strings: int, starts: NDArray[np.uint32], rows: Rows) -> list[str]:
    with mapped(file) as data:
        return names_at(data, starts[rows].astype(np.intp), strings)


def looked_up(dynamic: Dynamic) -> tuple[Chosen, Chosen]:
    """Return the symbols that a relocation names, and those that the loader searches for."""
    symbols = dynamic.symbols
    referenced = np.zeros(len(symbols.entries), bool)
    for table in dynamic.relocations:
        referenced[table["sym"]] = True
    referenced &= symbols.entries["name"] != 0
    preemptible = symbols.exported & (symbols.visibility == c.STV_DEFAULT)
    if _is_symbolic(dynamic):  # even so, it is given the process's one unique symbol
        preemptible &= symbols.binding == c.STB_GNU_UNIQUE
    return referenced, referenced & (preemptible | symbols.undefined)


def _is_symbolic(dynamic: Dynamic) -> bool:
    return c.DT_SYMBOLIC in dynamic.tags or bool(dynamic.tags.get(c.DT_FLAGS, 0) & c.DF_SYMBOLIC)


def linkage_of(dynamic: Dynamic, names: model.NameReader = model.NAMELESS) -> Linkage:
    symbols, tags = dynamic.symbols, dynamic.tags
    exported, undefined = symbols.exported, symbols.undefined
    unique = exported & (symbols.binding == c.STB_GNU_UNIQUE)
    referenced, searched = looked_up(dynamic)
    old = np.zeros(len(referenced), bool)
    old[: len(dynamic.version_indices)] = dynamic.version_indices > _HIDDEN_VERSION | _FIRST_VERSION
    flags = np.zeros(len(referenced), np.uint8)
    for flag, chosen in (
        (model.EXPORT, exported),
        (model.IMPORT, undefined),
        (model.WEAK, symbols.binding != c.STB_GLOBAL),
        (model.UNIQUE, unique),
        (model.REFERENCED, referenced),
        (model.LOOKED_UP, searched),
        (model.STATE, symbols.state(dynamic.elf)),
        (model.OLD_VERSION, exported & old),
    ):
        flags |= chosen.view(np.uint8) * np.uint8(flag)
    return Linkage(
        next(iter(dynamic.paths(c.DT_SONAME)), None),
        tuple(dynamic.paths(c.DT_NEEDED)),
        tuple(dynamic.rpaths),
        symbols.strings.hashes(symbols.entries["name"].copy()),
        flags,
        _versions(dynamic, len(flags)),
        names,
        executable=dynamic.is_program,
        has_runpath=c.DT_RUNPATH in tags,
        symbolic=_is_symbolic(dynamic),
        filters=(*dynamic.paths(c.DT_FILTER), *dynamic.paths(c.DT_AUXILIARY)),
    )


def _versions(dynamic: Dynamic, count: int) -> Versions:
    if not len(dynamic.version_indices):
        return np.zeros(count, np.uint32)
    names = dynamic.version_names()
    by_index = np.zeros(min(max(names, default=0), 0x7FFF) + 2, np.uint32)
    for index, name in names.items():
        by_index[index & 0x7FFF] = hash_version(name)
    return by_index.take(dynamic.version_indices & 0x7FFF, mode="clip")
