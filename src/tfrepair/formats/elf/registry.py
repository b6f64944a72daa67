"""The key under which a pybind11 module finds the registry of types that it shares with others."""

from collections.abc import Mapping

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.support.patterns import regex

# PYBIND11_INTERNALS_ID of detail/internals.h. A repair replaces the word `internals`.
_START = b"__pybind11_"
_KEY = regex(_START + rb"(?:internals|tfr[0-9a-f]{6})_v\d+\w*__(?=\0)")
CAPSULE = "PyCapsule_New"  # the registry is handed on in one


def registry_keys(dynamic: Dynamic) -> dict[int, str]:
    """Return each key by its offset in the file."""
    symbols = dynamic.symbols
    imports = symbols.entries["name"][symbols.undefined]
    return keys_in(dynamic.elf) if symbols.strings.prefixed(imports, (CAPSULE.encode(),)) else {}


def keys_in(elf: ElfFile) -> dict[int, str]:
    """Return the `registry_keys` of a library that is known to import `CAPSULE`."""
    found = {}
    spans = [
        (section.offset, section.size)
        for section, name in zip(elf.sections, elf.section_names, strict=True)
        if name.startswith(".rodata") and section.type == c.SHT_PROGBITS
    ]
    for start, size in spans or [(load.offset, load.filesz) for load in elf.loads]:
        end = start + size
        while (start := elf.data.find(_START, start, end)) >= 0:
            if key := _KEY.match(elf.data[start : start + 256]):
                found[start] = key[0].decode()
            start += len(_START)
    return found


def replace_keys(dynamic: Dynamic, keys: Mapping[str, str]) -> None:
    """Overwrite keys with others of the same length."""
    for offset, old in registry_keys(dynamic).items() if keys else ():
        place = dynamic.elf.table(np.dtype("u1"), offset, len(old), "a pybind11 key")
        place[:] = np.frombuffer(keys.get(old, old).encode(), np.uint8)
