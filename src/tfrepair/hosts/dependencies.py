"""What one of a host's libraries links and which build it is, read without its symbols."""

from typing import NamedTuple

from xxhash import xxh3_128_digest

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


def build_of(data: Data, platform: Platform) -> bytes:
    """Return a digest of its code, which a bundler's edits leave as it is."""
    if platform.format == "elf":
        from tfrepair.formats.elf.constants import SHF_EXECINSTR
        from tfrepair.formats.elf.file import ElfFile

        elf = ElfFile(data)
        code = [elf.read(x.addr, x.size) for x in elf.sections if x.flags & SHF_EXECINSTR]
    elif platform.format == "macho":
        from tfrepair.formats.macho.file import MachOFile

        macho = MachOFile(data, platform.arch)
        code = [macho.read(x.offset, x.size, "code") for x in macho.sections if x.is_code]
    else:
        from tfrepair.formats.pe.file import PeFile

        pe = PeFile(data)
        code = [bytes(data[x.offset : x.offset + x.stored]) for x in pe.sections if x.is_code]
    return xxh3_128_digest(b"".join(code) or data)
