"""What one of a host's libraries links, read without its symbols."""

from typing import NamedTuple

from tfrepair.formats import Data
from tfrepair.model import Platform


class Dependencies(NamedTuple):
    needed: tuple[str, ...]
    rpaths: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()  # the symbol versions that it defines


def read_dependencies(data: Data, platform: Platform) -> Dependencies:
    """Each format's reader is imported only when it is wanted."""
    if platform.format == "elf":
        from tfrepair.formats.elf.constants import DT_NEEDED
        from tfrepair.formats.elf.dynamic import Dynamic
        from tfrepair.formats.elf.file import ElfFile

        dynamic = Dynamic(ElfFile(data))
        versions = tuple(name for *_, name in dynamic.defined_versions())
        return Dependencies(tuple(dynamic.paths(DT_NEEDED)), tuple(dynamic.rpaths), versions)
    if platform.format == "macho":
        from tfrepair.formats.macho.file import MachOFile

        macho = MachOFile(data, platform.arch)
        return Dependencies(tuple(macho.needed), tuple(macho.rpaths))
    from tfrepair.formats.pe.file import PeFile
    from tfrepair.formats.pe.imports import read_imports

    return Dependencies(tuple(dict.fromkeys(each.key for each in read_imports(PeFile(data)))))
